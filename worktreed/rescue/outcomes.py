"""This module works out what became of saved work that is no longer in a worktree's changes.

The outcome of a saved version is that it was committed, stashed, moved to another worktree or lost.
Only lost work is reported to the user. The evidence is HEAD's reflog, the stash, and the worktree's
git state at the previous scan (`old_state`) and at this one (`new_state`).
"""

import contextlib
import os
import re
from collections.abc import Collection, Sequence

from worktreed.base.paths import read_text
from worktreed.base.tasks import read_in_thread
from worktreed.git.history import ReflogEntry, blobs_at, read_reflog
from worktreed.git.location import Location
from worktreed.git.runner import Git, join_lines, split_nul
from worktreed.git.stash import read_stash, stashed_on
from worktreed.git.status import Status, StatusEntry
from worktreed.rescue.database import GitState, Version, VersionOutcome
from worktreed.rescue.moved_work import moved_to_other_worktrees
from worktreed.rescue.objects import (
    LooseObjects,
    Unsavable,
    blob_id,
    is_on_disk,
    read_to_compare,
    stamp_of,
)

_MAX_REFLOG_ENTRIES = 200
_MAX_VISITED_COMMITS = 10
# Looking up more paths in commits than this could outlast git's deadline, and no scan would ever
# finish. So the more files have gone, the fewer commits are searched.
_MAX_LOOKUPS = 50_000
_MAX_COMPARED_FILES = 50
# This matches the reflog messages of commits that can hold uncommitted work. A cherry-pick or a
# merge that completed without stopping holds none.
_COMMIT_FROM_WORKING_TREE = re.compile(r"commit\b|am:|[^:]*\(continue\):")
# A paused rebase or merge keeps the id of its autostash in one of these files.
_AUTOSTASH_FILES = ("rebase-merge/autostash", "rebase-apply/autostash", "MERGE_AUTOSTASH")
_OBJECT_ID = re.compile(r"[0-9a-f]{40,64}")


