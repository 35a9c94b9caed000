"""The files of one claim, in a worktree's git directory. Blocks.

The marker and the two baselines are in a format that shell scripts share with us. What that has
no room for is in two files of our own. The scripts neither update nor delete those, so each
names the file that it extends, and is ignored once that has changed.
"""

import os
import re
import stat
from dataclasses import dataclass
from typing import TypeVar

from worktreed.store.formats import NewerFormat, Versioned, parse_versioned

FORMAT = 1
MARKER_NAME = re.compile(r"\.claude-session-([0-9]{1,10})")
OUR_NAME = re.compile(r"\.worktreed-(?:claim|baseline)-([0-9]{1,10})")
_MAX_BYTES = 64 << 20


class ClaimIdentity(Versioned):
    """Tells the claim's process from any other that has its pid."""

    marker: str
    # Null if the claim was made from a sandbox, for a process outside it.
    pid_space: str | None
    birth: str | None


class BaselineDetails(Versioned):
    """What a baseline's lines cannot show."""

    status_written_ns: int
    # For each dirty file, its stamp and, unless it was too large, the digest of its content.
    files: dict[str, tuple[tuple[int, int, int], str | None]]
    stash: list[str]
    # Digests, since a value may be a secret.
    config: dict[str, str]


Extension = TypeVar("Extension", bound=Versioned)


@dataclass(frozen=True, slots=True)
class ClaimFiles:
    marker: str
    status: str
    stash: str
    identity: str
    details: str


def files_of(git_dir: str, pid: int | str) -> ClaimFiles:
    return ClaimFiles(
        marker=f"{git_dir}/.claude-session-{pid}",
        status=f"{git_dir}/.claude-baseline-{pid}.status",
        stash=f"{git_dir}/.claude-baseline-{pid}.stash",
        identity=f"{git_dir}/.worktreed-claim-{pid}",
        details=f"{git_dir}/.worktreed-baseline-{pid}",
    )


def files_beside(baseline: str) -> ClaimFiles | None:
    """The claim that a baseline belongs to, going by its name."""
    match = re.fullmatch(r"(.*)/\.claude-baseline-([0-9]+)\.(?:status|stash)", baseline, re.DOTALL)
    return files_of(match[1], match[2]) if match else None


def read_file(path: str, most_bytes: int = _MAX_BYTES) -> str:
    """Raises ValueError for what is no regular file, or is too large."""
    # Non-blocking, in case it is a pipe.
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        seen = os.fstat(fd)
        if not stat.S_ISREG(seen.st_mode):
            raise ValueError("it is not a regular file")
        if seen.st_size > most_bytes:
            raise ValueError(f"it is larger than {most_bytes} bytes")
        return os.read(fd, seen.st_size).decode("utf-8-sig", "surrogateescape")
    finally:
        os.close(fd)


def read_extension(path: str, kind: type[Extension]) -> Extension | None:
    """None if it is missing, torn or from a newer release. The claim stands without it."""
    try:
        return parse_versioned(path, read_file(path), kind, FORMAT)
    except (NewerFormat, OSError, ValueError):
        return None
