"""Reads what a hook event says about a session's turn, which is all that it does for one prompt.

Only the first line of a prompt is taken from an event, and never a command or an error's text.
"""

import hashlib
import re
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

from worktreed.agents.turns import PERMISSION, QUESTION
from worktreed.base.text import printable

_MAX_TASK_CHARACTERS = 80
_QUESTION_TOOLS = ("AskUserQuestion", "request_user_input", "ask_user")
_NAME = re.compile(r"[\w.:-]{1,60}", re.ASCII)
# Headless Gemini CLI puts what hooks said at the session's start, ours included, before the prompt.
_HOOK_CONTEXT_END = "</hook_context>"
# Claude Code prompts itself with this when a subagent or a background command has ended.
_OWN_PROMPT_START = "<task-notification>"


class Step(Enum):
    """A step in the course of a turn."""

    SESSION_STARTS = auto()
    PROMPT = auto()
    # The agent needs a permission or an answer.
    REQUEST = auto()
    TOOL_STARTS = auto()
    TOOL_ENDS = auto()
    SUBAGENT_STARTS = auto()
    SUBAGENT_ENDS = auto()
    FINISH = auto()
    FAILURE = auto()
    INTERRUPT = auto()


@dataclass(frozen=True, slots=True)
class TurnEvent:
    """One step, with what the event tells about it."""

    step: Step
    task: str | None = None
    detail: str | None = None
    # The events of one tool call have the same digest here, even those that lack the call's id.
    subject: str = ""
    is_command: bool = False
    transcript: str = ""
    # These are the ids of the subagents that outlast the turn, if the agent lists them.
    running_subagents: tuple[str, ...] | None = None
    may_have_failed: bool = False
    # At a session's start, this is true if the hooks that would report its prompts are missing.
    lacks_hooks: bool = False


# The keys are in lower case.
_STEP_BY_EVENT_NAME = {
    "sessionstart": Step.SESSION_STARTS,
    **dict.fromkeys(("userpromptsubmit", "beforeagent", "beforesubmitprompt"), Step.PROMPT),
    **dict.fromkeys(("permissionrequest", "notification"), Step.REQUEST),
    **dict.fromkeys(("pretooluse", "beforetool", "beforeshellexecution"), Step.TOOL_STARTS),
    **dict.fromkeys(
        ("posttooluse", "posttoolusefailure", "aftertool", "aftershellexecution", "afterfileedit"),
        Step.TOOL_ENDS,
    ),
    "subagentstart": Step.SUBAGENT_STARTS,
    "subagentstop": Step.SUBAGENT_ENDS,
    **dict.fromkeys(("stop", "afteragent"), Step.FINISH),
    "stopfailure": Step.FAILURE,
    "interrupt": Step.INTERRUPT,
}
_STEP_BY_CURSOR_STATUS = {"aborted": Step.INTERRUPT, "error": Step.FAILURE}


def read_turn_event(agent: str, name: str, payload: dict[str, Any]) -> TurnEvent | None:
    """Return the step that an event reports, or None if it reports none."""
    if not (step := _STEP_BY_EVENT_NAME.get(name.lower())):
        return None
    event = TurnEvent(step, transcript=_text(payload, "transcript_path"))
    if name.lower() == "notification":
        return _from_notification(agent, event, payload)
    match step:
        case Step.SESSION_STARTS if payload.get("source") == "compact":
            # The session goes on as it was, perhaps in the middle of a turn.
            return None
        case Step.PROMPT:
            return replace(event, task=_task_of(_text(payload, "prompt")))
        case Step.REQUEST | Step.TOOL_STARTS | Step.TOOL_ENDS:
            return _about_tool(agent, event, payload)
        case Step.FAILURE:
            # Claude Code names the kind of error, such as `rate_limit`.
            kind = _text(payload, "error")
            is_known = _NAME.fullmatch(kind) and kind != "unknown"
            return replace(event, detail=f"error: {kind}" if is_known else None)
        case Step.FINISH:
            return replace(
                event,
                step=_STEP_BY_CURSOR_STATUS.get(_text(payload, "status"), step),
                running_subagents=_running_subagents(payload.get("background_tasks")),
                # Gemini CLI sends this after an error too, and only then logs the error.
                may_have_failed=payload.get("prompt_response") == "[no response text]",
            )
    return event


def _text(fields: object, name: str) -> str:
    value = fields.get(name) if isinstance(fields, dict) else None
    return value if isinstance(value, str) else ""


def _task_of(prompt: str) -> str | None:
    if prompt.startswith("<hook_context>"):
        prompt = prompt.partition(_HOOK_CONTEXT_END)[2]
    start = prompt.lstrip()[:_MAX_TASK_CHARACTERS]
    if not start or start.startswith(_OWN_PROMPT_START):
        return None
    return printable(start.splitlines()[0].replace("\t", " "))[:_MAX_TASK_CHARACTERS].rstrip()


def _digest(text: str) -> str:
    return text and hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]


def _permission_for(tool: str) -> str:
    return f"{PERMISSION}: {tool}" if _NAME.fullmatch(tool) else PERMISSION


def _about_tool(agent: str, event: TurnEvent, payload: dict[str, Any]) -> TurnEvent:
    tool, given = _text(payload, "tool_name"), payload.get("tool_input")
    subject = _digest(_text(given, "command") or _text(given, "file_path") or tool)
    is_question = tool in _QUESTION_TOOLS
    # These agents ask a question without any event but that of the tool's start.
    if is_question and event.step is Step.TOOL_STARTS and agent in ("codex", "copilot"):
        event = replace(event, step=Step.REQUEST)
    detail = QUESTION if is_question else _permission_for(tool)
    return TurnEvent(event.step, None, detail, subject, tool == "Bash", event.transcript)


def _from_notification(agent: str, event: TurnEvent, payload: dict[str, Any]) -> TurnEvent | None:
    """Only a notification of a request is a step. A reminder that the agent is idle is not."""
    kind, details = payload.get("notification_type"), payload.get("details")
    # Claude Code sends this one seconds after its PermissionRequest, which says more.
    if kind == "permission_prompt" and agent != "claude":
        return replace(event, detail=PERMISSION)
    if kind == "elicitation_dialog":
        return replace(event, detail=QUESTION)
    if kind != "ToolPermission":
        return None
    match _text(details, "type"):
        case "ask_user":
            return replace(event, detail=QUESTION)
        case "exec":
            subject = _digest(_text(details, "command"))
            return replace(event, detail=_permission_for("Shell"), subject=subject, is_command=True)
        case "edit":
            return replace(event, detail=_permission_for("Edit"))
        case _:
            return replace(event, detail=_permission_for(_text(details, "toolName")))


def _running_subagents(tasks: object) -> tuple[str, ...] | None:
    """A command in the background, such as a dev server, is listed too, and does not count."""
    if not isinstance(tasks, list):
        return None
    return tuple(_text(each, "id") for each in tasks if _text(each, "type") == "subagent")
