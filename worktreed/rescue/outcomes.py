"""What became of saved work that is uncommitted no longer."""

import contextlib
import os
import re
from collections.abc import Collection, Sequence

from worktreed.base.paths import read_text
from worktreed.base.tasks import read_in_thread
from worktreed.git.history import ReflogEntry, blobs_at, read_reflog
from worktreed.git.location import Location
from worktreed.git.runner import Git, records
from worktreed.git.stash import read_stash, stashed_on
from worktreed.git.status import Status
from worktreed.rescue.database import GitState, Version, VersionOutcome
from worktreed.rescue.moved_work import moved_to_other_worktrees
from worktreed.rescue.objects import Objects, Unsavable, is_on_disk, read_content, stamp_of

_MAX_MOVES = 200
_MAX_VISITED = 10
_MAX_COMPARED = 50
_ROOM_TO_GROW = 1 << 20
# A pick or a merge that went through by itself holds nobody's uncommitted work.
_OF_THE_WORKING_TREE = re.compile(r"commit\b|am:|[^:]*\(continue\):")
# Where a paused rebase or merge keeps the changes that it put aside.
_AUTOSTASHES = ("rebase-merge/autostash", "rebase-apply/autostash", "MERGE_AUTOSTASH")
_OBJECT_ID = re.compile(r"[0-9a-f]{40,64}")


async def fates_of(
    git: Git,
    location: Location,
    gone: Collection[Version],
    then: GitState,
    now: GitState,
    objects: Objects,
) -> dict[str, VersionOutcome]:
    """A commit of a file counts for any version of it: the last edit may have gone unseen."""
    if then.birth != now.birth:
        return {version.path: VersionOutcome.ORPHANED for version in gone}
    root = location.require_root()
    intact = await read_in_thread(lambda: {v.path for v in gone if _is_intact(root, v)})
    fates = dict.fromkeys(intact, VersionOutcome.COMMITTED)
    if not (missing := [version for version in gone if version.path not in intact]):
        return fates
    moves = await read_reflog(git, location, "HEAD", _MAX_MOVES) if now.head else ()
    stashed = await _changed_by(git, location, await _new_stashes(git, location, then, now))
    # A look between git's making a stash and its taking the edits out has counted that one as old.
    in_last_stash = [(stash, each.path) for stash in now.stash[:1] for each in missing]
    stashed |= set((await blobs_at(git, location, in_last_stash)).values())
    committed = await _changed_by(
        git, location, await _new_commits(git, location, moves, then, now)
    )
    # A look in the middle of a checkout takes the other commit's files for work.
    visited = list(dict.fromkeys(filter(None, (then.head, *(move.commit for move in moves)))))
    places = [(commit, each.path) for commit in visited[:_MAX_VISITED] for each in missing]
    in_git = await blobs_at(git, location, places)
    like = now.head or then.head or ""
    blobs = await read_in_thread(lambda: [objects.id_like(each.blob, like) for each in missing])
    for version, blob in zip(missing, blobs, strict=True):
        marks = {version.path, blob}
        there = {in_git.get((commit, version.path)) for commit in visited[:_MAX_VISITED]} - {None}
        if marks & committed or blob in there or (there and not version.size):
            fates[version.path] = VersionOutcome.COMMITTED
        else:
            fates[version.path] = VersionOutcome.STASHED if marks & stashed else VersionOutcome.LOST
    # After the stash was read: a pop writes the files before it drops the entry.
    lost = [version for version in missing if fates[version.path] is VersionOutcome.LOST]
    moved = await moved_to_other_worktrees(git, location, lost, then, objects)
    return fates | dict.fromkeys(moved, VersionOutcome.MOVED)


