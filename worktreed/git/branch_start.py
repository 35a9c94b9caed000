"""Reads from the reflogs where a branch came from."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from worktreed.git.history import ReflogEntry, is_new_commit, merge_base, read_reflog
from worktreed.git.location import Location
from worktreed.git.refs import LOCAL
from worktreed.git.runner import Git, split_nul

# This matches the reflog entry that starts a branch. The pattern stops at a space, because our own
# create adds a mark after the name of the start point.
BRANCH_START = re.compile(r"branch: (Created from|Reset to) (\S*)")
OUR_REBASE = re.compile(r"rebase \(worktreed \w+\) \(finish\)")
_REBASED_ONTO = re.compile(r"rebase[^:]*\(finish\): \S+ onto ([0-9a-f]+)$")
_RENAMED_FROM = re.compile(r"Branch: renamed refs/heads/(\S+) to ")
# This matches a start point that cannot be a branch: a commit id, or an expression such as `x~2`.
_NOT_A_BRANCH = re.compile(r"[0-9a-f]{7,}$|refs/tags/|.*([~^:]|@\{)|[A-Z_]+_HEAD$|$")
_REWRITTEN = re.compile(r"commit \(amend\)|(rebase|pull)[^:]*\(finish\)")


class Rewrite(NamedTuple):
    """A move of a branch that replaced some of its commits, by an amend or else by a rebase."""

    old: str
    new: str
    is_amend: bool


@dataclass(frozen=True, slots=True)
class BranchStart:
    """What a branch's reflog says about its start. The defaults stand for a missing reflog."""

    # This is the start point as it was typed. It is None if it cannot have been a branch.
    name: str | None = None
    commit: str | None = None
    time: int = 0
    # This is the newest commit that the branch has taken from another one, at its start or in a
    # later rebase or fast-forward to its start point.
    taken: str | None = None
    has_own_commit: bool = False
    # These are the commits that the branch has moved to since its start.
    later_tips: frozenset[str] = frozenset()
    # The newest rewrite comes first.
    rewrites: tuple[Rewrite, ...] = ()


async def read_branch_start(git: Git, repo_location: Location, ref: str) -> BranchStart:
    reflog = await read_reflog(git, repo_location, ref)
    rewrites = tuple(
        Rewrite(earlier.commit, entry.commit, is_amend=entry.reason.startswith("commit"))
        for entry, earlier in pairwise(reflog)
        if _REWRITTEN.match(entry.reason)
    )
    for count, first in enumerate(reflog):
        if started := BRANCH_START.match(first.reason):
            name, later = started[2], reflog[:count]
            break
    else:
        return BranchStart(
            has_own_commit=any(map(is_new_commit, reflog)),
            later_tips=frozenset(entry.commit for entry in reflog),
            rewrites=rewrites,
        )
    return BranchStart(
        name=None if _NOT_A_BRANCH.match(name) else "HEAD" if name == "@" else name,
        commit=first.commit,
        time=first.time,
        taken=await _last_taken(git, repo_location, name, reflog[: count + 1]),
        has_own_commit=any(map(is_new_commit, later)),
        later_tips=frozenset(entry.commit for entry in later),
        rewrites=rewrites,
    )


async def _last_taken(
    git: Git, repo_location: Location, name: str, reflog: Sequence[ReflogEntry]
) -> str:
    """Return `BranchStart.taken`. The reflog ends with the branch's start from `name`."""
    moves_to_start = (f"merge {name}: Fast-forward", f"reset: moving to {name}")
    returned_to = None
    for index, (entry, earlier) in enumerate(pairwise(reflog)):
        if returned_to not in (None, entry.commit):
            continue
        returned_to = None
        if rebased := _REBASED_ONTO.match(entry.reason):
            # A rebase onto a commit that the branch already had only rewrites its last few.
            if OUR_REBASE.match(entry.reason) or rebased[1] != await merge_base(
                git, repo_location, rebased[1], earlier.commit
            ):
                return rebased[1]
        elif entry.reason in moves_to_start and name != "HEAD":
            return entry.commit
        elif any(each.commit == entry.commit for each in reflog[index + 1 :]):
            # Going back to an earlier tip, as the undo of a sync does, gives back what was taken.
            returned_to = entry.commit
    return reflog[-1].commit


async def branch_that_made(
    git: Git, repo_location: Location, commit: str, by_time: int, branches: tuple[str, ...]
) -> str | None:
    """Return the first of `branches` to have reached `commit`, if any had by that Unix time.

    A branch that was merely created at the commit does not count, unless it is the local copy of a
    remote branch.
    """
    found = []
    for entry in await _read_reflogs(git, repo_location, branches):
        if entry.commit == commit and entry.time <= by_time:
            started = BRANCH_START.match(entry.reason)
            if not started or started[2].endswith(f"/{entry.branch}"):
                found.append((entry.time, not entry.reason.startswith("commit"), entry.branch))
    return min(found)[2] if found else None


async def renamed_branches(
    git: Git, repo_location: Location, branches: tuple[str, ...]
) -> dict[tuple[str, str], str]:
    """Map a former name, and a commit that the branch had under it, to the branch's name now."""
    found: dict[tuple[str, str], str] = {}
    earlier_names: dict[str, str] = {}
    copies = set()
    for entry in await _read_reflogs(git, repo_location, branches):
        if renamed := _RENAMED_FROM.match(entry.reason):
            earlier_names[entry.branch] = renamed[1]
        elif entry.reason.startswith("Branch: copied"):
            # The older entries of a copy are those of the original.
            copies.add(entry.branch)
        if entry.branch in earlier_names and entry.branch not in copies:
            found[earlier_names[entry.branch], entry.commit] = entry.branch
    return found


class _BranchEntry(NamedTuple):
    """One entry of a branch's reflog."""

    branch: str
    commit: str
    time: int
    reason: str


async def _read_reflogs(
    git: Git, repo_location: Location, branches: tuple[str, ...]
) -> list[_BranchEntry]:
    """Return the reflog entries of all the branches. Those of each branch are newest first."""
    if not branches:
        return []
    result = await git.read(
        repo_location, "log", "-z", "--no-show-signature", "--walk-reflogs", "--date=unix",
        "--format=%H %gD %gs", "--stdin", "--",
        stdin=os.fsencode("".join(f"{LOCAL}{branch}\n" for branch in branches)),
    )  # fmt: skip
    entries = []
    for record in split_nul(result.stdout):
        commit, selector, reason = record.split(" ", 2)
        branch, _, time = selector.removeprefix(LOCAL).removesuffix("}").rpartition("@{")
        entries.append(_BranchEntry(branch, commit, int(time), reason))
    return entries


async def is_tag(git: Git, repo_location: Location, name: str) -> bool:
    result = await git.read(
        repo_location, "show-ref", "-q", "--verify", f"refs/tags/{name}", ok=(0, 1)
    )
    return result.status == 0
