"""The process that made a request. agents/caller_identity.py finds out for whom it acts."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Caller:
    """What the request itself tells us about its sender."""

    # The pid is 0 when the caller is in a pid namespace that we cannot see into.
    pid: int
    env: Mapping[str, str]
    # Whether we run in a sandbox, from which not all of the machine's processes can be seen.
    sandboxed: bool = False
    # Whether the caller is `worktreectl`, which acts for the process that ran it.
    command_line: bool = True
    # This is false for a client of the socket that sent no environment. `env` is then the daemon's.
    env_is_own: bool = True
    # The id of the caller's session, if the caller is a hook whose event names it.
    session: str | None = None


# Background work has no caller, so nobody counts as its own.
NO_CALLER = Caller(0, {})
