"""Reads every worktree of a repository, and builds the rows that `list` shows.

A worktree that is missing or damaged still gets a row. The row has whatever could be read, and says
what the problem is.
"""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from worktreed.agents.caller import Caller, identify_caller
from worktreed.agents.claude_locks import has_lapsed_lock
from worktreed.agents.live_sessions import LiveSessions, read_live_sessions
from worktreed.agents.owners import current_owner
from worktreed.agents.presence import Agent, Presence, read_presence
from worktreed.agents.process_scan import ProcessScan
from worktreed.agents.recognition import agent_kinds
from worktreed.base.errors import Failure, describe
from worktreed.base.paths import is_within
from worktreed.base.tasks import map_concurrently, read_in_thread
from worktreed.git.config import Config
from worktreed.git.location import Location
from worktreed.git.status import Status
from worktreed.git.worktrees import Worktree
from worktreed.status.overlap import Overlap, Overlaps, overlaps_in
from worktreed.status.row import LastCommit, ListedWorktree
from worktreed.store.journal import UNFINISHED_MOVE_WARNING, has_unfinished_move
from worktreed.store.state import WorktreeRecord, records_of
from worktreed.tracking.repo import Repo
from worktreed.worktrees.bases import Bases, bases_of
from worktreed.worktrees.layout import creation_root, find_moved, visible_children
from worktreed.worktrees.port_offsets import offset_of
from worktreed.worktrees.staleness import Staleness, staleness_of


@dataclass(frozen=True, slots=True)
class RepoListing:
    """The rows of one repository, with what was found about the repository as a whole."""

    entries: list[ListedWorktree]
    # These folders lie where worktrees are created, but git has no record of them.
    leftovers: list[str]
    problems: list[str]
    conflicts: Sequence[Overlap] = ()
    # The entries were made from the next two fields, and are in the same order as `worktrees`.
    worktrees: Sequence[Worktree] = ()
    presence: Presence = field(default_factory=lambda: Presence({}))


@dataclass(frozen=True, slots=True)
class _WorktreeReading:
    """What was read about one worktree, before its row is built."""

    worktree: Worktree
    record: WorktreeRecord | None
    staleness: Staleness
    location: Location | None
    status: Status | None
    # This is true if the worktree's folder is gone, or does not lead back to its git directory.
    is_disconnected: bool
    problem: str | None


async def list_repository(repo: Repo, caller: Caller, *, merges: bool = True) -> RepoListing:
    """List the repository. If `merges` is false, no merge is tried, so no conflict is found."""
    worktrees, bases = await repo.worktrees(), await bases_of(repo)
    try:
        records = await records_of(repo)
        problems = [UNFINISHED_MOVE_WARNING] if await has_unfinished_move(repo) else []
    except Failure as failure:
        records, problems = {}, [f"{failure.message}; {failure.hint}"]
    readings = await map_concurrently(partial(_read_worktree, repo, bases, records), worktrees)
    sessions = await read_live_sessions(repo, worktrees)
    listing = await read_in_thread(
        _build_listing, repo, bases.config, caller, sessions, readings, problems
    )
    if not merges:
        return listing
    already_read = {
        r.worktree.git_dir: (r.location, r.staleness) if r.location and not r.problem else None
        for r in readings
    }
    try:
        overlaps = await overlaps_in(repo, already_read)
    except (Failure, OSError) as error:
        overlaps = Overlaps([], [describe(error)])
    return replace(
        listing,
        conflicts=[overlap for overlap in overlaps.overlaps if overlap.conflict],
        problems=[*problems, *(f"Some conflicts may be missing: {w}" for w in overlaps.warnings)],
    )


async def _read_worktree(
    repo: Repo, bases: Bases, records: dict[str, WorktreeRecord], worktree: Worktree
) -> _WorktreeReading:
    record = records.get(worktree.token or "")
    staleness, is_disconnected = Staleness(permanent=worktree.is_main), False
    location = status = problem = None
    try:
        if not worktree.bare:
            location = await repo.checkout_of(worktree)
            if location:
                status = await repo.status(location)
            else:
                is_disconnected = True
    except (Failure, OSError) as error:
        problem = describe(error)
    try:
        staleness = await staleness_of(repo, bases, worktree, record)
    except (Failure, OSError) as error:
        problem = problem or describe(error)
    return _WorktreeReading(worktree, record, staleness, location, status, is_disconnected, problem)


def _build_listing(
    repo: Repo,
    config: Config,
    caller: Caller,
    sessions: LiveSessions,
    readings: list[_WorktreeReading],
    problems: list[str],
) -> RepoListing:
    worktrees = [reading.worktree for reading in readings]
    scan = ProcessScan(agent_kinds(config), (worktree.path for worktree in worktrees))
    presence, identity = read_presence(scan, worktrees, sessions), identify_caller(scan, caller)
    root = creation_root(repo.git, config, worktrees[0])
    entries = [
        _build_entry(
            each,
            repo,
            worktrees[0],
            root,
            presence.of(each.worktree).everyone(identity),
            lock_lapsed=has_lapsed_lock(each.worktree, worktrees, scan, caller),
        )
        for each in readings
    ]
    known_paths = {entry.path for entry in entries} | {e.moved_to for e in entries if e.moved_to}
    # `root` is the folder in which worktrees are created. One such as `..` also holds unrelated
    # folders, which must not be reported as leftovers.
    root_is_shared = is_within(worktrees[0].path, root)
    # Leftovers are not reported either if our records cannot be read, or show an unfinished move.
    # We cannot then tell whether a folder is a leftover.
    leftovers = [
        path
        for path in ([] if root_is_shared or problems else visible_children(root))
        if path not in known_paths
        and os.path.isdir(path)
        and not any(is_within(k, path) for k in known_paths)
    ]
    return RepoListing(entries, leftovers, problems, worktrees=worktrees, presence=presence)


def _build_entry(
    reading: _WorktreeReading,
    repo: Repo,
    main: Worktree,
    root: str,
    agents: list[Agent],
    *,
    lock_lapsed: bool,
) -> ListedWorktree:
    worktree, staleness, status = reading.worktree, reading.staleness, reading.status
    now, last, owner = time.time(), staleness.last_commit, current_owner(reading.record)
    missing = reading.is_disconnected and not os.path.lexists(worktree.path)
    problem = reading.problem
    if reading.is_disconnected and not missing:
        problem = "its .git file is missing, or leads to another repository"
    return ListedWorktree(
        id=worktree.id,
        path=worktree.path,
        repo=main.path,
        branch=worktree.branch,
        head=worktree.head,
        is_main=worktree.is_main,
        bare=worktree.bare,
        status=staleness.stage(now),
        merged_into=staleness.merged_into,
        stale=staleness.is_flagged(now),
        age_seconds=staleness.age_s(now),
        last_commit=LastCommit(last.time, last.subject) if last else None,
        dirty_count=status.dirty_count if status else None,
        upstream=status.upstream if status else None,
        upstream_gone=bool(status and status.upstream_gone),
        ahead=status.ahead if status else None,
        behind=status.behind if status else None,
        port_offset=offset_of(worktree, reading.record),
        owner=str(owner) if owner else None,
        agents=agents,
        locked=worktree.lock_reason is not None,
        lock_reason=worktree.lock_reason or None,
        lock_lapsed=lock_lapsed,
        operation=worktree.operation,
        missing=missing,
        moved_to=find_moved(worktree, repo.here, root) if missing else None,
        problem=problem,
        base=None,
        conflicts_with=[],
        attention=[],
        landing=None,
        current=False,
        last_activity=staleness.active_at,
        ports=[],
    )
