"""Copies a few entries out of git's index file into an excerpt, a small index of their own.

git loads an excerpt much faster than the whole index. An entry's fields are copied without being
interpreted, so only git needs to know what they mean. This module understands versions 2 to 4 of
the format, but not a split or sparse index.
"""

import bisect
import contextlib
import hashlib
import itertools
import os
import re
import struct
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import anyio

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
# A node of the tree cache has a name, the number of entries that it covers or -1, and the number of
# its subdirectories.
_TREE_NODE = re.compile(rb"([^\0]*)\0(-1|[0-9]+) ([0-9]{1,7})\n")
_ENTRIES_PER_SEEK_POINT = 64
_SEEK_POINTS_PER_CHECKPOINT = 8
# The first size nearly always covers the entries between two seek points. The second size covers
# them even with the longest paths.
_CHUNK_BYTES = 16 << 10, 1 << 20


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
        self._version = self._count = 0
        self._seek_points = [_SeekPoint(b"", _HEADER.size, 0)]
        # This holds the tree cache. For each directory there is one record per subdirectory: its
        # name, a NUL, and the id of its tree if the index knows that id.
        self._subtrees: dict[bytes, list[bytes]] = {}

    async def load(self, fd: int) -> None:
        """Read the whole file once, to record its seek points and its tree cache.

        Raise UnsupportedIndex if the format is not understood.
        """
        try:
            signature, self._version, self._count = _HEADER.unpack(os.pread(fd, _HEADER.size, 0))
            if signature != b"DIRC" or self._version not in (2, 3, 4):
                raise UnsupportedIndex
            while (last := self._seek_points[-1]).number < self._count:
                self._seek_points.append(self._read(fd, last)[1])
                if len(self._seek_points) % _SEEK_POINTS_PER_CHECKPOINT == 0:
                    await anyio.lowlevel.checkpoint()
            self._read_extensions(fd, last.offset)
        except struct.error:
            raise UnsupportedIndex from None

    def starting_at(self, fd: int, path: bytes) -> Iterator[IndexEntry]:
        """Yield the entries in order, starting with the first that does not sort before `path`."""
        first = bisect.bisect_left(self._seek_points, (path,), 1) - 1
        for seek_point in itertools.islice(self._seek_points, first, None):
            yield from (IndexEntry(*raw) for raw in self._read(fd, seek_point)[0] if raw[0] >= path)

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

        def tree_cache_node(name: bytes, tree: bytes, path: bytes) -> bytes:
            if tree and path not in ancestors:
                placeholder_dirs.append(path)
                return name + b"\x001 0\n" + tree
            prefix = path and path + b"/"
            named = (record.partition(b"\0") for record in self._subtrees.get(path, ()))
            below = [
                tree_cache_node(n, t, prefix + n) for n, _, t in named if prefix + n not in scopes
            ]
            return name + b"\0-1 %d\n" % len(below) + b"".join(below)

        trees = tree_cache_node(b"", b"", b"")
        fields = (
            bytes(_MODE_OFFSET) + _FILE + bytes(_STAT_BYTES - _MODE_OFFSET - 4 + self._hash_bytes)
        )
        records = [(entry.path, entry.fields) for entry in entries]
        for path in (directory + _PLACEHOLDER_NAME for directory in placeholder_dirs):
            records.append((path, fields + min(len(path), _MAX_NAME_LENGTH).to_bytes(2)))
        body = _HEADER.pack(b"DIRC", 3, len(records))
        body += b"".join([f + p + bytes(8 - len(f + p) % 8) for p, f in sorted(records)])
        body += _EXTENSION.pack(b"TREE", len(trees)) + trees
        return body + hashlib.new(self._hash_name, body).digest()

    def _read(self, fd: int, start: _SeekPoint) -> tuple[list[_RawEntry], _SeekPoint]:
        """Return the entries from `start` up to the next seek point, and that seek point."""
        count = min(_ENTRIES_PER_SEEK_POINT, self._count - start.number)
        for size in _CHUNK_BYTES:
            with contextlib.suppress(ValueError, IndexError):
                entries, length = self._parse(os.pread(fd, size, start.offset), start, count)
                last = entries[-1][0] if entries else start.path_before
                return entries, _SeekPoint(last, start.offset + length, start.number + count)
        raise UnsupportedIndex

    def _parse(self, data: bytes, start: _SeekPoint, count: int) -> tuple[list[_RawEntry], int]:
        entries, path, at = [], start.path_before, 0
        flags_at = _STAT_BYTES + self._hash_bytes
        for _ in range(count):
            flags = data[at + flags_at]
            name_at = at + flags_at + (4 if flags & _EXTENDED else 2)
            fields = data[at:name_at]
            if self._version == 4:
                dropped, name_at = _varint(data, name_at)
                end = data.index(0, name_at)
                path, at = path[: len(path) - dropped] + data[name_at:end], end + 1
            else:
                end = data.index(0, name_at)
                path, at = data[name_at:end], end + 8 - (end - at) % 8
            entries.append((path, fields, flags))
        return entries, at

    def _read_extensions(self, fd: int, offset: int) -> None:
        end = os.fstat(fd).st_size - self._hash_bytes
        while offset < end:
            name, size = _EXTENSION.unpack(os.pread(fd, _EXTENSION.size, offset))
            # Only an extension whose name has a capital initial may be left out.
            if not name[:1].isupper():
                raise UnsupportedIndex
            if name == b"TREE":
                self._read_tree_cache(os.pread(fd, size, offset + _EXTENSION.size))
            offset += _EXTENSION.size + size
        if offset != end:
            raise UnsupportedIndex

    def _read_tree_cache(self, data: bytes) -> None:
        # This stack holds the parent directory of each node that is still to be read.
        parents: list[bytes | None] = [None]
        at = 0
        while parents:
            if not (node := _TREE_NODE.match(data, at)):
                raise UnsupportedIndex
            name, parent, path = node[1], parents.pop(), b""
            at = node.end() + (0 if node[2] == b"-1" else self._hash_bytes)
            if parent is not None:
                path = parent + b"/" + name if parent else name
                self._subtrees.setdefault(parent, []).append(name + b"\0" + data[node.end() : at])
            parents += [path] * int(node[3])


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """Decode a variable-length integer. Return its value and the offset after it."""
    value = data[at] & 0x7F
    while data[at] & 0x80:
        at += 1
        value = (value + 1) << 7 | data[at] & 0x7F
    return value, at + 1
