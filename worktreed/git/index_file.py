"""Copies a few entries out of git's index file into an excerpt, a small index of their own.

git loads an excerpt much faster than the whole index. An entry's fields are copied without being
interpreted, so only git needs to know what they mean. This module understands versions 2 to 4 of
the format, but not a split or sparse index. It also finds the entries in which two versions of an
index differ, without parsing the parts that they share.
"""

import bisect
import contextlib
import hashlib
import os
import struct
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import anyio

from worktreed.git.index_tree_cache import TreeNode, parse_tree_cache

_HEADER = struct.Struct(">4sII")
_EXTENSION = struct.Struct(">4sI")
_STAT_BYTES, _MODE_OFFSET = 40, 24
# These are bits in the first byte of an entry's flags.
_EXTENDED, _STAGE = 0x40, 0x30
_MAX_NAME_LENGTH = 0xFFF
_FILE, _GITLINK = (0o100644).to_bytes(4), (0o160000).to_bytes(4)
_SLASH = ord("/")
# A placeholder entry gets this name inside its directory, because no real entry can have it.
_PLACEHOLDER_NAME = b"/.git"
# Every excerpt has an entry with this path, which no real entry can have. git lists it as added,
# which proves that git has read the excerpt: git takes an index that it cannot find to be empty.
MARKER_PATH = ".git/excerpt"
_ENTRIES_PER_SEEK_POINT = 32
_SEEK_POINTS_PER_CHECKPOINT = 16
_MAX_PARSED_BLOCKS = 128
# Two indexes are compared this many blocks at a time. A block lies between two seek points.
_BLOCKS_PER_COMPARISON = 32
# A comparison holds up the daemon, so it is given up once it has parsed this many entries.
_MAX_COMPARED_ENTRIES = 20_000
# The first size nearly always covers the entries between two seek points. The second size covers
# them even with the longest paths.
_CHUNK_BYTES = 8 << 10, 1 << 20


class UnsupportedIndex(Exception):
    """Raised when no usable excerpt can be made from an index, so git has to read the real one."""


class IndexEntry(NamedTuple):
    """One entry of the index file."""

    path: bytes
    # These are all the bytes that precede the path.
    fields: bytes
    # This is the first byte of the flags.
    flags: int

    @property
    def is_merged(self) -> bool:
        return not self.flags & _STAGE

    @property
    def is_plain(self) -> bool:
        """Return whether the entry is neither a submodule, intent-to-add nor skip-worktree."""
        return not self.flags & _EXTENDED and not self.fields.startswith(_GITLINK, _MODE_OFFSET)

    def mode_and_id(self, hash_bytes: int) -> tuple[int, str]:
        mode = int.from_bytes(self.fields[_MODE_OFFSET : _MODE_OFFSET + 4])
        return mode, self.fields[_STAT_BYTES : _STAT_BYTES + hash_bytes].hex()


# This is an IndexEntry as a plain tuple, which is several times quicker to create.
_RawEntry = tuple[bytes, bytes, int]


class _SeekPoint(NamedTuple):
    """A position in the file at which parsing can start.

    It includes the preceding path, because version 4 stores each path as a change to the one
    before.
    """

    path_before: bytes
    offset: int
    number: int


