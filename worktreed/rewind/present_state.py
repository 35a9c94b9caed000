"""Reads how a checkout's files differ from its HEAD at this moment. Nothing is written."""

import errno
import functools
import math
import os
import stat
import time
from collections.abc import Container, Mapping
from dataclasses import dataclass

from worktreed.base.paths import path_and_parents
from worktreed.base.tasks import read_in_thread
from worktreed.git.location import Location
from worktreed.git.runner import split_nul
from worktreed.git.status import Status, read_status
from worktreed.rescue.assume_unchanged_edits import hidden_edits, unchecked_files
from worktreed.rescue.database import VersionOutcome, open_snapshot_store, snapshot_store_dir
from worktreed.rescue.limits import limits_from
from worktreed.rescue.objects import Unsavable, read_content
from worktreed.rescue.protection_report import NESTED_REPOSITORY
from worktreed.rewind.marks import CheckoutState
from worktreed.tracking.dirty_files import Stamp, dirty_files, is_editor_temp_file, stamp_text
from worktreed.tracking.repo import Repo

# Minutes pass between two prompts, so what is kept here for the next one must outlast the caches
# that the daemon empties at rest.
_MAX_KEPT_CHECKOUTS, _MAX_KNOWN_FILES = 64, 500
_NOT_REACHED = "there was no time to read it"
_LIST_IGNORED = ("--ignored=matching", "-uall", "--ignore-submodules=all", "--no-renames")


async def read_present_state(repo: Repo, seconds: float = math.inf) -> CheckoutState:
    """Describe the checkout `repo.here`. Files that are unread after `seconds` count as unsaved."""
    location, deadline = repo.here, time.monotonic() + seconds
    root, status = location.require_root(), await repo.status(location)
    dirty = await dirty_files(repo, location, status)
    stamps = {path: stamp for path, stamp in dirty.stamps.items() if not path.endswith("/")}
    stamps |= await hidden_edits(repo, location)
    state = CheckoutState(head=status.head, branch=status.branch)
    gone = _gone_from_disk(status, set(dirty.untracked))
    tracked = {entry.path for entry in status.entries if entry.is_tracked_file}
    listing = await _list_unsaved_kinds(repo, stamps.keys() | tracked)
    state.ignored, state.editor_files = list(listing.ignored), list(listing.editor_files)
    state.unsaved = {f"{e.path}/": NESTED_REPOSITORY for e in status.entries if e.is_submodule}
    if nested := [path for path in dirty.untracked if path.endswith("/")]:
        worktrees = {f"{worktree.path}/" for worktree in await repo.worktrees()}
        state.ignored += [path for path in nested if f"{root}/{path}" in worktrees]
        state.unsaved |= {p: NESTED_REPOSITORY for p in nested if f"{root}/{p}" not in worktrees}
    # git does not report the deletion of a file that it has been told not to check.
    unchecked = await unchecked_files(repo, location)
    max_bytes = limits_from(await repo.config()).file_bytes

    def read() -> None:
        missing = [path for path in unchecked if not os.path.lexists(f"{root}/{path}")]
        state.deleted = sorted({*gone, *missing, *(tracked - stamps.keys())})
        on_disk = {path: stamp for path, stamp in stamps.items() if path not in gone}
        _add_files(state, root, on_disk, max_bytes, deadline)

    await read_in_thread(read)
    state.deleted += await _tracked_behind_looping_links(repo, state)
    return state


async def _tracked_behind_looping_links(repo: Repo, state: CheckoutState) -> list[str]:
    """git does not report a file as deleted if its folder is now a link that leads to itself."""

    def is_loop(path: str) -> bool:
        try:
            os.stat(f"{repo.here.root}/{path}")
        except OSError as error:
            return error.errno == errno.ELOOP
        return False

    links = [path for path, (_, mode) in state.files.items() if stat.S_ISLNK(mode)]
    if not (links and (loops := await read_in_thread(lambda: set(filter(is_loop, links))))):
        return []
    tracked = split_nul((await repo.git.read(repo.here, "ls-files", "-z")).stdout)
    return [p for p in tracked if not loops.isdisjoint(path_and_parents(os.path.dirname(p)))]


