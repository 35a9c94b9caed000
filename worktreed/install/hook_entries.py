"""Finds, adds and removes our hooks in an agent's parsed settings. Nothing here touches a file.

The settings map each event to a list of entries. For most agents an entry is a group: a matcher,
which selects tools, and a list of handlers, each of which has a command. For the others, an entry
is itself a handler.

Codex trusts a handler by its position and its content. So a handler that is already right is never
touched, and a new one never goes in front of another.
"""

import contextlib
import copy
import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from worktreed.agents.catalog import HOOKS_BY_AGENT, HookSupport
from worktreed.hooks.formats import WORKTREE_EVENTS
from worktreed.install.settings_file import Settings, invalid_settings


@dataclass(frozen=True, slots=True)
class Handler:
    """One hook in the settings, whether it is ours or the user's."""

    event: str
    matcher: str | None
    # These are the index of its entry among the event's, and its own index in that entry.
    position: tuple[int, int]
    # This is the object in the settings themselves, and not a copy.
    fields: dict[str, Any]

    @property
    def command(self) -> str:
        command = self.fields.get("command")
        return command if isinstance(command, str) else ""


def handlers_in(settings: Settings) -> Iterator[Handler]:
    """Yield every handler, skipping whatever does not have the shape of one."""
    hooks = settings.get("hooks")
    for event, entries in hooks.items() if isinstance(hooks, dict) else ():
        for entry_index, entry in enumerate(entries if isinstance(entries, list) else ()):
            if isinstance(entry, dict):
                matcher, group = entry.get("matcher"), entry.get("hooks")
                matcher = matcher if isinstance(matcher, str) else None
                for index, fields in enumerate(group if isinstance(group, list) else [entry]):
                    if isinstance(fields, dict):
                        yield Handler(event, matcher, (entry_index, index), fields)


def our_handlers(name: str, settings: Settings) -> list[Handler]:
    """Return the handlers that run `worktreectl hook NAME` and nothing else."""
    return [each for each in handlers_in(settings) if _is_our_command(name, each.command)]


def _is_our_command(name: str, command: str) -> bool:
    return worktreectl_arguments(command) == ["hook", name]


def worktreectl_arguments(command: str) -> list[str] | None:
    """Return the arguments of a shell command, if it runs `worktreectl` and nothing else."""
    with contextlib.suppress(ValueError):
        program, *arguments = shlex.split(command)
        # The comparison fails for a command with any shell syntax, such as a pipe.
        is_plain = command == shlex.join([program, *arguments])
        if is_plain and os.path.basename(program) == "worktreectl":
            return arguments
    return None


def _new_entry(agent: HookSupport, event: str, matcher: str, command: str) -> dict[str, Any]:
    if agent.lists_bare_commands:
        return {"command": command}
    # These events get no timeout from us, because the agent's default suits them. It is short for a
    # session's end, and long enough for checking out a worktree.
    timeout = {} if event in ("SessionEnd", *WORKTREE_EVENTS) else {"timeout": agent.timeout}
    if event == "Interrupt":
        # Codex allows this hook no more time.
        timeout = {"timeout": 3}
    return _group(matcher, [{"type": "command", "command": command, **timeout}])


def _group(matcher: str, handlers: list[object]) -> dict[str, Any]:
    return {**({"matcher": matcher} if matcher else {}), "hooks": handlers}


def with_our_hooks(
    path: str, name: str, settings: Settings, program: str, *, worktrees: bool = False
) -> Settings:
    """Return a copy of the settings of the agent `name` that has each of our hooks once.

    With `worktrees`, the agent also hands the creation and removal of its worktrees over to us.
    """
    agent, command = HOOKS_BY_AGENT[name], f"{shlex.quote(program)} hook {name}"
    settings = copy.deepcopy(settings)
    missing = [(event, "|".join(tools)) for event, tools in agent.events]
    if worktrees:
        missing += [(event, "") for event in WORKTREE_EVENTS]
        # A message resumes a subagent, whose untouched worktree must be brought back first.
        missing.append(("PreToolUse", "SendMessage"))
    unwanted = []
    for handler in our_handlers(name, settings):
        if (subscription := (handler.event, handler.matcher or "")) in missing:
            missing.remove(subscription)
            handler.fields["command"] = command
        else:
            unwanted.append(handler)
    _remove(agent, settings, unwanted)
    for event, matcher in missing:
        entries = settings.setdefault("hooks", {}).setdefault(event, [])
        if not isinstance(entries, list):
            raise invalid_settings(path, f"`hooks.{event}` must be a list")
        entry, emptied = _new_entry(agent, event, matcher, command), _group(matcher, [])
        if agent.trusts_by_position and emptied in entries:
            entries[entries.index(emptied)].update(entry)
        else:
            entries.append(entry)
    return {"version": 1, **settings} if agent.has_version_field else settings


def without_our_hooks(name: str, settings: Settings) -> Settings:
    """Return a copy without our hooks, and without the lists and groups that held only those."""
    settings = copy.deepcopy(settings)
    if ours := our_handlers(name, settings):
        _remove(HOOKS_BY_AGENT[name], settings, ours)
        if not settings["hooks"]:
            del settings["hooks"]
    return settings


def _remove(agent: HookSupport, settings: Settings, handlers: list[Handler]) -> None:
    # Going backwards keeps the positions of the handlers that are still to be removed.
    for handler in reversed(handlers):
        entries, (entry_index, index) = settings["hooks"][handler.event], handler.position
        if entries[entry_index] is not handler.fields:
            group = entries[entry_index]["hooks"]
            del group[index]
            # An empty group stays where the entries after it would otherwise lose their trust.
            if group or (agent.trusts_by_position and entries[entry_index + 1 :]):
                continue
        del entries[entry_index]
        if not entries:
            del settings["hooks"][handler.event]


def moved_handlers(name: str, before: Settings, after: Settings) -> list[Handler]:
    """Return the user's handlers in `after` that had another position in `before`."""
    old, new = (
        [each for each in handlers_in(settings) if not _is_our_command(name, each.command)]
        for settings in (before, after)
    )
    places = {(each.event, each.position, each.command) for each in old}
    return [each for each in new if (each.event, each.position, each.command) not in places]
