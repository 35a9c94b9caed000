"""Works out who owns a worktree, which decides who may remove it.

An owner is either a name given with `--owner`, which never expires, or the agent that created the
worktree, for as long as that agent runs. Checking an agent's process is blocking I/O.
"""

import time

from worktreed.agents.caller_identity import CallerIdentity
from worktreed.agents.claim_liveness import UNVERIFIABLE_LIFETIME_S
from worktreed.store.state import Owner, WorktreeRecord
from worktreed.system.machine import machine_id
from worktreed.system.pid_spaces import is_our_pid_space, pid_space
from worktreed.system.processes import process_start_id


def calling_owner(caller: CallerIdentity, given_name: str | None) -> Owner | None:
    """Return the owner that the caller acts as: the name that it gave, or else its agent."""
    if given_name is not None:
        return Owner(given_name)
    if pid := caller.agent_pid:
        return _running_agent(caller.agent_name or "", pid)
    return None


def _running_agent(name: str, pid: int) -> Owner:
    return Owner(name, pid, process_start_id(pid), pid_space(), machine_id())


def current_owner(record: WorktreeRecord | None) -> Owner | None:
    """Return the worktree's owner, or None if it has none or the owning agent has exited."""
    if record is None or (owner := record.owner) is None:
        return None
    if owner.pid is None:
        return owner
    if not is_our_pid_space(owner.pid_space or "", owner.machine, owner.pid, owner.birth):
        return owner if time.time() - record.created_at < UNVERIFIABLE_LIFETIME_S else None
    # The owner is described afresh, so that it equals the `calling_owner` of the same agent even if
    # the host has been renamed since.
    running = _running_agent(owner.name, owner.pid)
    return running if running.birth == owner.birth else None
