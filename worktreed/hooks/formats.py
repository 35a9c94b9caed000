"""Translates between each agent's hook format and our own events and decisions.

A hook is a command that an agent runs at an event, such as the start of a session. It gets the
event as JSON on stdin, and answers on stdout. We read events leniently, because agents add input
fields freely. We write only the fields that an agent knows, because some refuse any other.
"""

import hashlib
import json
import os
import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING, Literal

from worktreed.agents.catalog import HOOKS_BY_AGENT, HookFormat
from worktreed.hooks.edit_tools import EDIT_TOOLS, FileChange, changes_of_command, changes_of_tool
from worktreed.hooks.turn_events import Step, TurnEvent, read_turn_event

# `inform` gives the agent context, `warn` lets a command run with a warning, and `deny` stops it.
Action = Literal["none", "inform", "warn", "deny"]
# The name of an agent that has hooks. msgspec checks it against the catalog, which mypy cannot do.
if TYPE_CHECKING:
    Agent = str
else:
    Agent = Literal[tuple(HOOKS_BY_AGENT)]
# These events create or remove a worktree, so they are handled as changes and not by the guard.
WORKTREE_EVENTS = ("WorktreeCreate", "WorktreeRemove")


class EventKind(Enum):
    """What an event announces."""

    # A session or a subagent starts or ends.
    START = auto()
    END = auto()
    # A shell command is about to run, or a tool is about to edit files.
    SHELL = auto()
    EDIT = auto()
    # One of those two has ended.
    TOOL_ENDED = auto()
    # The session has a prompt, needs the person, or has ended its turn.
    TURN = auto()
    OTHER = auto()


@dataclass(frozen=True, slots=True)
class Event:
    """One hook event, in a form that is the same for every agent."""

    # The answer must be in this agent's format.
    agent: Agent
    name: str = ""
    kind: EventKind = EventKind.OTHER
    # These are the ids of the conversation and, if the event is a subagent's, of that subagent.
    session: str = ""
    subagent: str = ""
    cwd: str | None = None
    command: str = ""
    # The command runs in this directory. A tool call may name one other than the session's.
    runs_in: str | None = None
    is_unreadable: bool = False
    # This is set only if the agent's session ids can change. It then identifies the session.
    transcript: str = ""
    # The events before and after one tool call have the same value here.
    call: str = ""
    file_changes: Sequence[FileChange] = ()
    # This is true if a session starts because the person cleared or left the one before it.
    replaces_session: bool = False
    # This is what the event says about the session's turn, if it says anything.
    turn: TurnEvent | None = None

    @property
    def can_carry_notice(self) -> bool:
        """Whether text in the answer to this event reaches the agent's model."""
        return self.name in HOOKS_BY_AGENT[self.agent].notice_events


# The keys are in lower case.
_KIND_BY_EVENT_NAME = {
    **dict.fromkeys(("sessionstart", "subagentstart"), EventKind.START),
    **dict.fromkeys(("sessionend", "subagentstop"), EventKind.END),
    **dict.fromkeys(
        ("posttooluse", "posttoolusefailure", "aftertool", "aftershellexecution", "afterfileedit"),
        EventKind.TOOL_ENDED,
    ),
    **{hooks.shell_event.lower(): EventKind.SHELL for hooks in HOOKS_BY_AGENT.values()},
}
_STEPS_OF_KIND_TURN = (Step.PROMPT, Step.REQUEST, Step.FINISH, Step.FAILURE, Step.INTERRUPT)
_SHELL_TOOLS = ("", "bash", "shell", "run_shell_command")
_MAX_PATH = 4096
# No path has a NUL, or a surrogate other than those that stand for bytes which are not UTF-8.
_NOT_IN_A_PATH = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")


def _first_text(fields: object, *names: str) -> str:
    """Return the first of the named fields that is a non-empty string, or else an empty string."""
    values = map(fields.get, names) if isinstance(fields, dict) else ()
    return next((value for value in values if isinstance(value, str) and value), "")


def _resolve_directory(path: str, within: str | None) -> str | None:
    """Resolve `path` from `within`. Return None unless the result is a usable absolute path."""
    joined = os.path.join(within or "", path)
    is_usable = joined[:1] == "/" and len(path) < _MAX_PATH and not _NOT_IN_A_PATH.search(path)
    return joined if is_usable else None


