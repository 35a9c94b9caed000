"""Defines the params that both of the methods for agents' hooks take."""

from typing import Annotated, Any

from worktreed.api.method import CallerParams
from worktreed.base.wire import about
from worktreed.hooks import formats


class HookParams(CallerParams):
    """The params of `hook` and `hook.worktree`."""

    agent: Annotated[
        formats.Agent,
        about("The agent that sent the event. This selects the format of the answer."),
    ]
    event: Annotated[
        Any,
        about(
            "The event's JSON object, exactly as the agent sent it. `hook` answers any other "
            "value, including null, with a warning that nothing was checked."
        ),
    ] = None
    path: Annotated[
        str | None,
        about(
            "The absolute path of the directory to use if the event names none, or names a "
            "relative one. If null, only an absolute directory in the event is used."
        ),
    ] = None

    def __post_init__(self) -> None:
        """Skip the usual limits on strings, because a hook must answer any event."""
        self.check_caller_env()
