"""Each agent's hook format: its events in, and our one decision out.

Agents add input fields freely, and some refuse an output field that they do not know.
"""

import json
import os
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING, Literal

from worktreed.agents.catalog import HOOKS_BY_AGENT, HookFormat
from worktreed.agents.sessions import SessionKey

Action = Literal["none", "inform", "warn", "deny"]
# The name of an agent that has hooks. msgspec checks it against the catalog, which mypy cannot do.
if TYPE_CHECKING:
    Agent = str
else:
    Agent = Literal[tuple(HOOKS_BY_AGENT)]
# These are changes, and not for the guard.
WORKTREE_EVENTS = ("WorktreeCreate", "WorktreeRemove")


class EventKind(Enum):
    START = auto()
    END = auto()
    SHELL = auto()
    OTHER = auto()


@dataclass(frozen=True, slots=True)
class Event:
    # Whose format the answer must have.
    agent: Agent
    name: str = ""
    kind: EventKind = EventKind.OTHER
    session: str = ""
    subagent: str = ""
    cwd: str | None = None
    command: str = ""
    # Where the command runs, which a tool call may set apart from the session's directory.
    runs_in: str | None = None
    is_unreadable: bool = False

    @property
    def session_key(self) -> SessionKey:
        return SessionKey(self.session, self.subagent)


# By the event's name in lower case.
_KINDS = {
    **dict.fromkeys(("sessionstart", "subagentstart"), EventKind.START),
    **dict.fromkeys(("sessionend", "subagentstop"), EventKind.END),
    **{hooks.shell_event.lower(): EventKind.SHELL for hooks in HOOKS_BY_AGENT.values()},
}
_SHELL_TOOLS = ("", "bash", "shell", "run_shell_command")
_MAX_PATH = 4096


def _text(fields: object, *names: str) -> str:
    values = map(fields.get, names) if isinstance(fields, dict) else ()
    return next((value for value in values if isinstance(value, str) and value), "")


def _directory(path: str, within: str | None) -> str | None:
    joined = os.path.join(within or "", path)
    return joined if joined[:1] == "/" and "\0" not in path and len(path) < _MAX_PATH else None


def read_event(agent: Agent, given: object, caller_cwd: str | None) -> Event:
    """An object that is not understood is an event that calls for nothing."""
    if not isinstance(given, dict):
        # It is answered as a shell command, since only those grow too large to be read.
        return Event(agent, HOOKS_BY_AGENT[agent].shell_event, cwd=caller_cwd, is_unreadable=True)
    # Cursor also runs the hooks that were set up for Claude Code.
    agent = "cursor" if "cursor_version" in given else agent
    name, tool_input = _text(given, "hook_event_name"), given.get("tool_input", given)
    kind = _KINDS.get(name.lower(), EventKind.OTHER)
    if not name and "command" in given:
        kind = EventKind.SHELL
    command = tool_input.get("command") if isinstance(tool_input, dict) else None
    if isinstance(command, list) and all(isinstance(word, str) for word in command):
        command = shlex.join(command)
    is_shell = _text(given, "tool_name").lower() in _SHELL_TOOLS and isinstance(command, str)
    subagent = _text(given, "agent_id", "subagent_id")
    # The end of a subagent that does not say which must not end its whole session.
    if (kind is EventKind.SHELL and not is_shell) or (
        name.lower() == "subagentstop" and not subagent
    ):
        kind = EventKind.OTHER
    roots = given.get("workspace_roots")
    first_root = roots[0] if isinstance(roots, list) and roots and isinstance(roots[0], str) else ""
    cwd = _directory(_text(given, "cwd") or first_root, caller_cwd)
    elsewhere = _text(tool_input, "workdir", "dir_path", "directory", "working_directory")
    return Event(
        agent=agent,
        name=name,
        kind=kind,
        session=_text(given, "conversation_id", "session_id")[:200],
        subagent=subagent[:200],
        cwd=cwd and os.path.normpath(cwd),
        command=str(command) if kind is EventKind.SHELL else "",
        runs_in=_directory(elsewhere, cwd),
    )


def _claude(event: Event, action: Action, message: str) -> object:
    # Never "allow", which would skip the user's own permission prompt.
    if action == "none":
        return None
    denial = {"permissionDecision": "deny", "permissionDecisionReason": message}
    said = denial if action == "deny" else {"additionalContext": message}
    to_user = {"systemMessage": message} if action == "warn" else {}
    return {"hookSpecificOutput": {"hookEventName": event.name, **said}, **to_user}


def _codex(event: Event, action: Action, message: str) -> object:
    # Not every release takes context from this event.
    return {"systemMessage": message} if action == "warn" else _claude(event, action, message)


def _gemini(event: Event, action: Action, message: str) -> object:
    # Given no JSON on stdout, it would parse stderr.
    return {
        "none": {},
        "inform": _claude(event, action, message),
        "warn": {"systemMessage": message},
        "deny": {"decision": "deny", "reason": message},
    }[action]


def _cursor(event: Event, action: Action, message: str) -> object:
    # Given no JSON, it blocks the command.
    if event.kind in (EventKind.START, EventKind.END) and event.name.lower().startswith("session"):
        return {"additional_context": message} if action == "inform" else {}
    if action in ("none", "inform"):
        return {"permission": "allow"}
    permission = "deny" if action == "deny" else "allow"
    return {"permission": permission, "user_message": message, "agent_message": message}


_ANSWER_BY_FORMAT: dict[HookFormat, Callable[[Event, Action, str], object]] = {
    "claude": _claude,
    "codex": _codex,
    "gemini": _gemini,
    "cursor": _cursor,
}


def answer(
    event: Event, action: Action = "none", message: str = "", *, tells_of_lapse: bool = False
) -> str:
    """All that goes to stdout. The exit status is always 0."""
    # A Codex too old for context here reports a failed hook, which is the truth about a lapse.
    format = HOOKS_BY_AGENT[event.agent].format
    if tells_of_lapse and format == "codex":
        format = "claude"
    said = _ANSWER_BY_FORMAT[format](event, action, message)
    return "" if said is None else json.dumps(said, separators=(",", ":")) + "\n"
