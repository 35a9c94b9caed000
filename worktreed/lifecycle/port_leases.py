"""Port leases, and how programs in a worktree learn of theirs."""

from collections.abc import Sequence

from worktreed.base.atomic_write import write_own_file
from worktreed.base.paths import read_text
from worktreed.git.worktrees import Worktree
from worktreed.lifecycle.change import ChangeContext
from worktreed.store.journal import Creating
from worktreed.store.state import WorktreeRecord
from worktreed.worktrees.ports import next_free_offset, offset_of

# In the worktree's git directory, where no commit can reach it. An `.envrc` loads it.
PORT_FILE = "worktreed.env"


def write_port_file(git_dir: str, offset: int) -> None:
    """Blocks. direnv reloads whenever it is written."""
    file, content = f"{git_dir}/{PORT_FILE}", f"WORKTREE_PORT_OFFSET={offset}\n"
    if read_text(file) != content:
        write_own_file(file, content.encode(), durable=False)


def variables_for(worktree: Worktree, offset: int) -> dict[str, str]:
    """For the user's own commands, such as `worktreed.preRemove`."""
    return {
        "PWD": worktree.path,
        "WORKTREE_ID": worktree.id,
        "WORKTREE_PATH": worktree.path,
        "WORKTREE_BRANCH": worktree.branch or "",
        "WORKTREE_PORT_OFFSET": str(offset),
    }


async def lease_offset(change: ChangeContext, others: Sequence[Worktree], wanted: int) -> int:
    """`wanted`, or the next offset that no worktree has and no running create was given.

    Call under the repository's lock.
    """
    records = await change.journal.store.load("worktrees", WorktreeRecord)
    operations = await change.journal.open_operations()
    records |= {key: op.record for key, op in operations.items() if isinstance(op, Creating)}
    taken = {offset_of(other, records.get(other.token or "")) for other in others if not other.bare}
    return next_free_offset(wanted, taken)
