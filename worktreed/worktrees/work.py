"""This module lists a worktree's *work*: all that it changes since a commit, committed or not.

The work is what `git add --all` and a commit would give, without nested repositories and editors'
temporary files. That commit is called the *fork*. Nothing here reads a file that is unchanged.
"""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar, TypeVarTuple

from worktreed.git.location import Location
from worktreed.git.runner import Git, join_nul, split_nul
from worktreed.git.scratch_objects import (
    FILE_MODE,
    FOLDER_MODE,
    Changes,
    TreeEntry,
    empty_object_id,
    folders_above,
    hash_name_of,
    list_folders,
)
from worktreed.git.status import Status
from worktreed.tracking import cache_topics
from worktreed.tracking.dirty_files import DirtyFiles, Stamp, dirty_files
from worktreed.tracking.memo import Memo, Memos
from worktreed.tracking.repo import Repo

Value = TypeVar("Value")
Args = TypeVarTuple("Args")

# A file above this size is read only when it has changed itself, and copied only if it must be.
LARGE_BYTES = 1 << 20


@dataclass(frozen=True, slots=True, eq=False)
class Work:
    """What one checkout or commit changes since `fork`. Paths are relative to the root.

    A path may be listed although its uncommitted edit has restored what the fork had.
    """

    fork: str
    head: str
    # For a path in `on_disk`, these two give what the index holds, and not the file's content.
    changes: Changes
    uncommitted: Changes
    # These uncommitted files have to be read from the working tree. A submodule has no stamp.
    on_disk: Mapping[str, Stamp | None]
    added: frozenset[str]
    deleted: frozenset[str]
    # These folders hold a changed path, at any depth.
    folders: frozenset[str]
    # These folders keep none of HEAD's files, so a merge may take them for renamed.
    emptied: frozenset[str]
    # These files in `on_disk` are large, and too large to be a renamed copy of a deleted file.
    large: frozenset[str]
    # This caches the digests of the files in `on_disk`, for collisions.py.
    digests: dict[str, bytes] = field(default_factory=dict)


async def cached_for_checkout(
    repo: Repo,
    location: Location,
    read: Callable[..., Awaitable[Value]],
    key: object,
    *args: object,
) -> Value:
    """Return `read(*args)`, or its last result for this checkout if `key` is still the same.

    A change to the configuration discards the result too.
    """
    memos = await repo.cached_by_topics(cache_topics.HISTORY, _new_memos, location)
    memo: Memo[Value] = memos.get_or_replace(read, key)
    return memo.value if memo.began else await memo.get(lambda: 0, partial(read, *args))


async def _new_memos(_git: Git, _location: Location) -> Memos:
    return Memos()


async def committed_work(repo: Repo, fork: str, head: str) -> Work:
    return await repo.cached_by_topics(
        cache_topics.HISTORY, _read_committed, repo.here.repo_location, fork, head
    )


async def _read_committed(git: Git, repo_location: Location, fork: str, head: str) -> Work:
    fields = []
    if fork != head:
        diff = await git.read(
            repo_location, "diff-tree", "-r", "-t", "-z", "--no-renames",
            "--ignore-submodules=none", fork, head, "--",
        )  # fmt: skip
        fields = split_nul(diff.stdout)
    changes: dict[str, TreeEntry | None] = {}
    added, emptied = set(), set()
    for record, path in zip(fields[::2], fields[1::2], strict=True):
        old_mode, mode, _, object_id, letter = record[1:].split(" ")
        if FOLDER_MODE not in (int(old_mode, 8), int(mode, 8)):
            changes[path] = None if letter == "D" else TreeEntry(int(mode, 8), object_id)
            if letter == "A":
                added.add(path)
        elif letter == "D":
            emptied.add(path)
    deleted = frozenset(path for path, entry in changes.items() if entry is None)
    folders = frozenset(folders_above(changes))
    return Work(
        fork, head, changes, {}, {}, frozenset(added), deleted, folders, frozenset(emptied),
        frozenset(),
    )  # fmt: skip


async def work_of(repo: Repo, location: Location, status: Status, fork: str) -> Work:
    """Return the checkout's work. While nothing changes, it is the same object each time.

    Before the first commit, `fork` is the empty tree.
    """
    known = await repo.cached_until_files_change(location, status, _new_works_by_fork)
    if fork not in known:
        known.setdefault(fork, await _read_work(repo, location, status, fork))
    return known[fork]


async def _new_works_by_fork(_git: Git, _location: Location, _status: Status) -> dict[str, Work]:
    return {}