async def outcomes_of(
    git: Git,
    location: Location,
    gone: Collection[Version],
    old_state: GitState,
    new_state: GitState,
    objects: LooseObjects,
) -> dict[str, VersionOutcome]:
    """Return the outcome of each version in `gone`, by path.

    A commit of a file counts for whichever version of it was saved, because the last edit before
    the commit may have come after the last scan.
    """
    if old_state.added_at != new_state.added_at:
        return {version.path: VersionOutcome.ORPHANED for version in gone}
    root = location.require_root()
    intact = await read_in_thread(lambda: {v.path for v in gone if _is_intact(root, v)})
    outcomes = dict.fromkeys(intact, VersionOutcome.COMMITTED)
    if not (missing := [version for version in gone if version.path not in intact]):
        return outcomes
    reflog = await read_reflog(git, location, "HEAD", _MAX_REFLOG_ENTRIES) if new_state.head else ()
    stashed = await _changed_by(
        git, location, await _new_stashes(git, location, old_state, new_state)
    )
    # The previous scan may have run after git made a stash but before git removed the edits from
    # the files. That scan recorded the stash as already seen, so always check the newest stash.
    in_last_stash = [(stash, each.path) for stash in new_state.stash[:1] for each in missing]
    stashed |= set((await blobs_at(git, location, in_last_stash)).values())
    committed = await _changed_by(
        git, location, await _new_commits(git, location, reflog, old_state, new_state)
    )
    # A scan in the middle of `git checkout` mistakes the other commit's files for uncommitted work,
    # so compare with the commits that HEAD has recently been at.
    visited = list(
        dict.fromkeys(filter(None, (old_state.head, *(entry.commit for entry in reflog))))
    )
    visited = visited[: min(_MAX_VISITED_COMMITS, max(1, _MAX_LOOKUPS // len(missing)))]
    commit_paths = [(commit, each.path) for commit in visited for each in missing]
    in_git = await blobs_at(git, location, commit_paths)
    sample_id = new_state.head or old_state.head or ""
    blobs = await read_in_thread(
        lambda: [objects.id_in_repository(each.blob, sample_id) for each in missing]
    )
    for version, blob in zip(missing, blobs, strict=True):
        path_and_blob = {version.path, blob}
        committed_blobs = {in_git.get((commit, version.path)) for commit in visited} - {None}
        if (
            path_and_blob & committed
            or blob in committed_blobs
            or (committed_blobs and not version.size)
        ):
            outcomes[version.path] = VersionOutcome.COMMITTED
        else:
            outcomes[version.path] = (
                VersionOutcome.STASHED if path_and_blob & stashed else VersionOutcome.LOST
            )
    # Search the other worktrees only after reading the stash. `git stash pop` writes the files
    # before it drops the entry, so in this order the work is found in one place or the other.
    lost = [version for version in missing if outcomes[version.path] is VersionOutcome.LOST]
    moved = await moved_to_other_worktrees(git, location, lost, old_state, objects)
    return outcomes | dict.fromkeys(moved, VersionOutcome.MOVED)


async def wiped_among(
    git: Git,
    location: Location,
    changed: Collection[Version],
    status: Status,
    old_state: GitState,
    objects: LooseObjects,
) -> list[Version]:
    """Return the versions whose saved edits git has removed, although their files are still dirty.

    Such a wipe is told apart from an ordinary edit by two things: which of the edited lines are
    left, and a sign that git wrote the file. The sign is a recent reset or checkout, or a file that
    equals its staged version.
    """
    entries = {
        entry.path: entry
        for entry in status.entries
        if entry.is_tracked and not entry.is_conflicted and not entry.origin
    }
    changed = [version for version in changed if version.path in entries][:_MAX_COMPARED_FILES]
    if not (changed and old_state.head and status.head):
        return []
    reflog = await read_reflog(git, location, "HEAD", _MAX_VISITED_COMMITS)
    recent = (entry.reason for entry in reflog if entry.time >= int(old_state.time))
    was_reset = any(reason.startswith(("reset:", "checkout:")) for reason in recent)
    if not was_reset:
        root = location.require_root()
        changed = await read_in_thread(
            lambda: [v for v in changed if _equals_staged(root, entries[v.path], v.size)]
        )
    wiped = []
    for version in changed:
        base = await git.read(
            location, "cat-file", "blob", f"{old_state.head}:{version.path}", ok=(0, 128)
        )
        path = f"{location.root}/{version.path}"
        if await read_in_thread(_lost_its_edits, version, objects, base.stdout, path):
            wiped.append(version)
    return wiped


def _equals_staged(root: str, entry: StatusEntry, saved_size: int) -> bool:
    """Return whether the file has its staged content.

    git may have written the file since the status was read, so its bytes are compared too.
    """
    if not entry.unstaged_change:
        return True
    _, staged = entry.staged_mode_and_blob
    with contextlib.suppress(Unsavable):
        content = read_to_compare(f"{root}/{entry.path}", saved_size)
        return content is not None and blob_id(content.data, staged) == staged
    return False


def _lost_its_edits(version: Version, objects: LooseObjects, base: bytes, path: str) -> bool:
    """Return whether lines that the version added to `base` are gone from the file.

    If the file keeps some of those lines and also has new ones, the change counts as an edit.
    """
    with contextlib.suppress(Unsavable):
        if content := read_to_compare(path, max(version.size, len(base))):
            added_before, added_now = (
                set(data.splitlines()) - set(base.splitlines())
                for data in (objects.read(version.blob) or b"", content.data)
            )
            return bool(added_before - added_now) and (
                added_now <= added_before or added_now.isdisjoint(added_before)
            )
    return False


def _is_intact(root: str, version: Version) -> bool:
    """Return whether the file on disk still has the version's content."""
    path = f"{root}/{version.path}"
    with contextlib.suppress(OSError):
        is_untouched = stamp_of(os.lstat(path)) == version.stamp
        return is_untouched or is_on_disk(path, version.blob, version.size)
    return False


async def _new_commits(
    git: Git,
    location: Location,
    reflog: Sequence[ReflogEntry],
    old_state: GitState,
    new_state: GitState,
) -> list[str]:
    """Return the commits made from the working tree since the last scan, even if HEAD left them."""
    if new_state.head is None:
        return []
    recent = (entry for entry in reflog if entry.time >= int(old_state.time))
    made = (
        [entry.commit for entry in recent if _COMMIT_FROM_WORKING_TREE.match(entry.reason)]
        if reflog
        else [new_state.head]
    )
    if not made or old_state.head is None:
        return made
    # The reflog's times are whole seconds, which is too coarse to exclude the commits from just
    # before the last scan. Exclude the ancestors of the old HEAD instead.
    revisions = join_lines([*made, f"^{old_state.head}"])
    newer = await git.read(location, "rev-list", "--ignore-missing", "--stdin", stdin=revisions)
    return [commit for commit in newer.text.split() if commit in made or not reflog][
        :_MAX_REFLOG_ENTRIES
    ]


async def _new_stashes(
    git: Git, location: Location, old_state: GitState, new_state: GitState
) -> list[str]:
    """Return the stashes made since the last scan, as input lines for `git diff-tree --stdin`.

    The commits that hold their untracked files are included.
    """
    stashes = [
        entry.commit
        for entry in await read_stash(git, location.repo_location)
        if entry.commit not in old_state.stash
        and stashed_on(entry) in (old_state.branch, new_state.branch, None)
    ]
    autostashes = (
        (read_text(f"{location.git_dir}/{name}") or "").strip() for name in _AUTOSTASH_FILES
    )
    stashes += filter(_OBJECT_ID.fullmatch, autostashes)
    if not stashes:
        return []
    listed = await git.read(location, "rev-list", "--no-walk", "--parents", *stashes, "--")
    with_parents = (line.split() for line in listed.text.splitlines())
    return [
        line for stash, base, _index, *rest in with_parents for line in (f"{stash} {base}", *rest)
    ]


async def _changed_by(git: Git, location: Location, commits: list[str]) -> set[str]:
    """Return, in one set, the paths that the commits change and the ids of the new blobs."""
    if not commits:
        return set()
    answer = await git.read(
        location, "diff-tree", "--stdin", "-z", "-r", "-m", "--root", "--no-renames",
        "--no-commit-id", stdin=join_lines(commits),
    )  # fmt: skip
    fields = split_nul(answer.stdout)
    return {*fields[1::2], *(header.split()[3] for header in fields[::2])}
