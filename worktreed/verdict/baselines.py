"""Reads the baselines that a claim has left, whether worktreed or a shell script made the claim.

A baseline is the saved output of `git status --porcelain=v2 --branch` or of `git stash list`. The
verdict compares the checkout with it, to find what has changed since. Everything here does blocking
I/O.
"""

import contextlib
import functools
import io
import os
import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass

from worktreed.agents.claim_files import BaselineDetails, files_of_baseline, read_companion_file
from worktreed.agents.claim_liveness import contents_of, parse_marker
from worktreed.base.disk_spelling import real_path
from worktreed.base.errors import describe
from worktreed.base.file_age import FileStamp, file_stamp
from worktreed.base.paths import is_within, open_regular
from worktreed.git.sandbox_placeholders import has_placeholder_name
from worktreed.git.status import StatusEntry
from worktreed.git.status_text import entry_of, path_and_folders

# Each line becomes an object several times its size, so lines are limited as well as bytes.
_MAX_STATUS_BYTES, _MAX_STATUS_LINES = 64 << 20, 500_000
# The limits for a stash are lower, because any of its lines may be quoted in the verdict.
_MAX_STASH_BYTES, _MAX_STASH_LINES = 4 << 20, 10_000
_MAX_LINE_CHARACTERS = 65_536
_MAX_SMALL_BYTES = 128 << 10
_STASH_LINE = re.compile(r"stash@\{[^}]*\}: ?(.*)")
# These paths name a different file in each process, so the daemon would not read the caller's.
_PRIVATE_PATH = re.compile(r"/(dev/(fd/|stdin)|proc/self/)")


@dataclass(frozen=True, slots=True)
class StatusBaseline:
    """A parsed status baseline. `details` is None if worktreed has no record that matches it."""

    headers: dict[str, str]
    entries: set[StatusEntry]
    details: BaselineDetails | None

    def had_untracked(self, path: str) -> bool:
        """Return whether the path was already untracked when the baseline was taken.

        git shows an untracked folder without its files. So if there are no details, every path
        inside such a folder counts.
        """
        if self.details:
            # The entries are git's own output, which lists a sandbox's placeholder files too.
            return path in self.details.files or (
                StatusEntry.untracked(path) in self.entries and not has_placeholder_name(path)
            )
        return any(StatusEntry.untracked(shown) in self.entries for shown in path_and_folders(path))


@dataclass(frozen=True, slots=True)
class Baselines:
    """The caller's two baselines. Each is None if it was not given, or if it could not be used."""

    status: StatusBaseline | None
    # These are the messages of the stash entries.
    stash: list[str] | None
    # Each of these says why a baseline could not be used.
    problems: list[str]


# Only one large baseline is parsed at a time, and only the most recent one is cached.
_last_large_baseline: dict[object, StatusBaseline] = {}
_large_baseline_lock = threading.Lock()


def are_small(*paths: str) -> bool:
    """Return whether reading these files costs less than starting a thread would."""
    total = 0
    for path in paths:
        with contextlib.suppress(OSError):
            total += os.stat(path).st_size
    return total <= _MAX_SMALL_BYTES


def read_baselines(root: str, status_file: str | None, stash_file: str | None) -> Baselines:
    status, stash, problems = None, None, []
    try:
        status = _read_status(status_file, root) if status_file else None
    except (OSError, ValueError) as error:
        problems.append(_describe_problem(status_file, error))
    try:
        stash = _read_stash(stash_file) if stash_file else None
    except (OSError, ValueError) as error:
        problems.append(_describe_problem(stash_file, error))
    return Baselines(status, stash, problems)


def _describe_problem(path: str | None, error: Exception) -> str:
    cause = describe(error) if isinstance(error, OSError) else f"{path}: {error}"
    return f"the baseline cannot be used: {cause}"


def _read_status(path: str, root: str) -> StatusBaseline:
    info = os.stat(_reject_private_path(path))
    # A claim writes its details and its marker after its status, and the result depends on all
    # three. Without their stamps, a read in the middle of a claim would be cached without details.
    files = files_of_baseline(path)
    others = map(_stamp_if_present, (files.details, files.marker) if files else ())
    key = path, root, info.st_mtime_ns, (file_stamp(info), *others)
    if info.st_size <= _MAX_SMALL_BYTES:
        return _parse_small_status(*key)
    with _large_baseline_lock:
        if key not in _last_large_baseline:
            _last_large_baseline.clear()
            _last_large_baseline[key] = _parse_status(*key)
        return _last_large_baseline[key]


def _stamp_if_present(path: str) -> FileStamp | None:
    try:
        return file_stamp(os.stat(path))
    except OSError:
        return None


def _parse_status(path: str, root: str, written_ns: int, _cache_key: object) -> StatusBaseline:
    files = files_of_baseline(path)
    details = read_companion_file(files.details, BaselineDetails) if files else None
    if details and details.status_written_ns != written_ns:
        details = None
    # The paths in a script's baseline are relative to the directory in which the script ran. The
    # claim's marker records that directory.
    ran_in = real_path((files and parse_marker(contents_of(files.marker)).get("cwd", "")) or root)
    directory = ran_in[len(root) + 1 :] if is_within(ran_in, root) else ""
    headers, entries = {}, set()
    for number, line in _nonblank_lines(path, _MAX_STATUS_BYTES, _MAX_STATUS_LINES):
        if line.startswith("# "):
            name, _, headers[name] = line[2:].rstrip().partition(" ")
        elif entry := entry_of(line, directory):
            entries.add(entry)
        else:
            raise ValueError(f"line {number} is not from `git status --porcelain=v2 --branch`")
    if files and not headers:
        raise ValueError("it is empty or torn")
    return StatusBaseline(headers, entries, details)


_parse_small_status = functools.lru_cache(32)(_parse_status)


def _read_stash(path: str) -> list[str]:
    """Return each entry's message, but not its number, which changes whenever another is pushed."""
    messages = []
    for number, line in _nonblank_lines(
        _reject_private_path(path), _MAX_STASH_BYTES, _MAX_STASH_LINES
    ):
        if not (match := _STASH_LINE.fullmatch(line)):
            raise ValueError(f"line {number} is not from `git stash list`")
        messages.append(match[1].strip())
    return messages


def _reject_private_path(path: str) -> str:
    if _PRIVATE_PATH.match(path):
        raise ValueError("it is not a regular file")
    return path


def _nonblank_lines(path: str, max_bytes: int, max_lines: int) -> Iterator[tuple[int, str]]:
    """Yield each line that is not blank, with its number. Raise ValueError if a limit is passed."""
    if os.stat(path).st_size > max_bytes:
        raise ValueError(f"it is larger than {max_bytes} bytes")
    if not os.path.isfile(path):
        raise ValueError("it is not a regular file")
    with io.TextIOWrapper(open_regular(path), "utf-8-sig", "surrogateescape", "\n") as file:
        lines = iter(functools.partial(file.readline, _MAX_LINE_CHARACTERS + 1), "")
        for number, line in enumerate(lines, 1):
            if number > max_lines:
                raise ValueError(f"it has more than {max_lines:,} lines")
            if len(line) > _MAX_LINE_CHARACTERS:
                raise ValueError(f"line {number} has more than {_MAX_LINE_CHARACTERS:,} characters")
            if line.strip():
                yield number, line.removesuffix("\n").removesuffix("\r")
