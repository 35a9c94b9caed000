"""Every worktree of a repository, described as far as its state allows."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from worktreed.agents.caller import Caller, identify_caller
from worktreed.agents.owners import current_owner
from worktreed.agents.presence import Agent, Presence, read_presence
from worktreed.agents.process_scan import ProcessScan
from worktreed.agents.recognition import agent_kinds
from worktreed.base.errors import Failure, describe
from worktreed.base.paths import is_within
from worktreed.base.tasks import map_concurrently, read_in_thread
from worktreed.base.wire import Model
from worktreed.git.config import Config
from worktreed.git.location import Location
from worktreed.git.status import Status
from worktreed.git.worktrees import Worktree
from worktreed.status.overlap import Overlap, Overlaps, overlaps_in
from worktreed.store.journal import UNFINISHED, has_unfinished_move
from worktreed.store.state import WorktreeRecord, records_of
from worktreed.tracking.facts import Repo
from worktreed.worktrees.bases import Bases, bases_of
from worktreed.worktrees.layout import creation_root, find_moved, visible_children
from worktreed.worktrees.ports import offset_of
from worktreed.worktrees.staleness import Staleness, WorktreeStage, staleness_of


class LastCommit(Model):
    time: int
    subject: str


class ListedWorktree(Model, kw_only=True):
    """Whatever could not be read is null, never zero."""

    id: str
    path: str
    repo: str
    branch: str | None
    head: str | None
    is_main: bool
    bare: bool
    status: WorktreeStage
    merged_into: str | None
    stale: bool
    age_seconds: int | None
    last_commit: LastCommit | None
    dirty_count: int | None
    upstream: str | None
    upstream_gone: bool
    ahead: int | None
    behind: int | None
    port_offset: int
    owner: str | None
    agents: list[Agent]
    locked: bool
    lock_reason: str | None
    operation: str | None
    missing: bool
    moved_to: str | None
    problem: str | None


@dataclass(frozen=True, slots=True)
class RepoListing:
    entries: list[ListedWorktree]
    # Folders among the worktrees that git has no record of.
    leftovers: list[str]
    problems: list[str]
    conflicts: Sequence[Overlap] = ()
    # The entries were made from these, and have the order of `worktrees`.
    worktrees: Sequence[Worktree] = ()
    presence: Presence = field(default_factory=lambda: Presence({}))


@dataclass(frozen=True, slots=True)
class _Reading:
    worktree: Worktree
    record: WorktreeRecord | None
    standing: Staleness
    location: Location | None
    status: Status | None
    # Its directory does not lead back to its admin directory.
    detached_from_git: bool
    problem: str | None


async def list_repository(repo: Repo, caller: Caller, *, merges: bool = True) -> RepoListing:
    """Without `merges` it tries none, and so finds no conflicts."""
    worktrees, bases = await repo.worktrees(), await bases_of(repo)
    try:
        records = await records_of(repo)
        problems = [UNFINISHED] if await has_unfinished_move(repo) else []
    except Failure as failure:
        records, problems = {}, [f"{failure.message}; {failure.hint}"]
    readings = await map_concurrently(partial(_read, repo, bases, records), worktrees)
    found = await read_in_thread(_assemble, repo, bases.config, caller, readings, problems)
    if not merges:
        return found
    seen = {
        r.worktree.git_dir: (r.location, r.standing) if r.location and not r.problem else None
        for r in readings
    }
    try:
        tried = await overlaps_in(repo, seen)
    except (Failure, OSError) as error:
        tried = Overlaps([], [describe(error)])
    return replace(
        found,
        conflicts=[overlap for overlap in tried.overlaps if overlap.conflict],
        problems=[*problems, *(f"Some conflicts may be missing: {w}" for w in tried.warnings)],
    )


async def _read(
    repo: Repo, bases: Bases, records: dict[str, WorktreeRecord], worktree: Worktree
) -> _Reading:
    record = records.get(worktree.token or "")
    standing, lost = Staleness(permanent=worktree.is_main), False
    location = status = problem = None
    try:
        if not worktree.bare:
            location = await repo.checkout_of(worktree)
            status, lost = await repo.status(location) if location else None, not location
    except (Failure, OSError) as error:
        problem = describe(error)
    try:
        standing = await staleness_of(repo, bases, worktree, record)
    except (Failure, OSError) as error:
        problem = problem or describe(error)
    return _Reading(worktree, record, standing, location, status, lost, problem)


def _assemble(
    repo: Repo, config: Config, caller: Caller, readings: list[_Reading], problems: list[str]
) -> RepoListing:
    worktrees = [reading.worktree for reading in readings]
    scan = ProcessScan(agent_kinds(config), (worktree.path for worktree in worktrees))
    presence, identity = read_presence(scan, worktrees), identify_caller(scan, caller)
    root = creation_root(repo.git, config, worktrees[0])
    entries = [
        _entry(each, repo, worktrees[0], root, presence.of(each.worktree).everyone(identity))
        for each in readings
    ]
    known = {entry.path for entry in entries} | {e.moved_to for e in entries if e.moved_to}
    # A root such as `..` is shared with things that are none of our business.
    shared_root = is_within(worktrees[0].path, root)
    # Nor can we tell that a folder is a leftover while the store has something to say of it.
    leftovers = [
        path
        for path in ([] if shared_root or problems else visible_children(root))
        if path not in known and os.path.isdir(path) and not any(is_within(k, path) for k in known)
    ]
    return RepoListing(entries, leftovers, problems, worktrees=worktrees, presence=presence)


def _entry(
    reading: _Reading, repo: Repo, main: Worktree, root: str, agents: list[Agent]
) -> ListedWorktree:
    worktree, standing, status = reading.worktree, reading.standing, reading.status
    now, last, owner = time.time(), standing.last_commit, current_owner(reading.record)
    missing = reading.detached_from_git and not os.path.lexists(worktree.path)
    problem = reading.problem
    if reading.detached_from_git and not missing:
        problem = "its .git file is missing, or leads to another repository"
    return ListedWorktree(
        id=worktree.id,
        path=worktree.path,
        repo=main.path,
        branch=worktree.branch,
        head=worktree.head,
        is_main=worktree.is_main,
        bare=worktree.bare,
        status=standing.stage(now),
        merged_into=standing.merged_into,
        stale=standing.is_flagged(now),
        age_seconds=standing.age_s(now),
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
        operation=worktree.operation,
        missing=missing,
        moved_to=find_moved(worktree, repo.here, root) if missing else None,
        problem=problem,
    )
