"""Our lines in `info/exclude`, which every checkout of a repository shares. Blocks.

Each follows a comment that holds its checksum, so a line that the user wrote or edited is never
taken for ours. They go first in the file, so that the user's own lines overrule them.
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
    path: str
    content: bytes | None
    ours: list[str]
    # The rest of the file, exactly as it is, apart from a byte order mark.
    theirs: str

    @property
    def their_lines(self) -> list[str]:
        return [line.removesuffix("\r") for line in self.theirs.split("\n")]


def pattern_for(path: str) -> str:
    """Matches that one path, from the root of any checkout."""
    return "/" + _LINE_BREAK.sub("?", _GLOB.sub(r"\\\g<0>", path))


def read_excludes(common_dir: str) -> ExcludeFile:
    content = content_of(path := f"{common_dir}/info/exclude")
    ours, theirs, previous = [], [], ""
    for line in os.fsdecode(content or b"").removeprefix(_BYTE_ORDER_MARK).split("\n"):
        plain = line.removesuffix("\r")
        if previous.startswith(_COMMENT) and previous == _comment_for(plain):
            ours.append(plain)
        elif not plain.startswith(_COMMENT):
            theirs.append(line)
        previous = plain
    return ExcludeFile(path, content, ours, "\n".join(theirs))


def write_excludes(file: ExcludeFile, patterns: Sequence[str], umask: int) -> None:
    """Make `patterns` our lines. An unneeded write would make every cached status stale."""
    if list(patterns) == file.ours:
        return
    has_mark = os.fsdecode(file.content or b"").startswith(_BYTE_ORDER_MARK)
    ours = "".join(f"{_comment_for(pattern)}\n{pattern}\n" for pattern in patterns)
    os.makedirs(os.path.dirname(file.path), exist_ok=True)
    content = os.fsencode(_BYTE_ORDER_MARK * has_mark + ours + file.theirs)
    replace_if_unchanged(file.path, file.content, content, umask=umask)


def _comment_for(pattern: str) -> str:
    return f"{_COMMENT} ({zlib.crc32(os.fsencode(pattern)):08x})"
