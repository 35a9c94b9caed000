"""Reads the baselines that a claim, ours or a script's, has left. Blocks."""

import contextlib
import functools
import io
import os
import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass

from worktreed.agents.claim_files import BaselineDetails, files_beside, read_extension
from worktreed.agents.markers import contents_of, fields_of
from worktreed.base.errors import describe
from worktreed.base.paths import is_within, open_regular
from worktreed.git.status import StatusEntry
from worktreed.git.status_text import entry_of, with_folders

# Each line becomes an object several times its size, so lines are limited as well as bytes.
_MAX_STATUS_BYTES, _MAX_STATUS_LINES = 64 << 20, 500_000
# Any line of a stash may be quoted in the verdict.
_MAX_STASH_BYTES, _MAX_STASH_LINES = 4 << 20, 10_000
_MAX_LINE_CHARACTERS = 65_536
_MAX_SMALL_BYTES = 128 << 10
_STASH_LINE = re.compile(r"stash@\{[^}]*\}: ?(.*)")
# These mean another file to each process, and the daemon is not the caller.
_PRIVATE_PATH = re.compile(r"/(dev/(fd/|stdin)|proc/self/)")


@dataclass(frozen=True, slots=True)
class StatusBaseline:
    headers: dict[str, str]
    entries: set[StatusEntry]
    details: BaselineDetails | None

    def had_untracked(self, path: str) -> bool:
        if self.details:
            return path in self.details.files or StatusEntry.untracked(path) in self.entries
        return any(StatusEntry.untracked(shown) in self.entries for shown in with_folders(path))


@dataclass(frozen=True, slots=True)
class Baselines:
    status: StatusBaseline | None
    stash: list[str] | None
    problems: list[str]


# Only one large baseline is parsed at a time, and only the last is kept.
_large: dict[object, StatusBaseline] = {}
_large_lock = threading.Lock()


def are_small(*paths: str) -> bool:
    """Whether reading these costs less than starting a thread would."""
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
        problems.append(_unusable(status_file, error))
    try:
        stash = _read_stash(stash_file) if stash_file else None
    except (OSError, ValueError) as error:
        problems.append(_unusable(stash_file, error))
    return Baselines(status, stash, problems)


def _unusable(path: str | None, error: Exception) -> str:
    cause = describe(error) if isinstance(error, OSError) else f"{path}: {error}"
    return f"the baseline cannot be used: {cause}"


def _read_status(path: str, root: str) -> StatusBaseline:
    seen = os.stat(_shared(path))
    key = path, root, seen.st_mtime_ns, (seen.st_ino, seen.st_ctime_ns, seen.st_size)
    if seen.st_size <= _MAX_SMALL_BYTES:
        return _parse_small_status(*key)
    with _large_lock:
        if key not in _large:
            _large.clear()
            _large[key] = _parse_status(*key)
        return _large[key]


def _parse_status(path: str, root: str, written_ns: int, _version: object) -> StatusBaseline:
    files = files_beside(path)
    details = read_extension(files.details, BaselineDetails) if files else None
    if details and details.status_written_ns != written_ns:
        details = None
    # A script's paths count from where it ran, which its marker tells.
    ran_in = os.path.realpath(
        (files and fields_of(contents_of(files.marker)).get("cwd", "")) or root
    )
    directory = ran_in[len(root) + 1 :] if is_within(ran_in, root) else ""
    headers, entries = {}, set()
    for number, line in _lines(path, _MAX_STATUS_BYTES, _MAX_STATUS_LINES):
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
    """Each entry's message. Its number changes whenever another is pushed."""
    messages = []
    for number, line in _lines(_shared(path), _MAX_STASH_BYTES, _MAX_STASH_LINES):
        if not (match := _STASH_LINE.fullmatch(line)):
            raise ValueError(f"line {number} is not from `git stash list`")
        messages.append(match[1].strip())
    return messages


def _shared(path: str) -> str:
    if _PRIVATE_PATH.match(path):
        raise ValueError("it is not a regular file")
    return path


def _lines(path: str, max_bytes: int, max_lines: int) -> Iterator[tuple[int, str]]:
    """Those that are not blank, with their numbers."""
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
