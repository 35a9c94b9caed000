"""Works out who owns a worktree, which decides who may remove it.

An owner is either a name given with `--owner`, which never expires, or the agent that created the
worktree, for as long as that agent runs. Checking an agent's process is blocking I/O.
"""

import time

from worktreed.agents.caller_identity import CallerIdentity
from worktreed.agents.claim_liveness import UNVERIFIABLE_LIFETIME_S
from worktreed.store.state import Owner, WorktreeRecord
from worktreed.system.processes import pid_space, process_start_id


def calling_owner(caller: CallerIdentity, given_name: str | None) -> Owner | None:
    """Return the owner that the caller acts as: the name that it gave, or else its agent."""
    if given_name is not None:
        return Owner(given_name)
    if pid := caller.agent_pid:
        return Owner(caller.agent_name or "", pid, process_start_id(pid), pid_space())
    return None


def current_owner(record: WorktreeRecord | None) -> Owner | None:
    """Return the worktree's owner, or None if it has none or the owning agent has exited."""
    if record is None or (owner := record.owner) is None:
        return None
    if owner.pid is None:
        return owner
    if owner.pid_space != pid_space():
        return owner if time.time() - record.created_at < UNVERIFIABLE_LIFETIME_S else None
    return owner if process_start_id(owner.pid) == owner.birth else None