async def _read_work(repo: Repo, location: Location, status: Status, fork: str) -> Work:
    committed = await committed_work(repo, fork, head := status.head or fork)
    dirty = await dirty_files(repo, location, status)
    if not status.entries and not dirty.untracked:
        return committed
    uncommitted, on_disk, in_head = _read_uncommitted(status, dirty, hash_name_of(head))
    changes = {**committed.changes, **uncommitted}

    def is_in_fork(path: str) -> bool:
        return path not in committed.added if path in committed.changes else path in in_head

    # A status does not say whether HEAD has a path that is in conflict, so both are allowed for.
    unsure = {entry.path for entry in status.entries if entry.is_conflicted}
    added = {p for p, entry in changes.items() if entry and (p in unsure or not is_in_fork(p))}
    deleted = {p for p, entry in changes.items() if not entry and (p in unsure or is_in_fork(p))}

    emptied = committed.emptied
    gone = frozenset(path for path, entry in uncommitted.items() if entry is None)
    if any("/" in path for path in gone):
        emptied |= await cached_for_checkout(
            repo, location, _emptied_folders, (head, gone), repo.git, location, head, gone
        )
    sizes = {path: stamp[0] for path, stamp in on_disk.items() if stamp and stamp[0] > LARGE_BYTES}
    if deleted and not added.isdisjoint(sizes):
        largest = await cached_for_checkout(
            repo, location, _largest_size, (fork, deleted), repo.git, location, fork, deleted
        )
        # git pairs two files only if half of the larger one is the same. The margin allows for line
        # endings that are converted.
        sizes = {p: size for p, size in sizes.items() if p not in added or size > 4 * largest}
    folders = frozenset(folders_above(changes))
    return Work(
        fork, head, changes, uncommitted, on_disk, frozenset(added), frozenset(deleted), folders,
        emptied, frozenset(sizes.keys() - folders),
    )  # fmt: skip


def _read_uncommitted(
    status: Status, dirty: DirtyFiles, hash_name: str
) -> tuple[dict[str, TreeEntry | None], dict[str, Stamp | None], set[str]]:
    """Return the uncommitted changes, those that are only on disk, and those that HEAD has."""
    new_file = TreeEntry(FILE_MODE, empty_object_id("blob", hash_name))
    changes: dict[str, TreeEntry | None] = {}
    on_disk: dict[str, Stamp | None] = {}
    in_head, moved_away = set(), []
    for entry in status.entries:
        if not entry.is_tracked:
            continue
        path, staged, unstaged = entry.path, entry.staged_change, entry.unstaged_change
        if entry.origin and "R" in (staged, unstaged):
            in_head.add(entry.origin)
            changes.setdefault(entry.origin, None)
            moved_away += [entry.origin] * (unstaged == "R")
        elif entry.committed_blob and not entry.origin:
            in_head.add(path)
        if entry.is_conflicted:
            is_folder = any(each.startswith(f"{path}/") for each in dirty.untracked)
            exists = (path in dirty.stamps and not is_folder) or entry.is_submodule
            changes[path] = new_file if exists else None
        elif "D" in (staged, unstaged) and unstaged not in ("A", "R"):
            changes[path] = None
        else:
            mode, blob = entry.staged_mode_and_blob
            changes[path] = TreeEntry(mode, blob) if mode else new_file
        if changes[path] and unstaged:
            on_disk[path] = dirty.stamps.get(path)
    for path in moved_away:
        changes[path] = None
        on_disk.pop(path, None)
    for path in dirty.untracked:
        if path[-1] != "/" and path in dirty.stamps:
            changes[path], on_disk[path] = new_file, dirty.stamps[path]
    return changes, on_disk, in_head


async def _emptied_folders(
    git: Git, location: Location, head: str, gone: frozenset[str]
) -> frozenset[str]:
    """Return the folders of `head` in which every file is among those that are `gone`."""
    folders = folders_above(gone)
    listed = await list_folders(git, location.repo_location, head, folders)
    kept = (
        path
        for path, entry in listed.items()
        if path not in (folders if entry.mode == FOLDER_MODE else gone)
    )
    return frozenset(folders - folders_above(kept))


async def _largest_size(git: Git, location: Location, commit: str, paths: set[str]) -> int:
    result = await git.read(
        location.repo_location, "cat-file", "-z", "--batch-check=%(objectsize)",
        stdin=join_nul(f"{commit}:{path}" for path in paths),
    )  # fmt: skip
    return max((int(line) for line in result.stdout.split(b"\n") if line.isdigit()), default=0)
