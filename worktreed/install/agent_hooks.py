"""Plans the edits that add our hooks to an agent's settings file, or take them out again.

A hook is a command that the agent runs at an event, such as the start of a session. For Claude
Code, the edits also cover our skill files and status line. Nothing is written here: `file_edits.py`
applies the edits.
"""

import contextlib
import os
from collections.abc import Iterator

from worktreed.agents.catalog import HOOKS_BY_AGENT
from worktreed.base.errors import Failure
from worktreed.base.paths import read_text
from worktreed.hooks.formats import WORKTREE_EVENTS
from worktreed.install import settings_file
from worktreed.install.file_edits import BUNDLED_FILES, FileEdit, InstalledFile, InstallRecord
from worktreed.install.hook_entries import (
    moved_handlers,
    our_handlers,
    with_our_hooks,
    without_our_hooks,
)
from worktreed.install.settings_file import Settings
from worktreed.install.statusline_entry import with_our_statusline, without_our_statusline


def settings_path(name: str) -> str:
    agent = HOOKS_BY_AGENT[name]
    return f"{agent.settings_folder(os.environ)}/{agent.settings_file}"


def _skill_files(settings: str) -> dict[str, str]:
    """Map the path of each skill, beside the settings file at the given path, to its text."""
    folder = f"{os.path.dirname(settings)}/skills"
    files = sorted(BUNDLED_FILES.glob("skills/*/SKILL.md"))
    return {f"{folder}/{file.parent.name}/{file.name}": file.read_text("utf-8") for file in files}


def install_edits(
    name: str, program: str, *, worktrees: bool, statusline: bool = False
) -> list[FileEdit]:
    """Return the edits that install our hooks, and any skills, for the agent `name`.

    With `statusline`, they also add our status line, unless the settings have another one.
    """
    path = settings_path(name)
    before = settings_file.parse_as_agent(HOOKS_BY_AGENT[name], path, text := read_text(path))
    after = with_our_hooks(path, name, before, program, worktrees=worktrees)
    after = with_our_statusline(after, program, add=statusline)
    content = settings_file.render(path, after, text)
    skills = _skill_files(path) if HOOKS_BY_AGENT[name].takes_skills else {}
    settings = FileEdit(name, path, content, is_wholly_ours=False, made_from=text)
    return [
        settings,
        *(FileEdit(name, file, skill, is_wholly_ours=True) for file, skill in skills.items()),
    ]


def uninstall_edits(name: str, installs: InstallRecord) -> list[FileEdit]:
    """Return the edits that uninstall our hooks, and any skills, for the agent `name`."""
    edits = []
    for path in dict.fromkeys([*installs.paths_of(name), settings_path(name)]):
        installed = installs.files.get(path)
        if not path.endswith(f"/{HOOKS_BY_AGENT[name].settings_file}"):
            edits.append(FileEdit(name, path, None, is_wholly_ours=True, is_uninstall=True))
            continue
        # Errors are ignored for a settings file that we never wrote to. Such a file is no reason to
        # leave the other files installed.
        with contextlib.suppress(*(() if installed else (Failure, OSError))):
            content = _text_after_uninstall(name, path, text := read_text(path), installed)
            edits.append(
                FileEdit(
                    name, path, content, is_wholly_ours=False, is_uninstall=True, made_from=text
                )
            )
    return edits


def _text_after_uninstall(
    name: str, path: str, text: str | None, installed: InstalledFile | None
) -> str | None:
    """Return the text that the settings file should have, or None if it should not exist."""
    after = without_our_statusline(without_our_hooks(name, settings_file.parse(path, text)))
    if installed and text is not None:
        original = settings_file.parse(path, installed.original)
        as_installed = with_our_hooks(path, name, original, "worktreectl")
        has_same_values = _without_empty_events(after) == _without_empty_events(
            without_our_statusline(without_our_hooks(name, as_installed))
        )
        old_comments = settings_file.comments_in(path, installed.original)
        # If nothing else has changed since the install, the original is restored byte for byte.
        if has_same_values and settings_file.comments_in(path, text) == old_comments:
            return (
                "{}\n"
                if installed.original is None and os.path.islink(path)
                else installed.original
            )
    return settings_file.render(path, after, text)


def _without_empty_events(settings: Settings) -> Settings:
    hooks = {event: found for event, found in settings.get("hooks", {}).items() if found != []}
    return {**settings, "hooks": hooks}


def side_effects(edit: FileEdit) -> Iterator[str]:
    """Yield a warning for each thing that stops working through an edit of an agent's settings."""
    if edit.is_wholly_ours:
        return
    name = edit.target
    before, after = (
        settings_file.parse(edit.path, each) for each in (edit.made_from, edit.content)
    )
    if HOOKS_BY_AGENT[name].trusts_by_position:
        for handler in moved_handlers(name, before, after):
            yield (
                f"your {handler.event} hook `{handler.command}` cannot keep its position, so "
                f"{name} skips it until you trust it again: run /hooks in {name}"
            )
    if not edit.is_uninstall and has_worktree_hooks(name, before) > has_worktree_hooks(name, after):
        yield (
            f"without --worktrees, {name} no longer makes its worktrees through worktreed. "
            f"To keep that, run: worktreectl install {name} --worktrees"
        )


def has_worktree_hooks(name: str, settings: Settings) -> bool:
    return any(handler.event in WORKTREE_EVENTS for handler in our_handlers(name, settings))
