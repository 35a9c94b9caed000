"""Reads the values of the status line, for one checkout and without listing the repository."""

import copy
import os
import time
from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import msgspec

from worktreed.agents.current_state import current_state
from worktreed.agents.live_sessions import all_running_sessions
from worktreed.agents.session_state import SessionState
from worktreed.base.tasks import run_both
from worktreed.base.wire import Model, about
from worktreed.git.config import Config
from worktreed.git.location import Location
from worktreed.git.refs import LOCAL, read_head_branch, resolve_commit
from worktreed.git.runner import Git
from worktreed.status.attention import Landing
from worktreed.status.attention_rules import landing_in_queue
from worktreed.status.base_comparison import ahead_and_behind
from worktreed.status.statusline_template import Value
from worktreed.store.landing_queue import landings_of
from worktreed.store.state import records_of
from worktreed.tracking import cache_topics
from worktreed.tracking.memo import logical_now
from worktreed.tracking.repo import Repo
from worktreed.worktrees.bases import bases_of
from worktreed.worktrees.staleness import staleness_of
from worktreed.worktrees.targets import fork_of, target_of

_SHORT_COMMIT_LENGTH = 7


class Statusline(Model, kw_only=True):
    """One line about a checkout, and the values that it was made from."""

    line: Annotated[str, about("The template, filled with the values.")] = ""
    id: Annotated[str, about("The name of the checkout's folder, or else of the git directory.")]
    branch: Annotated[
        str,
        about(
            "The branch that is checked out or that a paused operation will return to, or else the "
            "start of a detached HEAD's commit id."
        ),
    ]
    operation: Annotated[
        str | None, about("The git operation that is paused, such as `rebase`, or null.")
    ] = None
    landing: Annotated[
        Landing | None,
        about("`queued` or `checking` while the worktree is in the landing queue, or else null."),
    ] = None
    dirty_count: Annotated[
        int | None,
        about("The number of lines that `git status --porcelain` prints, or null if unknown."),
    ] = None
    target: Annotated[
        str | None, about("The branch that the work will land on, or null if none is known.")
    ] = None
    ahead: Annotated[
        int | None, about("The number of the worktree's commits that the target lacks, or null.")
    ] = None
    behind: Annotated[
        int | None, about("The number of the target's commits that the worktree lacks, or null.")
    ] = None
    sessions: Annotated[
        dict[str, int],
        about(
            "For each state, the number of sessions in it, in all of the repository's worktrees."
        ),
    ]
    pending: Annotated[
        bool, about("True if some values are null because they were not read in time.")
    ] = True

    def template_values(self) -> dict[str, Value]:
        urgent = (SessionState.WAITING, SessionState.FAILED)
        return {
            "branch": self.branch,
            "operation": self.operation,
            "landing": self.landing,
            "id": self.id,
            "dirty": self.dirty_count,
            "target": self.target,
            "ahead": self.ahead,
            "behind": self.behind,
            "attention": ", ".join(f"{self.sessions[s]} {s}" for s in urgent if self.sessions[s]),
            "pending": "…" if self.pending else "",
            **self.sessions,
        }


@dataclass(slots=True)
class _LastReading:
    """A checkout's last complete values, with the logical time and the settings of that reading."""

    values: Statusline | None = None
    began: int = 0
    config: Config | None = None


async def _no_reading(_git: Git, _location: Location) -> _LastReading:
    return _LastReading()


async def read_statusline(repo: Repo, wait_s: float) -> Statusline:
    """Return the values for `repo.here`. Those that take longer than `wait_s` to read are null."""
    here, began = repo.here, logical_now()
    last = await repo.cached_by_topics(cache_topics.SHARED_BY_WORKTREES, _no_reading, here)
    sessions = _count_sessions(here.common_dir)
    queued = (await landings_of(repo)).get(here.git_dir)
    landing = landing_in_queue(queued) if queued else None
    await repo.collect_changes([here])
    if (
        last.values
        and repo.is_unchanged_since(here, last.began)
        and await repo.config() == last.config
    ):
        # The status is cached. Asking for it keeps up the check for changes that raise no event.
        dirty_count = (await repo.status(here)).dirty_count
        return msgspec.structs.replace(
            last.values, dirty_count=dirty_count, sessions=sessions, landing=landing
        )
    result = Statusline(
        id=os.path.basename(str(here)),
        branch=await repo.cached_by_topics(cache_topics.of_head(here), _read_head_name, here),
        sessions=sessions,
        landing=landing,
    )

    async def read_dirty_count() -> None:
        result.dirty_count = (await repo.status(here)).dirty_count

    async def read_slow_values() -> None:
        if here.root:
            config = await repo.config()
            await run_both(read_dirty_count, partial(_read_commit_counts, repo, result))
            last.values, last.began, last.config = result, began, config
        result.pending = False

    await repo.wait_at_most(wait_s, read_slow_values)
    # The reading may still be going on, and must not alter the answer after its line is made.
    return copy.copy(result)


async def _read_head_name(git: Git, location: Location) -> str:
    if branch := await read_head_branch(git, location):
        return branch
    return (await resolve_commit(git, location, "HEAD") or "HEAD")[:_SHORT_COMMIT_LENGTH]


def _count_sessions(common_dir: str) -> dict[str, int]:
    """Count, by state, the sessions that are working in any worktree of the repository."""
    now, linked = time.time(), f"{common_dir}/worktrees"
    counts = Counter(
        current_state(session).state
        for session in all_running_sessions()[0]
        if any(
            (git_dir == common_dir or os.path.dirname(git_dir) == linked)
            and session.stored.visit_to(git_dir)
            for git_dir in session.stored.working_checkouts(now)
        )
    )
    return {state.value: counts[state] for state in SessionState}


async def _read_commit_counts(repo: Repo, result: Statusline) -> None:
    """Fill in the operation, target and counts. Unlike a whole comparison, they outlast an edit."""
    worktrees, bases = await repo.worktrees(), await bases_of(repo)
    worktree = next((each for each in worktrees if each.git_dir == repo.here.git_dir), None)
    if worktree is None or worktree.head is None:
        return
    result.operation = worktree.operation
    # A bisect that began on a detached HEAD returns to a commit, and not to a branch.
    if not worktree.branch and f"{LOCAL}{worktree.returns_to}" in bases.refs.commits:
        result.branch = str(worktree.returns_to)
    records = await records_of(repo)
    staleness = await staleness_of(repo, bases, worktree, records.get(worktree.token or ""))
    target = await target_of(repo, bases, records, worktree, staleness)
    if target and await fork_of(repo, worktree.head, target):
        result.ahead, result.behind = await ahead_and_behind(repo, worktree.head, target)
        result.target = target.name
