"""Port leases. Call under the repository's lock."""

from collections.abc import Sequence

from worktreed.git.worktrees import Worktree
from worktreed.lifecycle.change import Change
from worktreed.status.ports import next_free_offset, offset_of
from worktreed.store.journal import Creating
from worktreed.store.state import Record


async def lease_offset(change: Change, others: Sequence[Worktree], wanted: int) -> int:
    """`wanted`, or the next offset that no worktree has and no running create was given."""
    records = await change.journal.store.load("worktrees", Record)
    operations = await change.journal.open_operations()
    records |= {key: op.record for key, op in operations.items() if isinstance(op, Creating)}
    taken = {offset_of(other, records.get(other.token or "")) for other in others if not other.bare}
    return next_free_offset(wanted, taken)
