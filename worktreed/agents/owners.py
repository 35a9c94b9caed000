"""Who owns a worktree: a given name, which lasts, or an agent, for as long as it runs. Blocks."""

import time

from worktreed.agents.markers import UNVERIFIABLE_LIVES_S
from worktreed.agents.process_scan import Census
from worktreed.store.state import Owner, WorktreeRecord
from worktreed.watch.processes import birth, pid_space


def calling_owner(census: Census, named: str | None) -> Owner | None:
    if named is not None:
        return Owner(named)
    if agent := census.calling_agent:
        return Owner(census.name_of(agent) or "", agent.pid, birth(agent.pid), pid_space())
    return None


def current_owner(record: WorktreeRecord | None) -> Owner | None:
    """None once an owning agent has exited."""
    if record is None or (owner := record.owner) is None:
        return None
    if owner.pid is None:
        return owner
    if owner.pid_space != pid_space():
        return owner if time.time() - record.created_at < UNVERIFIABLE_LIVES_S else None
    return owner if birth(owner.pid) == owner.birth else None
