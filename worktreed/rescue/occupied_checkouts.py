"""Finds the checkouts that have an agent or a claim in them. Those are the ones to snapshot.

`is_occupied` decides, but it needs git to list the worktrees. So the daemon's periodic search first
finds candidates without git, and a daemon with no agent around runs no git at all.
"""

from collections.abc import Container, Sequence

from worktreed.agents import process_cache
from worktreed.agents.caller import NO_CALLER, Caller
from worktreed.agents.catalog import KNOWN_AGENTS
from worktreed.agents.claim_liveness import read_claims
from worktreed.agents.process_scan import ProcessScan
from worktreed.base.disk_spelling import real_path
from worktreed.base.error_boundaries import error_boundary
from worktreed.base.paths import names_in
from worktreed.git.discovery import git_dir_named_by, top_level
from worktreed.git.worktrees import linked_worktree_path
from worktreed.store.registry import Registration
from worktreed.tracking.repo import Repo
from worktreed.verdict.context import VerdictRequest, load_verdict_context


async def is_occupied(repo: Repo, caller: Caller = NO_CALLER) -> bool:
    context = await load_verdict_context(repo, VerdictRequest(repo.here.require_root(), caller))
    present, identity = await context.presence()
    return present.is_occupied(identity)


def agent_checkouts(registrations: Sequence[Registration], skip: Container[str]) -> set[str]:
    """Return the roots of the registered checkouts that an agent's directory is in.

    This does blocking I/O. A program counts as an agent if the settings of any repository have
    named it so far. An agent whose directory is one of the roots in `skip` is left out.
    """
    registered, found = {each.git_dir for each in registrations}, set()
    for kinds in {KNOWN_AGENTS, *process_cache.agent_kinds_in_use()}:
        for directory in ProcessScan(kinds).all_agent_directories(skip).values():
            # One folder that cannot be read must not hide the agents in the others.
            with error_boundary("snapshots.search", path=directory):
                git_dir = git_dir_named_by(root := top_level(directory) or "/")
                if {git_dir, git_dir.rpartition("/worktrees/")[0]} & registered:
                    found.add(root)
    return found


def claimed_checkouts(registration: Registration, skip: Container[str]) -> set[str]:
    """Return the roots of one repository's checkouts that have a live claim.

    This does blocking I/O. The git directories in `skip` are not read.
    """
    scan, common_dir = ProcessScan(KNOWN_AGENTS), registration.git_dir
    linked = (f"{common_dir}/worktrees/{name}" for name in names_in(f"{common_dir}/worktrees"))
    paths = (
        registration.path if git_dir == common_dir else linked_worktree_path(git_dir)
        for git_dir in (common_dir, *linked)
        if git_dir not in skip and any(claim.is_live for claim in read_claims(git_dir, scan))
    )
    return {real_path(path) for path in paths if path}
