"""Names and reads the files that make up one claim, in a worktree's git directory.

A claim says that a process is working in a checkout. Its marker file names the process. Its two
baseline files record `git status` and `git stash list` at the time of the claim. Shell scripts read
and write those three files too, so their format is fixed.

Whatever does not fit that format goes into two companion files of our own, one for the marker and
one for the baselines. The scripts neither update nor delete the companions. So each companion
identifies the version of the file that it belongs to, and is ignored once that file has changed.
Reading any of these files is blocking I/O.
"""

import os
import re
import stat
from dataclasses import dataclass
from typing import TypeVar

from worktreed.store.formats import NewerFormat, Versioned, parse_versioned

FORMAT = 1
MARKER_NAME = re.compile(r"\.claude-session-([0-9]{1,10})")
COMPANION_NAME = re.compile(r"\.worktreed-(?:claim|baseline)-([0-9]{1,10})")
_MAX_BYTES = 64 << 20


class ClaimIdentity(Versioned):
    """The marker's companion file, which tells the claim's process from any other with its pid."""

    # This is the text of the marker that was written along with this file.
    marker: str
    # This names the host and pid namespace of the process. It is None if the claim was made from a
    # sandbox, for a process outside that sandbox.
    pid_space: str | None
    # This is the `process_start_id`, which is unique to the process even if its pid is reused. It
    # is None if it is unknown.
    birth: str | None
    # This is the `machine_id`, which outlasts the name of the host. Earlier releases omit it.
    machine: str | None = None


class BaselineDetails(Versioned):
    """The baselines' companion file, which records what git's own output cannot show."""

    # This is the mtime of the status baseline that was written along with this file.
    status_written_ns: int
    # Each dirty file has its size, mtime and ctime here, and the digest of its content unless the
    # file was too large.
    files: dict[str, tuple[tuple[int, int, int], str | None]]
    # These are the commit ids of the stash entries, newest first.
    stash: list[str]
    # Each git setting is stored as a digest, because its value may be a secret.
    config: dict[str, str]


CompanionFile = TypeVar("CompanionFile", bound=Versioned)


@dataclass(frozen=True, slots=True)
class ClaimFiles:
    """The paths of one claim's marker, its two baselines and its two companion files."""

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


def files_of_baseline(baseline: str) -> ClaimFiles | None:
    """Return the files of the claim that a baseline belongs to, judging by the baseline's name."""
    match = re.fullmatch(r"(.*)/\.claude-baseline-([0-9]+)\.(?:status|stash)", baseline, re.DOTALL)
    return files_of(match[1], match[2]) if match else None


def read_file(path: str, max_bytes: int = _MAX_BYTES) -> str:
    """Return a file's text. Raise ValueError if the file is not regular, or is too large."""
    # Without O_NONBLOCK, opening a named pipe would wait for a writer.
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        info = os.fstat(fd)
        if not stat.S_ISREG(info.st_mode):
            raise ValueError("it is not a regular file")
        if info.st_size > max_bytes:
            raise ValueError(f"it is larger than {max_bytes} bytes")
        return os.read(fd, info.st_size).decode("utf-8-sig", "surrogateescape")
    finally:
        os.close(fd)


def read_companion_file(path: str, file_type: type[CompanionFile]) -> CompanionFile | None:
    """Return a companion file's content, or None if it is missing, half written or too new.

    A file is too new if a later release wrote it. None of those cases is an error, because a claim
    is valid without its companion files.
    """
    try:
        return parse_versioned(path, read_file(path), file_type, FORMAT)
    except (NewerFormat, OSError, ValueError):
        return None
