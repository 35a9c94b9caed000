"""Finds our hooks wherever an agent would load them from. Everything here does blocking I/O.

`install` writes only to the user's settings, but the hooks may also come from a project's settings
or from the Claude Code plugin. An administrator's settings are not read.
"""

import contextlib
import glob
import itertools
import os
import re
import shlex
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from worktreed.agents.catalog import HOOKS_BY_AGENT
from worktreed.base.nested_values import value_at
from worktreed.base.paths import is_within, read_text
from worktreed.git.discovery import git_dir_named_by, top_level
from worktreed.install import settings_file
from worktreed.install.hook_entries import Handler, handlers_in
from worktreed.install.settings_file import Settings

Scope = Literal["user", "project", "plugin"]


@dataclass(frozen=True, slots=True)
class Source:
    """One file that an agent reads hooks or settings from."""

    scope: Scope
    path: str
    settings: Settings


@dataclass(frozen=True, slots=True)
class FoundHook:
    """One of our hooks, and the file that it is in."""

    source: Source
    handler: Handler
    # This is the word of the command that names `worktreectl`, as the shell would expand it.
    program: str


def last_setting(sources: list[Source], *keys: str) -> tuple[Any, str]:
    """Return a setting's value in the last source that has it, and the path of that source."""
    for source in reversed(sources):
        if source.scope != "plugin" and (value := value_at(source.settings, *keys)) is not None:
            return value, source.path
    return None, ""


def main_checkout(root: str) -> str:
    """Return the root of the main checkout if `root` is a linked worktree, or else `root`."""
    with contextlib.suppress(OSError):
        main, found, _ = git_dir_named_by(root).rpartition("/.git/worktrees/")
        if found:
            return main
    return root


def read_sources(name: str, directory: str, env: Mapping[str, str] = os.environ) -> list[Source]:
    """Return the files of an agent that is started in `directory`. Later ones take precedence.

    Raise Failure or OSError for a file that the agent could not read either.
    """
    agent = HOOKS_BY_AGENT[name]
    user, root = agent.settings_folder(env), top_level(directory) or directory
    user_paths, project_paths = (
        [f"{user}/{agent.settings_file}"],
        [f"{root}/{agent.folder}/{agent.settings_file}"],
    )
    if name == "claude":
        project_paths.append(f"{root}/.claude/settings.local.json")
    elif name == "codex":
        # In a linked worktree, Codex takes the project's hooks from the main checkout.
        user_paths.append(f"{user}/config.toml")
        project_paths = [f"{main_checkout(root)}/.codex/hooks.json", f"{root}/.codex/config.toml"]
    elif name == "copilot":
        user_paths = [*_json_files_in(f"{user}/hooks"), f"{user}/settings.json"]
        project_paths = _json_files_in(f"{root}/.github/hooks")
        project_paths += [f"{root}/.github/copilot/settings{end}.json" for end in ("", ".local")]
    sources = [_read(name, "user", path) for path in user_paths]
    sources += [_read(name, "project", path) for path in project_paths if path not in user_paths]
    if name == "claude":
        sources += [_read(name, "plugin", path) for path in _plugin_hook_files(user, sources, root)]
    return sources


def _json_files_in(folder: str) -> list[str]:
    return sorted(glob.glob(f"{glob.escape(folder)}/*.json"))


def _read(name: str, scope: Scope, path: str) -> Source:
    text = read_text(path)
    if path.endswith(".toml"):
        try:
            return Source(scope, path, tomllib.loads((text or "").removeprefix("\ufeff")))
        except (ValueError, RecursionError) as error:
            raise settings_file.invalid_settings(path, f"it does not parse: {error}") from None
    # Copilot accepts comments in its settings, although not in a file of hooks.
    if name == "copilot" and not os.path.dirname(path).endswith("/hooks"):
        return Source(scope, path, settings_file.parse(path, text))
    return Source(scope, path, settings_file.parse_as_agent(HOOKS_BY_AGENT[name], path, text))


def _plugin_hook_files(user_folder: str, sources: list[Source], root: str) -> Iterator[str]:
    """Yield the hooks file of each copy of our plugin that Claude Code has enabled here."""
    path = f"{user_folder}/plugins/installed_plugins.json"
    plugins = settings_file.parse(path, read_text(path)).get("plugins")
    for plugin, copies in plugins.items() if isinstance(plugins, dict) else ():
        is_enabled, _ = last_setting(sources, "enabledPlugins", plugin)
        if plugin.startswith("worktreed@") and is_enabled and isinstance(copies, list):
            for copy in copies:
                if is_within(root, str(value_at(copy, "projectPath") or "/")):
                    yield f"{value_at(copy, 'installPath')}/hooks/hooks.json"
                    break


def hooks_in(sources: list[Source]) -> list[FoundHook]:
    """Return each hook that runs `worktreectl hook`, even as part of a longer command."""
    found = []
    for source in sources:
        for handler in handlers_in(source.settings):
            with contextlib.suppress(ValueError):
                words = shlex.split(handler.command or str(handler.fields.get("bash", "")))
                for program, argument in itertools.pairwise(words):
                    if argument == "hook" and re.search(r"(^|/)worktreectl$", program):
                        expanded = os.path.expanduser(os.path.expandvars(program))
                        found.append(FoundHook(source, handler, expanded))
    return found
