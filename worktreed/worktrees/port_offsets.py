"""This module computes port offsets, which keep the dev servers of different worktrees apart.

A port offset is a small number that programs in a worktree add to their usual ports.
`lifecycle/port_leases.py` gives each new worktree an offset that no other worktree has.
"""

import itertools
import os
import zlib
from collections.abc import Container

from worktreed.base.caches import cached_while_busy
from worktreed.git.worktrees import Worktree
from worktreed.store.state import WorktreeRecord

_OFFSET_COUNT = 100
_BITS_REVERSED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


@cached_while_busy
def default_offset(path: str) -> int:
    """Return the offset that a path has by default: `printf %s PATH | cksum`, modulo 100."""
    data = os.fsencode(path)
    data += len(data).to_bytes(8, "little").rstrip(b"\0")
    # The POSIX CRC is zlib's CRC with the bit order reversed and an initial value of zero.
    mirrored = zlib.crc32(data.translate(_BITS_REVERSED), 0xFFFFFFFF)
    return int.from_bytes(mirrored.to_bytes(4, "little").translate(_BITS_REVERSED)) % _OFFSET_COUNT


def offset_of(worktree: Worktree, record: WorktreeRecord | None) -> int:
    """Return the offset that is leased to the worktree, or else the default for its path."""
    return record.port_offset if record else default_offset(worktree.path)


def next_free_offset(wanted: int, taken: Container[int]) -> int:
    """Return the first free offset, counting up from `wanted` and wrapping around at 100.

    If all hundred are taken, the search continues from 100 upward, because a clash of ports is
    worse than a large offset.
    """
    candidates = itertools.chain(
        range(wanted, _OFFSET_COUNT), range(wanted), itertools.count(_OFFSET_COUNT)
    )
    return next(offset for offset in candidates if offset not in taken)
