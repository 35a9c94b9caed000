"""Copies a few entries out of git's index file, as an index of their own.

An entry's fields are copied unread, so what they mean stays git's business. Versions 2 to 4 of
the format are understood. A split or sparse index is not.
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
_STAT_BYTES, _MODE_AT = 40, 24
# Bits of the first byte of the flags.
_EXTENDED, _STAGE = 0x40, 0x30
_MAX_LENGTH = 0xFFF
_FILE, _GITLINK = (0o100644).to_bytes(4), (0o160000).to_bytes(4)
_SLASH = ord("/")
# No real entry has this name.
_STAND_IN = b"/.git"
# A name, how many entries it covers or -1, and how many directories.
_TREE_NODE = re.compile(rb"([^\0]*)\0(-1|[0-9]+) ([0-9]{1,7})\n")
_BETWEEN_LANDMARKS = 64
_LANDMARKS_AT_A_TIME = 8
# Enough for the entries between two landmarks: nearly always, and with the longest paths.
_CHUNK_BYTES = 16 << 10, 1 << 20


class UnsupportedIndex(Exception):
    pass


class IndexEntry(NamedTuple):
    path: bytes
    # All that precedes the path.
    fields: bytes
    # The first byte of the flags.
    flags: int

    @property
    def is_merged(self) -> bool:
        return not self.flags & _STAGE

    @property
    def is_plain(self) -> bool:
        """Not a submodule, nor marked intent-to-add or skip-worktree."""
        return not self.flags & _EXTENDED and not self.fields.startswith(_GITLINK, _MODE_AT)


# An entry as a plain tuple, which is several times quicker to make.
_Raw = tuple[bytes, bytes, int]


class _Landmark(NamedTuple):
    """Where reading can start. Version 4 spells each path as a change to the one before."""

    path_before: bytes
    offset: int
    number: int


class IndexMap:
    """Finds entries by path, in one version of one index file."""

    def __init__(self, hash_name: str) -> None:
        self._hash_name = hash_name
        self._hash_bytes = hashlib.new(hash_name).digest_size
        self._version = self._count = 0
        self._landmarks = [_Landmark(b"", _HEADER.size, 0)]
        # By directory: the name of each in it, a NUL, and its tree's id if the index knows that.
        self._subtrees: dict[bytes, list[bytes]] = {}

    async def survey(self, file: int) -> None:
        """Raises Unsupported."""
        try:
            signature, self._version, self._count = _HEADER.unpack(os.pread(file, _HEADER.size, 0))
            if signature != b"DIRC" or self._version not in (2, 3, 4):
                raise UnsupportedIndex
            while (last := self._landmarks[-1]).number < self._count:
                self._landmarks.append(self._read(file, last)[1])
                if len(self._landmarks) % _LANDMARKS_AT_A_TIME == 0:
                    await anyio.lowlevel.checkpoint()
            self._read_extensions(file, last.offset)
        except struct.error:
            raise UnsupportedIndex from None

    def starting_at(self, file: int, path: bytes) -> Iterator[IndexEntry]:
        """In order, from the first whose path is not before `path`."""
        first = bisect.bisect_left(self._landmarks, (path,), 1) - 1
        for landmark in itertools.islice(self._landmarks, first, None):
            yield from (IndexEntry(*raw) for raw in self._read(file, landmark)[0] if raw[0] >= path)

    def write(self, entries: Iterable[IndexEntry], units: Collection[bytes]) -> bytes:
        """An index with these entries, which can stand in for the real one within `units`.

        Whatever the pathspec, git's status compares HEAD's whole tree with the index, passing
        over only directories that the tree cache vouches for. So each directory beside the way to
        the units keeps its place in that cache, with one stand-in entry. The directories on the
        way have one too, which tells git that they are tracked.
        """
        on_the_way = {unit[:at] for unit in units for at, byte in enumerate(unit) if byte == _SLASH}
        stood_in_for = list(on_the_way)

        def cached(name: bytes, tree: bytes, path: bytes) -> bytes:
            if tree and path not in on_the_way:
                stood_in_for.append(path)
                return name + b"\x001 0\n" + tree
            prefix = path and path + b"/"
            named = (record.partition(b"\0") for record in self._subtrees.get(path, ()))
            below = [cached(n, t, prefix + n) for n, _, t in named if prefix + n not in units]
            return name + b"\0-1 %d\n" % len(below) + b"".join(below)

        trees = cached(b"", b"", b"")
        fields = bytes(_MODE_AT) + _FILE + bytes(_STAT_BYTES - _MODE_AT - 4 + self._hash_bytes)
        records = [(entry.path, entry.fields) for entry in entries]
        for path in (directory + _STAND_IN for directory in stood_in_for):
            records.append((path, fields + min(len(path), _MAX_LENGTH).to_bytes(2)))
        body = _HEADER.pack(b"DIRC", 3, len(records))
        body += b"".join([f + p + bytes(8 - len(f + p) % 8) for p, f in sorted(records)])
        body += _EXTENSION.pack(b"TREE", len(trees)) + trees
        return body + hashlib.new(self._hash_name, body).digest()

    def _read(self, file: int, start: _Landmark) -> tuple[list[_Raw], _Landmark]:
        """The entries up to the next landmark, and that."""
        count = min(_BETWEEN_LANDMARKS, self._count - start.number)
        for size in _CHUNK_BYTES:
            with contextlib.suppress(ValueError, IndexError):
                entries, length = self._parse(os.pread(file, size, start.offset), start, count)
                last = entries[-1][0] if entries else start.path_before
                return entries, _Landmark(last, start.offset + length, start.number + count)
        raise UnsupportedIndex

    def _parse(self, data: bytes, start: _Landmark, count: int) -> tuple[list[_Raw], int]:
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

    def _read_extensions(self, file: int, offset: int) -> None:
        end = os.fstat(file).st_size - self._hash_bytes
        while offset < end:
            name, size = _EXTENSION.unpack(os.pread(file, _EXTENSION.size, offset))
            # Only an extension whose name has a capital initial may be left out.
            if not name[:1].isupper():
                raise UnsupportedIndex
            if name == b"TREE":
                self._read_tree_cache(os.pread(file, size, offset + _EXTENSION.size))
            offset += _EXTENSION.size + size
        if offset != end:
            raise UnsupportedIndex

    def _read_tree_cache(self, data: bytes) -> None:
        # The directory of each node still to come, the next one last.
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
    """The number, and where it ends."""
    value = data[at] & 0x7F
    while data[at] & 0x80:
        at += 1
        value = (value + 1) << 7 | data[at] & 0x7F
    return value, at + 1
