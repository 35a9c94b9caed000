"""This module leases port offsets to worktrees, and keeps the file that direnv loads.

A port offset is a small number that programs add to their usual ports, so that the dev servers of
different worktrees do not clash. A lease is an offset that is stored in a worktree's record.
"""

import re
from collections.abc import Mapping, Sequence

from worktreed.base.atomic_write import write_own_file
from worktreed.base.locks import folder_lock
from worktreed.base.paths import read_text
from worktreed.git.worktrees import Worktree
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.store.journal import Creating
from worktreed.store.state import WorktreeRecord
from worktreed.worktrees.port_config import MAX_PORT
from worktreed.worktrees.port_names import name_problem
from worktreed.worktrees.port_offsets import next_free_offset, offset_of

# This file is in the worktree's git directory, where it cannot be committed. An `.envrc` loads it.
PORT_FILE = "worktreed.env"
_NAMED_PORT = re.compile(r"^(\w+)=([1-9][0-9]{0,4})$", re.MULTILINE)


def write_port_file(git_dir: str, variables: Mapping[str, str]) -> None:
    """Write the variables to the worktree's port file. This does blocking I/O.

    An unchanged file is left alone, because direnv reloads whenever the file is written.
    """
    file = f"{git_dir}/{PORT_FILE}"
    content = "".join(f"{name}={value}\n" for name, value in variables.items())
    if read_text(file) != content:
        with folder_lock(git_dir):
            write_own_file(file, content.encode(), durable=False)


def read_port_file(git_dir: str) -> dict[str, int]:
    """Return the named ports in the worktree's port file. This does blocking I/O."""
    found = _NAMED_PORT.findall(read_text(f"{git_dir}/{PORT_FILE}") or "")
    return {
        name: int(port) for name, port in found if int(port) <= MAX_PORT and not name_problem(name)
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
