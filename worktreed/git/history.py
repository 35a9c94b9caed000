"""Reads commits and reflogs, and answers questions about ancestry."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass

from worktreed.git.location import Location
from worktreed.git.runner import Git, join_nul

_PLAIN_LOG = ("log", "-z", "--no-show-signature", "--no-notes", "--no-color", "--encoding=UTF-8")
# This matches the reflog messages for a commit that was created, as opposed to an existing commit
# that the ref moved to.
_COMMIT_CREATED = re.compile(
    r"(commit|cherry-pick|revert|am)( \(\w+\))?: (?!fast-forward$)"
    r"|(rebase|pull)[^:]*\((pick|reword|edit|squash|fixup|continue|merge)\): (?!fast-forward$)"
    r"|(merge|pull)[^:]*: Merge made by"
)


@dataclass(frozen=True, slots=True)
class Commit:
    """A commit's committer time, in Unix seconds, and its subject."""

    time: int
    subject: str


@dataclass(frozen=True, slots=True)
class ReflogEntry:
    """One reflog entry: the ref moved to `commit` at `time`, and `reason` is git's message."""

    commit: str
    time: int
    reason: str


def is_new_commit(entry: ReflogEntry) -> bool:
    """Return whether the entry records a newly created commit."""
    return bool(_COMMIT_CREATED.match(entry.reason))


async def read_commit(git: Git, repo_location: Location, commit: str) -> Commit:
    result = await git.read(repo_location, *_PLAIN_LOG, "-1", "--format=%ct %s", commit, "--")
    time, _, subject = result.stdout.decode(errors="replace").removesuffix("\0").partition(" ")
    return Commit(int(time or 0), subject)


async def read_reflog(
    git: Git, location: Location, ref: str, max_entries: int = -1
) -> tuple[ReflogEntry, ...]:
    """Return a ref's reflog, newest entry first. `ref` is HEAD or a full name, and must exist."""
    result = await git.read(
        location, *_PLAIN_LOG, "--walk-reflogs", "--date=unix", "--format=%H %gd %gs",
        f"--max-count={max_entries}", ref, "--",
    )  # fmt: skip
    entries = []
    for record in result.stdout.decode(errors="surrogateescape").split("\0")[:-1]:
        commit, selector, reason = record.split(" ", 2)
        entries.append(ReflogEntry(commit, int(selector.rpartition("{")[2][:-1]), reason))
    return tuple(entries)


async def merge_base(git: Git, repo_location: Location, one: str, other: str) -> str | None:
    """Return None for unrelated histories. Two parts of a shallow clone can also seem unrelated."""
    return (await git.read(repo_location, "merge-base", one, other, ok=(0, 1))).text or None


async def is_on_mainline(git: Git, repo_location: Location, commit: str, base: str) -> bool:
    """Return whether `commit` is in the first-parent history of `base`, and not merely merged."""
    result = await git.read(
        repo_location, "rev-list", "--first-parent", "--parents", base, f"^{commit}", "--"
    )
    return commit == base or result.text.rpartition("\n")[2].split()[1:2] == [commit]


async def blobs_at(
    git: Git, location: Location, pairs: Iterable[tuple[str, str]]
) -> dict[tuple[str, str], str]:
    """Return the object id for each (commit, path) pair that exists, without loading the index."""
    if not (pairs := list(pairs)):
        return {}
    stdin = join_nul(f"{commit}:{path}" for commit, path in pairs)
    result = await git.read(location, "cat-file", "-z", "--batch-check=%(objectname)", stdin=stdin)
    found, output, offset = {}, os.fsdecode(result.stdout), 0
    for commit, path in pairs:
        # git echoes the name of a missing object, and that name can contain line breaks.
        if output.startswith(missing := f"{commit}:{path} missing\n", offset):
            offset += len(missing)
        else:
            found[commit, path] = output[offset : (end := output.index("\n", offset))]
            offset = end + 1
    return found
