"""Port offsets, which keep the dev servers of different worktrees apart."""

import itertools
import os
import zlib
from collections.abc import Container

from worktreed.base.caches import cached_while_busy
from worktreed.git.worktrees import Worktree
from worktreed.store.state import WorktreeRecord

_OFFSETS = 100
_BITS_REVERSED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


@cached_while_busy
def natural_offset(path: str) -> int:
    """`printf %s PATH | cksum`, modulo 100."""
    data = os.fsencode(path)
    data += len(data).to_bytes(8, "little").rstrip(b"\0")
    # POSIX's CRC is zlib's with the bits in the other order, started from zero.
    mirrored = zlib.crc32(data.translate(_BITS_REVERSED), 0xFFFFFFFF)
    return int.from_bytes(mirrored.to_bytes(4, "little").translate(_BITS_REVERSED)) % _OFFSETS


def offset_of(worktree: Worktree, record: WorktreeRecord | None) -> int:
    return record.port_offset if record else natural_offset(worktree.path)


def next_free_offset(wanted: int, taken: Container[int]) -> int:
    """Past a hundred worktrees it goes on upward, since a clash is worse than a large offset."""
    order = itertools.chain(range(wanted, _OFFSETS), range(wanted), itertools.count(_OFFSETS))
    return next(offset for offset in order if offset not in taken)
