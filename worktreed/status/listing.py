"""Builds the rows that `list`, `status` and `subscribe` show.

A row joins the facts from git (repo_facts.py) with who is in the worktree now.
"""

import os
import time
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field

from worktreed.agents.caller import Caller
from worktreed.agents.caller_identity import identify_caller
from worktreed.agents.claude_locks import has_lapsed_lock
from worktreed.agents.live_sessions import LiveSessions, read_live_sessions
from worktreed.agents.owners import current_owner
from worktreed.agents.presence import Presence, read_presence
from worktreed.agents.process_scan import ProcessScan
from worktreed.agents.recognition import agent_kinds
from worktreed.base.errors import describe
from worktreed.base.paths import is_within
from worktreed.base.tasks import read_in_thread
from worktreed.status.attention_rules import attention_of, landing_of, last_activity_of
from worktreed.status.overlap import Overlap
from worktreed.status.ports import ports_by_root, read_named_ports
from worktreed.status.repo_facts import RepoFacts
from worktreed.status.row import LastCommit, ListedWorktree
from worktreed.status.worktree_facts import WorktreeFacts
from worktreed.store.landing_queue import QueuedLanding, landings_of
from worktreed.tracking.repo import Repo
from worktreed.worktrees.layout import creation_root, find_moved, visible_children
from worktreed.worktrees.port_config import declaring_checkout
from worktreed.worktrees.port_offsets import offset_of


@dataclass(frozen=True, slots=True)
class RepoListing:
    """The rows of one repository, with what was found about the repository as a whole."""

    entries: list[ListedWorktree]
    # These folders lie where worktrees are created, but git has no record of them.
    leftovers: list[str]
    problems: list[str]
    conflicts: Sequence[Overlap] = ()
    presence: Presence = field(default_factory=lambda: Presence({}))
    landings: Sequence[QueuedLanding] = ()


def scan_for(facts: RepoFacts) -> ProcessScan:
    """Return a scan of the processes in these worktrees. It reads nothing until it is asked."""
    roots = (each.worktree.path for each in facts.worktrees)
    return ProcessScan(agent_kinds(facts.bases.config), roots)


async def build_listing(
    repo: Repo, facts: RepoFacts, scan: ProcessScan, caller: Caller, with_lost_work: Container[str]
) -> RepoListing:
    """Return a row for each of `facts.worktrees`, in order. No row is marked as the current one.

    `with_lost_work` has the roots of the checkouts that have lost uncommitted work.
    """
    sessions = await read_live_sessions(repo, [each.worktree for each in facts.worktrees])
    try:
        landings, problems = await landings_of(repo), []
    except OSError as error:
        landings, problems = {}, [f"The landing queue cannot be read: {describe(error)}"]
    listing = await read_in_thread(
        _build_listing, repo, facts, scan, caller, sessions, with_lost_work, landings
    )
    listing.problems.extend(problems)
    return listing


def _build_listing(
    repo: Repo,
    facts: RepoFacts,
    scan: ProcessScan,
    caller: Caller,
    sessions: LiveSessions,
    with_lost_work: Container[str],
    landings: Mapping[str, QueuedLanding],
) -> RepoListing:
    worktrees, config = [each.worktree for each in facts.worktrees], facts.bases.config
    presence, identity = read_presence(scan, worktrees, sessions), identify_caller(scan, caller)
    ports, partners = ports_by_root(scan, scan.occupied_roots()), facts.conflicts.partners
    folder, now = creation_root(repo.git, config, worktrees[0]), time.time()
    named_ports = read_named_ports(worktrees, declaring_checkout(worktrees, facts.bases))
    entries = []
    for each in facts.worktrees:
        worktree, present = each.worktree, presence.of(each.worktree)
        row = _row_from_facts(each, worktrees[0].path, now)
        row.agents = present.everyone(identity)
        row.lock_lapsed = has_lapsed_lock(worktree, worktrees, scan, caller)
        row.moved_to = find_moved(worktree, repo.here, folder) if row.missing else None
        row.conflicts_with = partners.get(row.path) or partners.get(row.id, [])
        row.ports = named_ports.of(worktree, ports.get(row.path, []))
        row.pull_request = facts.requests.by_git_dir.get(worktree.git_dir)
        row.last_activity = last_activity_of(each, present.last_agent_event(), now)
        row.attention = attention_of(row, each, row.path in with_lost_work, now)
        row.landing = landing_of(row, each, facts.bases, landings.get(worktree.git_dir))
        entries.append(row)
    # Without our records we cannot tell whether a folder is a leftover.
    leftovers = [] if facts.record_problems else _leftovers(folder, entries)
    problems = [*facts.warnings(), *named_ports.problems]
    return RepoListing(
        entries, leftovers, problems, facts.conflicts.files, presence, list(landings.values())
    )


def _leftovers(folder: str, entries: list[ListedWorktree]) -> list[str]:
    """Return what lies in the folder where worktrees are created, and is not a worktree."""
    # A folder such as `..` also holds unrelated folders.
    if is_within(entries[0].path, folder):
        return []
    known_paths = {entry.path for entry in entries} | {e.moved_to for e in entries if e.moved_to}
    return [
        path
        for path in visible_children(folder)
        if path not in known_paths
        and os.path.isdir(path)
        and not any(is_within(known, path) for known in known_paths)
    ]


def _row_from_facts(facts: WorktreeFacts, main_path: str, now: float) -> ListedWorktree:
    worktree, staleness, status = facts.worktree, facts.staleness, facts.status
    last, owner = staleness.last_commit, current_owner(facts.record)
    missing = facts.is_disconnected and not os.path.lexists(worktree.path)
    problem = facts.problem
    if facts.is_disconnected and not missing:
        problem = "its .git file is missing, or leads to another repository"
    return ListedWorktree(
        id=worktree.id,
        path=worktree.path,
        repo=main_path,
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
        port_offset=offset_of(worktree, facts.record),
        owner=str(owner) if owner else None,
        locked=worktree.lock_reason is not None,
        lock_reason=worktree.lock_reason or None,
        operation=worktree.operation,
        missing=missing,
        problem=problem,
        base=facts.base,
        # The caller fills in the rest, which depends on more than this worktree's facts.
        agents=[],
        lock_lapsed=False,
        moved_to=None,
        conflicts_with=[],
        attention=[],
        landing=None,
        current=False,
        last_activity=None,
        ports=[],
    )