class IndexMap:
    """Finds entries by path, in one version of one index file."""

    def __init__(self, hash_name: str) -> None:
        self._hash_name = hash_name
        self._hash_bytes = hashlib.new(hash_name).digest_size
        self._version = self.entry_count = 0
        # The last seek point is the end of the entries.
        self._seek_points = [_SeekPoint(b"", _HEADER.size, 0)]
        self._tree_cache = TreeNode()
        self._tree_cache_offset = 0
        self._checksum = b""
        self._parsed_blocks: dict[int, list[_RawEntry]] = {}

    async def load(self, fd: int) -> None:
        """Read the whole file once, to record its seek points and its tree cache.

        Raise UnsupportedIndex if the format is not understood.
        """
        self._read_header(fd)
        while (last := self._seek_points[-1]).number < self.entry_count:
            self._seek_points.append(self._read(fd, last, _ENTRIES_PER_SEEK_POINT)[1])
            if len(self._seek_points) % _SEEK_POINTS_PER_CHECKPOINT == 0:
                await anyio.lowlevel.checkpoint()
        self._read_extensions(fd, TreeNode(), b"")

    def compare(self, fd: int, new_fd: int) -> tuple["IndexMap", set[IndexEntry], set[IndexEntry]]:
        """Return the map of a later index, the entries that it has lost, and those it has gained.

        Raise UnsupportedIndex if the later one is not understood, or if it differs too much.
        """
        new = IndexMap(self._hash_name)
        new._read_header(new_fd)
        if new._version != self._version or self._read_checksum(fd) != self._checksum:
            raise UnsupportedIndex
        # Each entry of either file is in a block that both share, or else in one of these lists.
        ours: list[_RawEntry] = []
        theirs: list[_RawEntry] = []
        blocks = len(self._seek_points) - 1
        # Each span of blocks that differs is halved, until single blocks are left.
        step = _BLOCKS_PER_COMPARISON
        spans = [(first, min(first + step, blocks)) for first in range(0, blocks, step)][::-1]
        while spans:
            first, last = spans.pop()
            if new._adopt_if_same(new_fd, fd, self._seek_points[first : last + 1]):
                continue
            if last - first > 1:
                spans += [(middle := (first + last) // 2, last), (first, middle)]
                continue
            start, end = self._seek_points[first], self._seek_points[last]
            ours += self._read(fd, start, end.number - start.number)[0]
            theirs += new._map_further(new_fd, end.path_before)
            if len(ours) + len(theirs) > _MAX_COMPARED_ENTRIES:
                raise UnsupportedIndex
        theirs += new._map_further(new_fd, None)
        old_trees = os.pread(fd, self._tree_cache.size, self._tree_cache_offset)
        new._read_extensions(new_fd, self._tree_cache, old_trees)
        lost, gained = set(ours).difference(theirs), set(theirs).difference(ours)
        return new, set(map(IndexEntry._make, lost)), set(map(IndexEntry._make, gained))

    def _adopt_if_same(self, fd: int, old_fd: int, old_points: list[_SeekPoint]) -> bool:
        """Take over an older index's seek points, if the bytes between them come next here too."""
        here, start, end = self._seek_points[-1], old_points[0], old_points[-1]
        size = end.offset - start.offset
        moved, renumbered = here.offset - start.offset, here.number - start.number
        if (
            here.path_before != start.path_before
            or end.number + renumbered > self.entry_count
            or os.pread(fd, size, here.offset) != os.pread(old_fd, size, start.offset)
        ):
            return False
        if moved or renumbered:
            old_points = [_SeekPoint(p, at + moved, n + renumbered) for p, at, n in old_points]
        self._seek_points += old_points[1:]
        return True

    def _map_further(self, fd: int, last_path: bytes | None) -> list[_RawEntry]:
        """Add seek points as far as `last_path`, or to the end. Return the entries on the way."""
        found: list[_RawEntry] = []
        # A block may grow to twice the usual size before it is split. Otherwise each added file
        # would leave a tiny block behind.
        limit = 2 * _ENTRIES_PER_SEEK_POINT
        while len(found) <= _MAX_COMPARED_ENTRIES:
            entries, end = self._read(fd, self._seek_points[-1], limit, last_path)
            if not entries:
                return found
            if len(entries) == 2 * _ENTRIES_PER_SEEK_POINT:
                limit = _ENTRIES_PER_SEEK_POINT
            else:
                found += entries
                self._parsed_blocks[len(self._seek_points) - 1] = entries
                self._seek_points.append(end)
        raise UnsupportedIndex

    def starting_at(self, fd: int, path: bytes) -> Iterator[IndexEntry]:
        """Yield the entries in order, starting with the first that does not sort before `path`."""
        points = self._seek_points
        for block in range(bisect.bisect_left(points, (path,), 1) - 1, len(points) - 1):
            entries = self._block(fd, block)
            yield from map(IndexEntry._make, entries[bisect.bisect_left(entries, (path,)) :])

    def has_prefix(self, fd: int, prefix: bytes) -> bool:
        first = next(self.starting_at(fd, prefix), None)
        return first is not None and first.path.startswith(prefix)

    def _block(self, fd: int, block: int) -> list[_RawEntry]:
        if block not in self._parsed_blocks:
            if len(self._parsed_blocks) >= _MAX_PARSED_BLOCKS:
                self.forget_parsed_blocks()
            start, end = self._seek_points[block : block + 2]
            self._parsed_blocks[block] = self._read(fd, start, end.number - start.number)[0]
        return self._parsed_blocks[block]

    def forget_parsed_blocks(self) -> None:
        """Free the entries that lookups have parsed. One refresh looks into the same few blocks."""
        self._parsed_blocks.clear()

    def build_excerpt(self, entries: Iterable[IndexEntry], scopes: Collection[bytes]) -> bytes:
        """Return an index of `entries` that can replace the real one for a status of `scopes`.

        Each scope is the path of a file or a directory. Whatever the pathspec, `git status`
        compares HEAD's whole tree with the index, and skips only the directories that are valid in
        the index's tree cache. So each directory that branches off the way to the scopes keeps its
        node in that cache, and gets one placeholder entry. The ancestors of the scopes get a
        placeholder too, which tells git that they are tracked.
        """
        ancestors = {
            scope[:at] for scope in scopes for at, byte in enumerate(scope) if byte == _SLASH
        }
        placeholder_dirs = list(ancestors)

        def tree_cache_node(node: TreeNode, path: bytes) -> bytes:
            prefix, below = path and path + b"/", []
            for child in node.children:
                if (child_path := prefix + child.name) in scopes:
                    continue
                if child.tree and child_path not in ancestors:
                    placeholder_dirs.append(child_path)
                    below.append(child.name + b"\x001 0\n" + child.tree)
                else:
                    below.append(tree_cache_node(child, child_path))
            return node.name + b"\0-1 %d\n" % len(below) + b"".join(below)

        trees = tree_cache_node(self._tree_cache, b"")
        fields = bytes(_MODE_OFFSET) + _FILE + bytes(_STAT_BYTES - _MODE_OFFSET - 4)
        fields += b"\1" * self._hash_bytes
        records = [(entry.path, entry.fields) for entry in entries]
        placeholders = [directory + _PLACEHOLDER_NAME for directory in placeholder_dirs]
        for path in (MARKER_PATH.encode(), *placeholders):
            records.append((path, fields + min(len(path), _MAX_NAME_LENGTH).to_bytes(2)))
        body = _HEADER.pack(b"DIRC", 3, len(records))
        body += b"".join([f + p + bytes(8 - len(f + p) % 8) for p, f in sorted(records)])
        body += _EXTENSION.pack(b"TREE", len(trees)) + trees
        return body + hashlib.new(self._hash_name, body).digest()

    def _read(
        self, fd: int, start: _SeekPoint, limit: int, last_path: bytes | None = None
    ) -> tuple[list[_RawEntry], _SeekPoint]:
        """Return up to `limit` entries from `start`, and the seek point after them.

        No entry is returned that sorts after `last_path`.
        """
        count = min(limit, self.entry_count - start.number)
        for size in _CHUNK_BYTES:
            with contextlib.suppress(ValueError, IndexError):
                data = os.pread(fd, size, start.offset)
                entries, length = self._parse(data, start, count, last_path)
                last = entries[-1][0] if entries else start.path_before
                return entries, _SeekPoint(last, start.offset + length, start.number + len(entries))
        raise UnsupportedIndex

    def _parse(
        self, data: bytes, start: _SeekPoint, count: int, last_path: bytes | None
    ) -> tuple[list[_RawEntry], int]:
        entries, path, at = [], start.path_before, 0
        flags_at = _STAT_BYTES + self._hash_bytes
        for _ in range(count):
            flags = data[at + flags_at]
            name_at = at + flags_at + (4 if flags & _EXTENDED else 2)
            fields = data[at:name_at]
            if self._version == 4:
                dropped, name_at = _varint(data, name_at)
                end = data.index(0, name_at)
                path, after = path[: len(path) - dropped] + data[name_at:end], end + 1
            else:
                end = data.index(0, name_at)
                path, after = data[name_at:end], end + 8 - (end - at) % 8
            if last_path is not None and path > last_path:
                break
            entries.append((path, fields, flags))
            at = after
        return entries, at

    def _read_header(self, fd: int) -> None:
        header = os.pread(fd, _HEADER.size, 0)
        if len(header) < _HEADER.size:
            raise UnsupportedIndex
        signature, self._version, self.entry_count = _HEADER.unpack(header)
        if signature != b"DIRC" or self._version not in (2, 3, 4):
            raise UnsupportedIndex

    def _read_checksum(self, fd: int) -> bytes:
        return os.pread(fd, self._hash_bytes, max(os.fstat(fd).st_size - self._hash_bytes, 0))

    def _read_extensions(self, fd: int, old_trees: TreeNode, old_data: bytes) -> None:
        offset, end = self._seek_points[-1].offset, os.fstat(fd).st_size - self._hash_bytes
        try:
            while offset < end:
                name, size = _EXTENSION.unpack(os.pread(fd, _EXTENSION.size, offset))
                offset += _EXTENSION.size
                # Only an extension whose name has a capital initial may be left out.
                if not name[:1].isupper() or offset + size > end:
                    raise UnsupportedIndex
                if name == b"TREE":
                    data, self._tree_cache_offset = os.pread(fd, size, offset), offset
                    self._tree_cache = parse_tree_cache(data, self._hash_bytes, old_trees, old_data)
                offset += size
        except (struct.error, ValueError, RecursionError):
            raise UnsupportedIndex from None
        if offset != end:
            raise UnsupportedIndex
        self._checksum = self._read_checksum(fd)


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """Decode a variable-length integer. Return its value and the offset after it."""
    value = data[at] & 0x7F
    while data[at] & 0x80:
        at += 1
        value = (value + 1) << 7 | data[at] & 0x7F
    return value, at + 1
