"""Who owns a worktree: a given name, which lasts, or an agent, for as long as it runs. Blocks."""

import time

from worktreed.agents.caller import CallerIdentity
from worktreed.agents.markers import UNVERIFIABLE_LIFETIME_S
from worktreed.store.state import Owner, WorktreeRecord
from worktreed.watch.processes import birth, pid_space


def calling_owner(caller: CallerIdentity, named: str | None) -> Owner | None:
    """Return the owner that the caller acts as: the name that it gave, or else its agent."""
    if named is not None:
        return Owner(named)
    if pid := caller.agent_pid:
        return Owner(caller.agent_name or "", pid, birth(pid), pid_space())
    return None


def current_owner(record: WorktreeRecord | None) -> Owner | None:
    """None once an owning agent has exited."""
    if record is None or (owner := record.owner) is None:
        return None
    if owner.pid is None:
        return owner
    if owner.pid_space != pid_space():
        return owner if time.time() - record.created_at < UNVERIFIABLE_LIFETIME_S else None
    return owner if birth(owner.pid) == owner.birth else None