async def wiped_among(
    git: Git,
    location: Location,
    changed: Collection[Version],
    status: Status,
    then: GitState,
    objects: Objects,
) -> list[Version]:
    """Of files that are still dirty, those whose saved edits git has taken out.

    An edit is told from a wipe by the lines that are left, and by a sign that git wrote the file.
    """
    entries = {
        entry.path: entry
        for entry in status.entries
        if entry.is_tracked and not entry.is_conflicted and not entry.origin
    }
    changed = [version for version in changed if version.path in entries][:_MAX_COMPARED]
    if not (changed and then.head and status.head):
        return []
    moves = await read_reflog(git, location, "HEAD", _MAX_VISITED)
    recent = (move.reason for move in moves if move.time >= int(then.time))
    was_reset = any(reason.startswith(("reset:", "checkout:")) for reason in recent)
    wiped = []
    for version in (v for v in changed if was_reset or not entries[v.path].unstaged_change):
        base = await git.read(
            location, "cat-file", "blob", f"{then.head}:{version.path}", ok=(0, 128)
        )
        path = f"{location.root}/{version.path}"
        if await read_in_thread(_lost_its_edits, version, objects, base.stdout, path):
            wiped.append(version)
    return wiped


def _lost_its_edits(version: Version, objects: Objects, base: bytes, path: str) -> bool:
    with contextlib.suppress(Unsavable):
        if content := read_content(path, 2 * max(version.size, len(base)) + _ROOM_TO_GROW):
            before, now = (
                set(data.splitlines()) - set(base.splitlines())
                for data in (objects.read(version.blob) or b"", content.data)
            )
            return bool(before - now) and (now <= before or now.isdisjoint(before))
    return False


def _is_intact(root: str, version: Version) -> bool:
    path = f"{root}/{version.path}"
    with contextlib.suppress(OSError):
        is_untouched = stamp_of(os.lstat(path)) == version.stamp
        return is_untouched or is_on_disk(path, version.blob, version.size)
    return False


async def _new_commits(
    git: Git, location: Location, moves: Sequence[ReflogEntry], then: GitState, now: GitState
) -> list[str]:
    """Those made of the working tree since the last look, even if HEAD has left them again."""
    if now.head is None:
        return []
    recent = (move for move in moves if move.time >= int(then.time))
    made = (
        [move.commit for move in recent if _OF_THE_WORKING_TREE.match(move.reason)]
        if moves
        else [now.head]
    )
    if not made or then.head is None:
        return made
    # The reflog's clock is too coarse to leave out those from just before it.
    asked = "".join(f"{commit}\n" for commit in (*made, f"^{then.head}")).encode()
    newer = await git.read(location, "rev-list", "--ignore-missing", "--stdin", stdin=asked)
    return [commit for commit in newer.text.split() if commit in made or not moves][:_MAX_MOVES]


async def _new_stashes(git: Git, location: Location, then: GitState, now: GitState) -> list[str]:
    """With the commits that hold their untracked files."""
    stashes = [
        entry.commit
        for entry in await read_stash(git, location.shared)
        if entry.commit not in then.stash and stashed_on(entry) in (then.branch, now.branch, None)
    ]
    aside = ((read_text(f"{location.git_dir}/{name}") or "").strip() for name in _AUTOSTASHES)
    stashes += filter(_OBJECT_ID.fullmatch, aside)
    if not stashes:
        return []
    listed = await git.read(location, "rev-list", "--no-walk", "--parents", *stashes, "--")
    families = (line.split() for line in listed.text.splitlines())
    return [line for stash, base, _index, *rest in families for line in (f"{stash} {base}", *rest)]


async def _changed_by(git: Git, location: Location, commits: list[str]) -> set[str]:
    """The paths that they change, and the blobs that they put there."""
    if not commits:
        return set()
    answer = await git.read(
        location, "diff-tree", "--stdin", "-z", "-r", "-m", "--root", "--no-renames",
        "--no-commit-id", stdin="".join(f"{commit}\n" for commit in commits).encode(),
    )  # fmt: skip
    fields = records(answer.stdout)
    return {*fields[1::2], *(about.split()[3] for about in fields[::2])}
