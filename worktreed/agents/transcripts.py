"""Finds in an agent's transcript the changes of state for which the agent sends no hook event.

A transcript is the file in which an agent logs a session, with one JSON object on each line. Only
the kinds and times of lines are kept, and never their text. The formats are not documented, so a
line that does not look as expected is ignored. Everything here does blocking I/O.
"""

import contextlib
import json
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import Any, Literal

from worktreed.agents.session_state import SessionState
from worktreed.base.file_cache import FileCache
from worktreed.base.paths import open_regular

_MAX_READ_BYTES = 1 << 18

# A line may show a new state, only suggest one, or tell of a prompt, a request or its answer.
_Meaning = (
    SessionState | Literal["seems working", "seems done", "prompted", "asked", "answered"] | None
)


@dataclass(frozen=True, slots=True)
class Transcript:
    """What a transcript has shown so far. Times are in seconds since the epoch."""

    # This is how the latest turn stands, and since when.
    state: SessionState = SessionState.UNKNOWN
    since: float = 0
    # Gemini CLI and Copilot CLI do not log where a turn begins and ends, but their latest message
    # suggests a state. That is enough to doubt the hooks' record, and not enough to replace it.
    suggested: SessionState = SessionState.UNKNOWN
    suggested_since: float = 0
    # This is when Copilot CLI last began to run the hooks for a prompt.
    prompted: float = 0
    # Whatever was asked before this time has been answered.
    answered: float = 0
    modified: float = 0
    open_requests: int = 0
    inode: int = 0
    bytes_read: int = 0


def _in_claude(line: Any) -> _Meaning:
    match line:
        case {"isSidechain": True} | {"isMeta": True} | {"isCompactSummary": True}:
            return None
        case {"type": "assistant", "isApiErrorMessage": True}:
            return SessionState.FAILED
        case {"type": "assistant", "message": {"stop_reason": "end_turn"}}:
            return SessionState.DONE
        case {"type": "user", "message": {"content": [{"text": str(text)}, *_] | str(text)}}:
            if text.startswith("[Request interrupted by user"):
                return SessionState.IDLE
            # Commands such as /model are logged as messages in tags, and start no turn.
            return None if text.startswith("<") else SessionState.WORKING
        case {"type": "assistant"}:
            return SessionState.WORKING
    return None


def _in_codex(line: Any) -> _Meaning:
    match line:
        case {"payload": {"type": "task_started"}}:
            return SessionState.WORKING
        case {"payload": {"type": "task_complete"} as payload}:
            return SessionState.FAILED if payload.get("error") else SessionState.DONE
        case {"payload": {"type": "turn_aborted"}}:
            return SessionState.IDLE
        case {"payload": {"type": "function_call_output"}}:
            return "answered"
    return None


def _in_gemini(line: Any) -> _Meaning:
    match line:
        case {"type": "info", "content": "Request cancelled."}:
            return SessionState.IDLE
        case {"type": "error", "content": str(text)} if text.startswith("[API Error"):
            return SessionState.FAILED
        case {"type": "user", "content": [{"functionResponse": _}, *_]}:
            return "answered"
        case {"type": "user", "content": [{"text": str(text)}, *_]} if not text.startswith("<"):
            return "seems working"
        # A message that calls tools is logged once without them, and then again with them.
        case {"type": "gemini"}:
            return "seems done" if line["content"] and "toolCalls" not in line else "seems working"
    return None


def _in_copilot(line: Any) -> _Meaning:
    match line:
        case {"type": "permission.requested"}:
            return "asked"
        case {"type": "permission.completed"}:
            return "answered"
        case {"agentId": str()}:
            return None
        case {"type": "abort"}:
            return SessionState.IDLE
        case {"type": "session.error"}:
            return SessionState.FAILED
        case {"type": "hook.start", "data": {"hookType": "userPromptSubmitted"}}:
            return "prompted"
        case {"type": "assistant.turn_start"}:
            return "seems working"
        case {"type": "assistant.message", "data": {"toolRequests": []}}:
            return "seems done"
    return None


def _after(known: Transcript, meaning: _Meaning, time: float) -> Transcript:
    if isinstance(meaning, SessionState):
        return replace(known, state=meaning, since=time, open_requests=0)
    if meaning in ("seems working", "seems done"):
        state = SessionState.DONE if meaning == "seems done" else SessionState.WORKING
        return replace(known, suggested=state, suggested_since=time)
    if meaning == "prompted":
        return replace(known, prompted=time)
    if meaning == "asked":
        return replace(known, open_requests=known.open_requests + 1)
    if known.open_requests > 1:
        return replace(known, open_requests=known.open_requests - 1)
    return replace(known, open_requests=0, answered=time)


def _read(meaning_of: Callable[[Any], _Meaning], path: str, known: Transcript | None) -> Transcript:
    """Read the lines that have been added since `known`, or the last ones if there are many."""
    with open_regular(path) as file:
        info = os.fstat(file.fileno())
        if not known or known.inode != info.st_ino or known.bytes_read > info.st_size:
            known = Transcript(inode=info.st_ino)
        start = file.seek(max(known.bytes_read, info.st_size - _MAX_READ_BYTES))
        added = file.read(_MAX_READ_BYTES)
    if start > known.bytes_read:
        # The lines that were skipped may have outdated what we knew.
        known = Transcript(inode=info.st_ino)
    # The last line may be half written.
    whole_lines = added[: added.rfind(b"\n") + 1]
    for text in whole_lines.split(b"\n"):
        with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
            if meaning := meaning_of(line := json.loads(text)):
                time = datetime.fromisoformat(line["timestamp"]).timestamp()
                known = _after(known, meaning, time)
    return replace(known, modified=info.st_mtime, bytes_read=start + len(whole_lines))


_CACHE_BY_AGENT = {
    agent: FileCache[Transcript](partial(_read, meaning_of))
    for agent, meaning_of in {
        "claude": _in_claude,
        "codex": _in_codex,
        "gemini": _in_gemini,
        "copilot": _in_copilot,
    }.items()
}
_NOTHING = Transcript()


def read_transcript(agent: str, path: str) -> Transcript:
    """Return what the transcript shows. One that cannot be read shows nothing."""
    cache = _CACHE_BY_AGENT.get(agent) if path else None
    return (cache and cache.get(path)) or _NOTHING
