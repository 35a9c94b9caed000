"""Commits, reflogs and ancestry."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass

from worktreed.git.location import Location
from worktreed.git.runner import Git

_PLAIN_LOG = ("log", "-z", "--no-show-signature", "--no-notes", "--no-color", "--encoding=UTF-8")
# The reasons that git's reflog gives for a commit that was made, rather than moved to.
_MADE = re.compile(
    r"(commit|cherry-pick|revert|am)( \(\w+\))?: (?!fast-forward$)"
    r"|(rebase|pull)[^:]*\((pick|reword|edit|squash|fixup|continue|merge)\): (?!fast-forward$)"
    r"|(merge|pull)[^:]*: Merge made by"
)


@dataclass(frozen=True, slots=True)
class Commit:
    time: int
    subject: str


@dataclass(frozen=True, slots=True)
class ReflogEntry:
    """One reflog entry: the ref came to `commit`."""

    commit: str
    time: int
    reason: str


def is_a_commit_made(move: ReflogEntry) -> bool:
    return bool(_MADE.match(move.reason))


async def read_commit(git: Git, shared: Location, commit: str) -> Commit:
    answer = await git.read(shared, *_PLAIN_LOG, "-1", "--format=%ct %s", commit, "--")
    time, _, subject = answer.stdout.decode(errors="replace").removesuffix("\0").partition(" ")
    return Commit(int(time or 0), subject)


async def read_reflog(
    git: Git, location: Location, ref: str, most: int = -1
) -> tuple[ReflogEntry, ...]:
    """Newest first. `ref` is HEAD or a full name, and must exist."""
    answer = await git.read(
        location, *_PLAIN_LOG, "--walk-reflogs", "--date=unix", "--format=%H %gd %gs",
        f"--max-count={most}", ref, "--",
    )  # fmt: skip
    moves = []
    for entry in answer.stdout.decode(errors="surrogateescape").split("\0")[:-1]:
        commit, selector, reason = entry.split(" ", 2)
        moves.append(ReflogEntry(commit, int(selector.rpartition("{")[2][:-1]), reason))
    return tuple(moves)


async def merge_base(git: Git, shared: Location, one: str, other: str) -> str | None:
    """None for unrelated histories, as two parts of a shallow clone can seem."""
    return (await git.read(shared, "merge-base", one, other, ok=(0, 1))).text or None


async def is_on_mainline(git: Git, shared: Location, commit: str, base: str) -> bool:
    """Whether `base` once was `commit`, as opposed to having merged it."""
    answer = await git.read(
        shared, "rev-list", "--first-parent", "--parents", base, f"^{commit}", "--"
    )
    return commit == base or answer.text.rpartition("\n")[2].split()[1:2] == [commit]


async def blobs_at(
    git: Git, location: Location, places: Iterable[tuple[str, str]]
) -> dict[tuple[str, str], str]:
    """For each commit and path at which there is one. It does not load the index."""
    if not (places := list(places)):
        return {}
    asked = os.fsencode("".join(f"{commit}:{path}\0" for commit, path in places))
    answer = await git.read(location, "cat-file", "-z", "--batch-check=%(objectname)", stdin=asked)
    found, said, at = {}, os.fsdecode(answer.stdout), 0
    for commit, path in places:
        # What is missing is echoed, line breaks and all.
        if said.startswith(missing := f"{commit}:{path} missing\n", at):
            at += len(missing)
        else:
            found[commit, path] = said[at : (end := said.index("\n", at))]
            at = end + 1
    return found
