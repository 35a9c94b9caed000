"""Finds the lines at which a file conflicts, counted in one side's own version of that file.

The conflict markers of a trial merge give those lines in the merged file. But that file also has
the other side's clean changes, which shift the numbers. So each conflict is first resolved in
favour of one side, and the result is then compared with that side's version.
"""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from worktreed.base.tasks import finish_in_thread
from worktreed.git.runner import join_nul
from worktreed.git.scratch_objects import LooseObjects, add_object, hash_name_of, write_objects
from worktreed.git.trial_merges import TrialMerges

# These are the numbers of a first and a last line, counted from 1.
LineRange = tuple[int, int]

_HUNK = re.compile(rb"^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@", re.MULTILINE)
_BLOB_HEADER = re.compile(rb"[0-9a-f]{40,64} ([a-z]+) (\d+)\n")


class Resolved(NamedTuple):
    """A merged file in which one side has won every conflict."""

    content: bytes
    # Each conflict has a start and an end, as indexes of a slice of the lines.
    spans: list[tuple[int, int]]


class _Hunk(NamedTuple):
    """A slice of the resolved file's lines, and the slice that the side has in its place."""

    start: int
    end: int
    side_start: int
    side_end: int


async def read_files(merges: TrialMerges, names: Sequence[str]) -> list[bytes | None]:
    """Return the content of each `COMMIT:PATH`, or None if there is no file at that path."""
    finished = await merges.git.read(
        merges.repo_location, "cat-file", "-z", "--batch",
        stdin=join_nul(names), env=merges.env,
    )  # fmt: skip
    output, position, files = finished.stdout, 0, list[bytes | None]()
    for name in names:
        if header := _BLOB_HEADER.match(output, position):
            position = header.end() + int(header[2]) + 1
            files.append(output[header.end() : position - 1] if header[1] == b"blob" else None)
        else:
            # git repeats the name of what is missing, and that name may hold a line break.
            if output.startswith(missing := os.fsencode(name), position):
                position += len(missing)
            position = output.index(b"\n", position) + 1
            files.append(None)
    return files


def resolve(merged: bytes, commits: Sequence[str], ours: bytes) -> tuple[Resolved, Resolved]:
    """Return the merged file as each of the two commits would have it.

    The markers are labelled with the commits' ids, so no line of the file itself passes for one.
    """
    one, other = map(str.encode, commits)
    conflict = re.compile(rb"^(<+) %s.*\n((?s:.*?))^>+ %s.*\n" % (one, other), re.MULTILINE)
    parts: tuple[list[bytes], list[bytes]] = [], []
    spans: tuple[list[tuple[int, int]], list[tuple[int, int]]] = [], []
    counts, position = [0, 0], 0
    # The pattern is slow on a large file, so the usual file without markers is ruled out first.
    for found in conflict.finditer(merged) if one in merged else ():
        clean, position = merged[position : found.start()], found.end()
        for side, text in enumerate(_split_sides(found[2], len(found[1]), ours)):
            start = counts[side] + clean.count(b"\n")
            counts[side] = start + text.count(b"\n")
            parts[side].extend((clean, text))
            spans[side].append((start, counts[side]))
    first, second = (Resolved(b"".join([*parts[n], merged[position:]]), spans[n]) for n in (0, 1))
    return first, second


def _split_sides(conflict: bytes, marker_size: int, ours: bytes) -> tuple[bytes, bytes]:
    """Split at the middle marker. It has no label, so a heading's underline can look the same."""
    markers = list(re.finditer(rb"^={%d}\r?\n" % marker_size, conflict, re.MULTILINE))
    if not markers:
        return conflict, b""
    fitting = (m for m in reversed(markers[1:]) if conflict[: m.start()].rstrip(b"\r\n") in ours)
    middle = next(fitting, markers[0])
    return conflict[: middle.start()], conflict[middle.end() :]


async def lines_in(
    merges: TrialMerges, resolved: Resolved, version: bytes, commit: str
) -> list[LineRange]:
    """Return the conflicts' lines in `version`, which is the winning side's file in `commit`.

    Where that side has deleted the lines, the range has the two lines around the gap.
    """
    hunks = []
    if resolved.spans and resolved.content != version:
        hunks = await _compare(merges, resolved.content, version, hash_name_of(commit))
    last_line = version.count(b"\n") + (version[-1:] not in (b"", b"\n"))
    ranges = []
    for start, end in resolved.spans if last_line else ():
        first, last = _moved(start, hunks, is_end=False) + 1, _moved(end, hunks, is_end=True)
        if first > last:
            first, last = first - 1, first
        ranges.append((min(max(first, 1), last_line), min(last, last_line)))
    return ranges


async def _compare(
    merges: TrialMerges, resolved: bytes, version: bytes, hash_name: str
) -> list[_Hunk]:
    def store() -> list[str]:
        objects = LooseObjects()
        ids = [add_object(objects, "blob", each, hash_name) for each in (resolved, version)]
        write_objects(merges.objects, objects)
        return ids

    # GIT_DIFF_OPTS would override the number of lines of context.
    diff = await merges.git.read(
        merges.repo_location, "diff", "-U0", "--inter-hunk-context=0", "--text", "--no-color",
        "--no-ext-diff", "--no-textconv", "--histogram", *await finish_in_thread(store),
        env={**merges.env, "GIT_DIFF_OPTS": ""},
    )  # fmt: skip
    return [
        _Hunk(*_slice(*numbers[:2]), *_slice(*numbers[2:]))
        for numbers in _HUNK.findall(diff.stdout)
    ]


def _slice(line: bytes, length: bytes) -> tuple[int, int]:
    """Convert a range in a hunk's header. An empty range is numbered by the line before it."""
    count = int(length or 1)
    start = int(line) - 1 if count else int(line)
    return start, start + count


def _moved(index: int, hunks: Sequence[_Hunk], *, is_end: bool) -> int:
    """Return where the start or the end of a slice of the resolved file is in the side's file."""
    shift = 0
    for hunk in hunks:
        if index < hunk.start or (is_end and index == hunk.start):
            break
        if index < hunk.end:
            return hunk.side_end if is_end else hunk.side_start
        shift = hunk.side_end - hunk.end
    return index + shift
