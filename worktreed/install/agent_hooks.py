"""Our hooks in each agent's settings, and Claude Code's skills."""

import contextlib
import copy
import os
import shlex
from typing import Any

from worktreed.agents.catalog import HOOKS_BY_AGENT
from worktreed.base.errors import Failure
from worktreed.base.paths import read_text
from worktreed.hooks.formats import WORKTREE_EVENTS
from worktreed.install import settings_file
from worktreed.install.file_edits import FILES, FileEdit, InstalledFile, InstallRecord
from worktreed.install.settings_file import Settings


def settings_path(name: str) -> str:
    agent = HOOKS_BY_AGENT[name]
    folder = os.environ.get(agent.folder_variable) or os.path.expanduser(f"~/{agent.folder}")
    return os.path.abspath(f"{folder}/{agent.settings_file}")


def hooks_for(name: str, program: str, *, worktrees: bool = False) -> dict[str, list[Any]]:
    agent, command = HOOKS_BY_AGENT[name], f"{shlex.quote(program)} hook {name}"
    if agent.lists_bare_commands:
        return {event: [{"command": command}] for event in agent.events}
    hooks, events = {}, dict(agent.events)
    if worktrees:
        events |= dict.fromkeys(WORKTREE_EVENTS)
    for event, matcher in events.items():
        # The agent's own limit suits these: short for an end, and long for a checkout.
        limit = {} if event in ("SessionEnd", *WORKTREE_EVENTS) else {"timeout": agent.timeout}
        handler = {"type": "command", "command": command, **limit}
        hooks[event] = [{**({"matcher": matcher} if matcher else {}), "hooks": [handler]}]
    return hooks


def _is_ours(name: str, handler: object) -> bool:
    command = handler.get("command") if isinstance(handler, dict) else None
    with contextlib.suppress(ValueError):
        program, *rest = shlex.split(command if isinstance(command, str) else "")
        is_bare = command == shlex.join([program, *rest])
        return is_bare and os.path.basename(program) == "worktreectl" and rest == ["hook", name]
    return False


def _without_ours(name: str, settings: Settings) -> Settings:
    """Also drops the lists and groups that held nothing else."""
    settings = copy.deepcopy(settings)
    hooks = settings.get("hooks", {})
    had_any = bool(hooks)
    for event, entries in list(hooks.items()):
        if isinstance(entries, list) and entries:
            for entry in list(entries):
                inner = entry.get("hooks") if isinstance(entry, dict) else None
                if isinstance(inner, list) and inner:
                    inner[:] = [handler for handler in inner if not _is_ours(name, handler)]
                    if not inner:
                        entries.remove(entry)
                elif _is_ours(name, entry):
                    entries.remove(entry)
            if not entries:
                del hooks[event]
    if had_any and not hooks:
        del settings["hooks"]
    return settings


def _with(path: str, name: str, settings: Settings, ours: dict[str, list[Any]]) -> Settings:
    present = settings.get("hooks", {})
    # In the order that the user has its keys in.
    merged = {**settings, "hooks": _without_ours(name, settings).get("hooks", {})}
    for event, entries in ours.items():
        if not isinstance(existing := merged["hooks"].get(event, []), list):
            raise settings_file.unusable(path, f"`hooks.{event}` must be a list")
        merged["hooks"][event] = existing + entries
    merged["hooks"] = {e: merged["hooks"][e] for e in {**present, **ours} if e in merged["hooks"]}
    return {"version": 1, **merged} if HOOKS_BY_AGENT[name].lists_bare_commands else merged


def is_installed(name: str) -> bool:
    path = settings_path(name)
    settings = settings_file.parse(path, read_text(path))
    return _without_ours(name, settings) != settings


def _skills(settings: str) -> dict[str, str]:
    folder = f"{os.path.dirname(settings)}/skills"
    files = sorted(FILES.glob("skills/*/SKILL.md"))
    return {f"{folder}/{file.parent.name}/{file.name}": file.read_text("utf-8") for file in files}


def installation(name: str, program: str, *, worktrees: bool) -> list[FileEdit]:
    path = settings_path(name)
    before = settings_file.parse(path, text := read_text(path))
    after = _with(path, name, before, hooks_for(name, program, worktrees=worktrees))
    content = text if after == before else settings_file.render(after, text)
    # Our hooks must not take it past a limit, or `uninstall` could not read it.
    settings_file.parse(path, content)
    skills = _skills(path) if HOOKS_BY_AGENT[name].takes_skills else {}
    settings = FileEdit(name, path, content, False, made_from=text)
    return [settings, *(FileEdit(name, file, skill, True) for file, skill in skills.items())]


def removal(name: str, installs: InstallRecord) -> list[FileEdit]:
    edits = []
    for path in dict.fromkeys([*installs.paths_of(name), settings_path(name)]):
        known = installs.files.get(path)
        if os.path.basename(path) != HOOKS_BY_AGENT[name].settings_file:
            edits.append(FileEdit(name, path, None, True, is_last=True))
            continue
        # One that we never wrote to is no reason to leave the others installed.
        with contextlib.suppress(*(() if known else (Failure, OSError))):
            content = _as_before(name, path, text := read_text(path), known)
            edits.append(FileEdit(name, path, content, False, is_last=True, made_from=text))
    return edits


def _as_before(name: str, path: str, text: str | None, known: InstalledFile | None) -> str | None:
    now = settings_file.parse(path, text)
    after = _without_ours(name, now)
    if known and text is not None:
        original = settings_file.parse(path, known.original)
        as_installed = _with(path, name, original, hooks_for(name, "worktreectl", worktrees=True))
        # If nothing else has changed since, the very bytes go back.
        if _substance(after) == _substance(_without_ours(name, as_installed)):
            return "{}\n" if known.original is None and os.path.islink(path) else known.original
    return text if after == now else settings_file.render(after, text)


def _substance(settings: Settings) -> Settings:
    hooks = {event: found for event, found in settings.get("hooks", {}).items() if found != []}
    return {**settings, "hooks": hooks}
