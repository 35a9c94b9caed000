"""Reads what git and our records say about one worktree. Processes and the clock play no part.

A worktree that is missing or damaged still has facts: whatever could be read, and the problem.
"""

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace

from worktreed.base.errors import Failure, describe
from worktreed.base.paths import path_and_parents
from worktreed.base.tasks import Wakeup, read_in_thread
from worktreed.forge.branch_requests import BranchRequests
from worktreed.git.location import Location
from worktreed.git.runner import Git
from worktreed.git.status import Status
from worktreed.git.worktrees import Worktree
from worktreed.status.base_comparison import BaseComparison, compare_with_base
from worktreed.store.state import WorktreeRecord
from worktreed.tracking.dirty_files import DirtyFiles, dirty_files
from worktreed.tracking.repo import Repo
from worktreed.worktrees.bases import Bases
from worktreed.worktrees.staleness import Staleness, staleness_of


@dataclass(slots=True, eq=False)
class WorktreeFacts:
    """What was read about one worktree. A value that could not be read is None."""

    worktree: Worktree
    record: WorktreeRecord | None
    staleness: Staleness
    # This is the time of the logical clock (see tracking/memo.py) before anything was read.
    began: int
    # This is the ref that has the merge of a pull request at exactly the worktree's commit.
    request_merged_into: str | None = None
    location: Location | None = None
    status: Status | None = None
    dirty: DirtyFiles | None = None
    base: BaseComparison | None = None
    # This is when the uncommitted work last changed, in seconds since the epoch.
    edited_at: int | None = None
    # This is true if the worktree's folder is gone, or does not lead back to its git directory.
    is_disconnected: bool = False
    problem: str | None = None
    # This says why `base` is None, if the rest of the worktree could be read.
    base_problem: str | None = None

    @property
    def is_complete(self) -> bool:
        return not (self.is_disconnected or self.problem or self.base_problem)

    def uncommitted_paths(self) -> set[str]:
        entries = self.status.entries if self.status else ()
        return {
            *(entry.path for entry in entries),
            *(entry.origin for entry in entries if entry.origin),
            *(self.dirty.untracked if self.dirty else ()),
        }


@dataclass(frozen=True, slots=True)
class SharedFacts:
    """What the facts of every worktree are worked out from, besides its own files."""

    bases: Bases
    records: Mapping[str, WorktreeRecord]
    # These were worked out earlier from the same refs, records and configuration. The keys are git
    # directories.
    known: dict[str, WorktreeFacts]
    requests: BranchRequests


async def read_worktree_facts(
    repo: Repo, shared: SharedFacts, began: int, changed: Wakeup | None, worktree: Worktree
) -> WorktreeFacts:
    """Read the worktree, and have each later change to its files wake `changed`."""
    bases, records = shared.bases, shared.records
    record = records.get(worktree.token or "")
    facts = WorktreeFacts(worktree, record, Staleness(permanent=worktree.is_main), began)
    facts.request_merged_into = merged_into = shared.requests.merged_ref_of(worktree)
    try:
        if not worktree.bare:
            await _read_checkout(repo, facts, changed)
    except (Failure, OSError) as error:
        facts.problem = describe(error)
    known = shared.known.get(worktree.git_dir)
    # Any change to a file gives a new status object.
    if known and known.status is facts.status and known.request_merged_into == merged_into:
        return replace(known, began=began)
    try:
        facts.staleness = await staleness_of(repo, bases, worktree, record, merged_into)
    except (Failure, OSError) as error:
        facts.problem = facts.problem or describe(error)
    if facts.location and facts.status and not facts.problem:
        location, status = facts.location, facts.status
        try:
            facts.dirty = await dirty_files(repo, location, status)
            facts.edited_at = await _last_edit(repo, location, status, facts.dirty)
            facts.base = await compare_with_base(
                repo, bases, records, worktree, location, status, facts.staleness
            )
            shared.known[worktree.git_dir] = facts
        except (Failure, OSError) as error:
            facts.base_problem = describe(error)
    return facts


async def _read_checkout(repo: Repo, facts: WorktreeFacts, changed: Wakeup | None) -> None:
    facts.location = await repo.checkout_of(facts.worktree)
    if facts.location is None:
        facts.is_disconnected = True
        return
    if changed:
        repo.listen(facts.location, changed)
    facts.status = await repo.status(facts.location)


async def _last_edit(
    repo: Repo, location: Location, status: Status, dirty: DirtyFiles
) -> int | None:
    times = [modified_ns for _size, modified_ns, _changed_ns in dirty.stamps.values()]
    if any(entry.is_tracked_file and entry.path not in dirty.stamps for entry in status.entries):
        times.append(await repo.cached_until_files_change(location, status, _last_deletion_ns))
    # A time in the future comes from a wrong clock or an unpacked archive, and says nothing.
    latest_possible = time.time_ns() + 10**9
    return max((each for each in times if each <= latest_possible), default=0) // 10**9 or None


async def _last_deletion_ns(_git: Git, location: Location, status: Status) -> int:
    """A deleted file has no time of its own, so the nearest folder that is left stands for it."""
    root = location.require_root()

    def folder_time(path: str) -> int:
        folders = (f"{root}/{each}" for each in path_and_parents(path.rpartition("/")[0]))
        return os.stat(next(filter(os.path.isdir, folders), root)).st_mtime_ns

    def read() -> int:
        paths = (entry.path for entry in status.entries if entry.is_tracked_file)
        return max((folder_time(p) for p in paths if not os.path.lexists(f"{root}/{p}")), default=0)

    return await read_in_thread(read)
