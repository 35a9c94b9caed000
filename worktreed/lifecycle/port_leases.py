"""This module leases port offsets to worktrees, and passes each offset to the worktree's programs.

A port offset is a small number that programs add to their usual ports, so that the dev servers of
different worktrees do not clash. A lease is an offset that is stored in a worktree's record.
"""

from collections.abc import Sequence

from worktreed.base.atomic_write import write_own_file
from worktreed.base.paths import read_text
from worktreed.git.worktrees import Worktree
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.store.journal import Creating
from worktreed.store.state import WorktreeRecord
from worktreed.worktrees.port_offsets import next_free_offset, offset_of

# This file is in the worktree's git directory, where it cannot be committed. An `.envrc` loads it.
PORT_FILE = "worktreed.env"


def write_port_file(git_dir: str, offset: int) -> None:
    """Write the offset to the worktree's port file. This does blocking I/O.

    An unchanged file is left alone, because direnv reloads whenever the file is written.
    """
    file, content = f"{git_dir}/{PORT_FILE}", f"WORKTREE_PORT_OFFSET={offset}\n"
    if read_text(file) != content:
        write_own_file(file, content.encode(), durable=False)


def command_env(worktree: Worktree, offset: int) -> dict[str, str]:
    """Return the environment variables for a user's command, such as `worktreed.preRemove`."""
    return {
        "PWD": worktree.path,
        "WORKTREE_ID": worktree.id,
        "WORKTREE_PATH": worktree.path,
        "WORKTREE_BRANCH": worktree.branch or "",
        "WORKTREE_PORT_OFFSET": str(offset),
    }


async def reserve_port_offset(
    change: ChangeContext, others: Sequence[Worktree], wanted: int
) -> int:
    """Return `wanted`, or else the next offset that no worktree or running create has.

    Call this under the repository's lock.
    """
    records = await change.journal.store.load("worktrees", WorktreeRecord)
    operations = await change.journal.open_operations()
    records |= {key: op.record for key, op in operations.items() if isinstance(op, Creating)}
    taken = {offset_of(other, records.get(other.token or "")) for other in others if not other.bare}
    return next_free_offset(wanted, taken)