def _gone_from_disk(status: Status, untracked: Container[str]) -> set[str]:
    """Return the paths that git has found to be deleted.

    The disk alone would not tell: such a path can still lead to a file, through a link that has
    replaced its folder, or as another spelling where letter case is ignored.
    """
    gone = set()
    for entry in status.entries:
        if entry.is_tracked_file and not entry.is_conflicted:
            if "D" in (entry.staged_change, entry.unstaged_change):
                gone.add(entry.path)
            if entry.origin and "R" in (entry.staged_change, entry.unstaged_change):
                gone.add(entry.origin)
    # The old name of a renamed file can be in use again.
    in_use = {e.path for e in status.entries if "D" not in (e.staged_change, e.unstaged_change)}
    return {path for path in gone if path not in untracked and path not in in_use}


def _add_files(
    state: CheckoutState, root: str, stamps: Mapping[str, Stamp], max_bytes: int, deadline: float
) -> None:
    """Add each file's blob id and mode to the state. This does blocking I/O."""
    texts = {path: stamp_text(each) for path, each in stamps.items()}
    known = _known_in(root)
    identities = dict(known)
    if any(each not in identities for each in texts.items()):
        with open_snapshot_store(snapshot_store_dir()) as store:
            saved = store.with_outcome(store.worktree_id(root), VersionOutcome.CURRENT)
        identities |= {(v.path, v.stamp): (v.blob, v.mode) for v in saved.values()}
    for path, stamp in texts.items():
        if identity := identities.get((path, stamp)):
            state.files[path] = identity
        elif time.monotonic() > deadline:
            state.unsaved[path] = _NOT_REACHED
        else:
            try:
                if content := read_content(f"{root}/{path}", max_bytes):
                    state.files[path] = identities[path, content.stamp] = content.blob, content.mode
                else:
                    state.deleted.append(path)
            except Unsavable as unsavable:
                state.unsaved[path] = unsavable.reason
    known.clear()
    if len(texts) <= _MAX_KNOWN_FILES:
        known |= {each: identities[each] for each in texts.items() if each in identities}


@functools.lru_cache(_MAX_KEPT_CHECKOUTS)
def _known_in(_root: str) -> dict[tuple[str, str], tuple[str, int]]:
    """Return the blob id and mode that the checkout's files last had, by path and stamp."""
    return {}


@dataclass(frozen=True, slots=True)
class _Listing:
    """The paths that no snapshot saves. Finding them takes a walk of the whole checkout."""

    ignored: tuple[str, ...] = ()
    editor_files: tuple[str, ...] = ()


@dataclass(slots=True)
class _LastListing:
    # This is the cache's change counter just before the walk. Zero means that there is no list.
    change_counter: int = 0
    listing: _Listing = _Listing()


@functools.lru_cache(_MAX_KEPT_CHECKOUTS)
def _last_listing(_location: Location, _git_fingerprint: object) -> _LastListing:
    return _LastListing()


async def _list_unsaved_kinds(repo: Repo, changed: Container[str]) -> _Listing:
    """Walk the checkout again, unless nothing that was touched since can be in the listing."""
    location, last = repo.here, _last_listing(repo.here, repo.git.fingerprint)
    await repo.collect_changes([location])
    change_counter, touched = repo.touched_since(location, last.change_counter)
    listing = last.listing
    others = tuple(path.rstrip("/") for path in touched or () if path not in changed)
    if not last.change_counter or touched is None or await _is_outdated(location, listing, others):
        entries = (await read_status(repo.git, location, *_LIST_IGNORED)).entries
        untracked = (each.path for each in entries if each.is_untracked)
        listing = _Listing(
            tuple(each.path for each in entries if each.is_ignored),
            tuple(filter(is_editor_temp_file, untracked)),
        )
    last.change_counter, last.listing = change_counter, listing
    return listing


async def _is_outdated(location: Location, listing: _Listing, touched: tuple[str, ...]) -> bool:
    """Return whether the touched paths may have added to the listing, or taken from it."""

    def check() -> bool:
        return any(os.path.lexists(f"{location.root}/{path}") for path in touched) or any(
            path.startswith(touched) for path in (*listing.ignored, *listing.editor_files)
        )

    return bool(touched) and await read_in_thread(check)