def read_event(agent: Agent, payload: object, caller_cwd: str | None) -> Event:
    """Parse an agent's event. An object that is not understood gets the kind OTHER."""
    if not isinstance(payload, dict):
        # Unreadable input is answered as if it were a shell command, since only those events grow
        # too large to be read.
        return Event(agent, HOOKS_BY_AGENT[agent].shell_event, cwd=caller_cwd, is_unreadable=True)
    # Cursor also runs the hooks that were set up for Claude Code.
    agent = "cursor" if "cursor_version" in payload else agent
    name, tool_input = _first_text(payload, "hook_event_name"), payload.get("tool_input", payload)
    kind = _KIND_BY_EVENT_NAME.get(name.lower(), EventKind.OTHER)
    if not name and "command" in payload:
        kind = EventKind.SHELL
    command = tool_input.get("command") if isinstance(tool_input, dict) else None
    if isinstance(command, list) and all(isinstance(word, str) for word in command):
        command = shlex.join(command)
    tool_name = _first_text(payload, "tool_name").lower()
    is_shell = tool_name in _SHELL_TOOLS and isinstance(command, str)
    subagent = _first_text(payload, "agent_id", "subagent_id")
    changes: list[FileChange] = []
    if kind in (EventKind.SHELL, EventKind.TOOL_ENDED):
        if is_shell:
            changes = changes_of_command(str(command))
        elif tool_name in EDIT_TOOLS or name.lower() == "afterfileedit":
            changes = changes_of_tool(tool_input)
        changes = [each for each in changes if _resolve_directory(each.path, "/")]
    if kind is EventKind.SHELL and not is_shell:
        kind = EventKind.EDIT if changes else EventKind.OTHER
    # A subagent's end is ignored if it does not name the subagent. Otherwise it would end the whole
    # conversation.
    if name.lower() == "subagentstop" and not subagent:
        kind = EventKind.OTHER
    turn = read_turn_event(agent, name, payload)
    if turn and turn.step in _STEPS_OF_KIND_TURN:
        kind = EventKind.TURN
    call = _first_text(payload, "tool_use_id") or repr([subagent, command, changes])
    has_unstable_id = HOOKS_BY_AGENT[agent].has_unstable_session_id
    roots = payload.get("workspace_roots")
    first_root = roots[0] if isinstance(roots, list) and roots and isinstance(roots[0], str) else ""
    cwd = _resolve_directory(_first_text(payload, "cwd") or first_root, caller_cwd)
    tool_directory = _first_text(
        tool_input, "workdir", "dir_path", "directory", "working_directory"
    )
    # A subagent of Copilot sends its own id as `session_id`, and its conversation's as the parent.
    parent = _first_text(payload, "parent_agent_id") if agent == "copilot" else ""
    return Event(
        agent=agent,
        name=name,
        kind=kind,
        session=(parent or _first_text(payload, "conversation_id", "session_id", "sessionId"))[
            :200
        ],
        subagent=subagent[:200],
        cwd=cwd and os.path.normpath(cwd),
        command=str(command) if kind is EventKind.SHELL else "",
        runs_in=_resolve_directory(tool_directory, cwd),
        transcript=_first_text(payload, "transcript_path")[:_MAX_PATH] if has_unstable_id else "",
        # The call is stored, so it must not be the command itself, which may hold a secret.
        call=hashlib.sha256(call.encode(errors="backslashreplace")).hexdigest()[:16],
        file_changes=changes,
        replaces_session=kind is EventKind.START and payload.get("source") in ("clear", "resume"),
        turn=turn,
    )


def _claude_answer(event: Event, action: Action, message: str) -> object:
    # The answer is never "allow", because that would skip the user's own permission prompt.
    if action == "none":
        return None
    denial = {"permissionDecision": "deny", "permissionDecisionReason": message}
    output = denial if action == "deny" else {"additionalContext": message}
    to_user = {"systemMessage": message} if action == "warn" else {}
    return {"hookSpecificOutput": {"hookEventName": event.name, **output}, **to_user}


def _codex_answer(event: Event, action: Action, message: str) -> object:
    # Not every release of Codex accepts `additionalContext` for this event, so a warning omits it.
    if action == "warn":
        return {"systemMessage": message}
    return _claude_answer(event, action, message)


def _copilot_answer(event: Event, action: Action, message: str) -> object:
    # Copilot reads the context only from the top level. A warning may carry notices.
    if action == "inform":
        return {"additionalContext": message}
    answer = _claude_answer(event, action, message)
    if action == "warn" and isinstance(answer, dict):
        return {**answer, "additionalContext": message}
    return answer


def _gemini_answer(event: Event, action: Action, message: str) -> object:
    # The answer is always JSON. Without JSON on stdout, Gemini would parse stderr instead.
    return {
        "none": {},
        "inform": _claude_answer(event, action, message),
        "warn": {"systemMessage": message},
        "deny": {"decision": "deny", "reason": message},
    }[action]


def _cursor_answer(event: Event, action: Action, message: str) -> object:
    # The answer is always JSON. Without JSON, Cursor would refuse the command.
    if event.kind in (EventKind.START, EventKind.END) and event.name.lower().startswith("session"):
        return {"additional_context": message} if action == "inform" else {}
    if event.name.lower() == "beforesubmitprompt":
        return {"continue": True}
    if event.name.lower().startswith("after") or event.kind is EventKind.TURN:
        return {}
    if action == "inform" and event.can_carry_notice:
        return {"permission": "allow", "agent_message": message}
    if action in ("none", "inform"):
        return {"permission": "allow"}
    permission = "deny" if action == "deny" else "allow"
    return {"permission": permission, "user_message": message, "agent_message": message}


_ANSWER_BY_FORMAT: dict[HookFormat, Callable[[Event, Action, str], object]] = {
    "claude": _claude_answer,
    "codex": _codex_answer,
    "gemini": _gemini_answer,
    "cursor": _cursor_answer,
    "copilot": _copilot_answer,
}


def answer(
    event: Event,
    action: Action = "none",
    message: str = "",
    *,
    reports_protection_gap: bool = False,
) -> str:
    """Return everything that the hook prints on stdout. The hook's exit status is always 0."""
    # The model must hear about a gap in protection, so Codex gets `additionalContext` as Claude
    # Code does. A Codex that is too old for that field reports a failed hook. That is acceptable,
    # because the hook has indeed fallen short.
    format = HOOKS_BY_AGENT[event.agent].format
    if reports_protection_gap and format == "codex":
        format = "claude"
    output = _ANSWER_BY_FORMAT[format](event, action, message)
    return "" if output is None else json.dumps(output, separators=(",", ":")) + "\n"
