"""This module reads and writes our lines in `info/exclude`, which all checkouts share.

Each of our lines follows a comment that holds the line's checksum, so a line that the user wrote or
edited is never mistaken for ours. Our lines go first in the file, so that the user's lines override
them.

Reading and writing the file is blocking I/O, so do it in a thread.
"""

import os
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

from worktreed.base.atomic_write import content_of, replace_if_unchanged

_GLOB = re.compile(r"[\\*?\[ ]")
_LINE_BREAK = re.compile(r"[\r\n]")
_COMMENT = "# worktreed keeps the next line while a worktree needs it"
# git skips a byte order mark only at the very start of the file.
_BYTE_ORDER_MARK = os.fsdecode(b"\xef\xbb\xbf")


@dataclass(frozen=True, slots=True)
class ExcludeFile:
    """The file `info/exclude` as it was read, split into our patterns and the user's text."""

    path: str
    content: bytes | None
    # These are the patterns that worktreed wrote.
    ours: list[str]
    # This is the rest of the file, unchanged except that any byte order mark is removed.
    user_text: str

    @property
    def user_lines(self) -> list[str]:
        return [line.removesuffix("\r") for line in self.user_text.split("\n")]


def pattern_for(path: str) -> str:
    """Return an ignore pattern that matches only `path`, relative to the root of any checkout."""
    return "/" + _LINE_BREAK.sub("?", _GLOB.sub(r"\\\g<0>", path))


def read_excludes(common_dir: str) -> ExcludeFile:
    content = content_of(path := f"{common_dir}/info/exclude")
    ours, user_lines, previous = [], [], ""
    for line in os.fsdecode(content or b"").removeprefix(_BYTE_ORDER_MARK).split("\n"):
        plain = line.removesuffix("\r")
        if previous.startswith(_COMMENT) and previous == _comment_for(plain):
            ours.append(plain)
        elif not plain.startswith(_COMMENT):
            user_lines.append(line)
        previous = plain
    return ExcludeFile(path, content, ours, "\n".join(user_lines))


def write_excludes(file: ExcludeFile, patterns: Sequence[str], umask: int) -> None:
    """Replace our lines with `patterns`.

    The file is not written if they are the same, because a write makes every cached status stale.
    """
    if list(patterns) == file.ours:
        return
    has_bom = os.fsdecode(file.content or b"").startswith(_BYTE_ORDER_MARK)
    bom = _BYTE_ORDER_MARK if has_bom else ""
    our_text = "".join(f"{_comment_for(pattern)}\n{pattern}\n" for pattern in patterns)
    os.makedirs(os.path.dirname(file.path), exist_ok=True)
    content = os.fsencode(bom + our_text + file.user_text)
    replace_if_unchanged(file.path, file.content, content, umask=umask)


def _comment_for(pattern: str) -> str:
    return f"{_COMMENT} ({zlib.crc32(os.fsencode(pattern)):08x})"
