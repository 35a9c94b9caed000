"""Which worktrees have an agent or a claim in them."""

import os
from collections.abc import Sequence

from worktreed.agents import process_cache
from worktreed.agents.markers import markers_in
from worktreed.agents.process_scan import Caller, Census
from worktreed.agents.recognition import KNOWN
from worktreed.base.boundaries import error_boundary
from worktreed.base.paths import names_in
from worktreed.git.discovery import git_dir_named_by, top_level
from worktreed.git.worktrees import admin_directories
from worktreed.store.registry import Registration
from worktreed.tracking.facts import Repo
from worktreed.verdict.context import VerdictRequest, load_verdict_context

_NOBODY = Caller(0, {})


async def is_occupied(repo: Repo, caller: Caller = _NOBODY) -> bool:
    scene = await load_verdict_context(repo, VerdictRequest(repo.here.require_root(), caller))
    return await scene.read(
        lambda: (
            any(marker.live for marker in scene.markers) or bool(scene.census.agents_in(scene.root))
        )
    )


def agent_checkouts(entries: Sequence[Registration]) -> set[str]:
    """By the agents that any repository has named so far. Runs no git. Blocks."""
    registered, found = {entry.git_dir for entry in entries}, set()
    for rules in {KNOWN, *process_cache.rules_in_use()}:
        for directory in Census((), rules, _NOBODY).agent_directories().values():
            # One folder that cannot be read must not hide the agents in the others.
            with error_boundary("snapshots.search", path=directory):
                git_dir = git_dir_named_by(root := top_level(directory) or "/")
                if {git_dir, git_dir.rpartition("/worktrees/")[0]} & registered:
                    found.add(root)
    return found


def claimed_checkouts(entry: Registration) -> set[str]:
    """Runs no git. Blocks."""
    census = Census((), KNOWN, _NOBODY)
    linked = (f"{entry.git_dir}/worktrees/{n}" for n in names_in(f"{entry.git_dir}/worktrees"))
    claimed = {
        git_dir
        for git_dir in (entry.git_dir, *linked)
        if any(marker.live for marker in markers_in(git_dir, census))
    }
    if not claimed:
        return set()
    git_dirs = {entry.path: [entry.git_dir], **admin_directories(entry.git_dir)}
    return {
        os.path.realpath(root) for root, (git_dir, *_) in git_dirs.items() if git_dir in claimed
    }
