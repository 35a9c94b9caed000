"""What the hooks have recorded about a session's turns. It is stored with the session.

A turn is all that an agent does for one prompt. Agents leave some changes unreported, so this
record alone is not the session's state: `current_state.py` checks it against other evidence. Times
are in seconds since the epoch.
"""

import msgspec

from worktreed.agents.session_state import SessionState
from worktreed.base.clock_jumps import ClockSetting
from worktreed.base.wire import Model

QUESTION = "question"
PERMISSION = "permission"


class Request(Model):
    """A permission or a question that no event has yet shown to be answered."""

    # This is the key of the worker that asked.
    worker: str
    # The event at the end of the tool call has this same digest. It is empty if that is unknown.
    subject: str
    detail: str
    time: float
    # If the request is for a shell command, this is the directory in which that would run.
    directory: str = ""
    # This is the pid of the process that would start the command. It differs from the session's
    # host if that is a launcher, as Gemini CLI's is.
    asked_by: int = 0


class Turn(Model):
    """The latest turn of a session."""

    # This is the main thread's state. It is never `waiting`, which follows from `requests`.
    state: SessionState = SessionState.UNKNOWN
    since: float = 0
    detail: str | None = None
    # This is when the latest prompt came.
    began: float = 0
    requests: list[Request] = msgspec.field(default_factory=list)
    # This maps the id of each subagent that has not reported its end to its transcript, or to "".
    subagents: dict[str, str] = msgspec.field(default_factory=dict)
    # This is true if the turn ended without an answer, so that it may yet turn out to have failed.
    may_have_failed: bool = False
    # This is true if a subagent has outlasted the turn, and the agent will now prompt itself with
    # that subagent's result.
    awaits_own_prompt: bool = False
    is_prompted: bool = False
    # Hooks that an earlier release installed report neither prompts nor the ends of turns.
    is_reported: bool = False
    task: str | None = None
    # These are paths of the agent's own files, or empty.
    transcript: str = ""
    claude_status_file: str = ""
    # This is the `since` of Claude Code's status when the latest event came. Claude Code changes
    # its status only after its hooks have run, so a status with this time is older than the event.
    claude_status_since: float | None = None
    # The times above were taken with this setting of the clock.
    clock: ClockSetting | None = None

    def on_present_clock(self) -> "Turn":
        """Return the record with its times corrected, if someone has set the clock since."""
        if not (self.clock and (jump := self.clock.jump_since())):
            return self
        return msgspec.structs.replace(
            self,
            since=self.since and self.since + jump,
            began=self.began and self.began + jump,
            requests=[msgspec.structs.replace(r, time=r.time + jump) for r in self.requests],
            clock=ClockSetting(self.clock.boot, self.clock.booted_at + jump),
        )
