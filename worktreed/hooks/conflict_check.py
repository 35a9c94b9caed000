"""Checks one checkout's edits for conflicts, and works out which of those are news to a worker."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import anyio
import msgspec

from worktreed.agents.live_sessions import all_running_sessions
from worktreed.agents.sessions import (
    Session,
    ToldConflicts,
    UncheckedEdits,
    Worker,
)
from worktreed.base.disk_spelling import real_path
from worktreed.base.error_boundaries import log_error
from worktreed.base.errors import Failure, operational_failure
from worktreed.git.discovery import top_level
from worktreed.hooks.conflict_text import Author, describe_conflicts, describe_failures
from worktreed.hooks.formats import Event
from worktreed.hooks.session_place import SessionPlace
from worktreed.hooks.unchecked_edits import add_unchecked, edited_among
from worktreed.status.edit_conflicts import EVERY_PARTY, Finding, find_conflicts
from worktreed.tracking.read_once import ReadOnceRepo
from worktreed.tracking.repo import DirectRepo, Repo
from worktreed.worktrees import settings

# If this many hooks in a row run out of time, the check is given up, so that it delays no more.
_MAX_ATTEMPTS = 3
# Once a worker knows of this many files that conflict with one party, it is told of no more.
_MAX_TOLD_FILES = 200


@dataclass(slots=True)
class _Check:
    """The check of one checkout, as far as it has come. The keys of `findings` are parties."""

    edits: UncheckedEdits
    findings: dict[str, Finding] = field(default_factory=dict)
    shows_tasks: bool = False
    is_finished: bool = False


def tell(
    event: Event, notices: list[str], worker: Worker, git_dir: str, check: _Check
) -> list[tuple[str, str]]:
    """Add what the worker does not know yet to the notices. This does blocking I/O.

    Return each new failure, with the root of its checkout.
    """
    earlier = worker.told.pop(git_dir, ToldConflicts())
    told, conflicts, failures = _compare(earlier, check)
    if told != ToldConflicts():
        worker.told[git_dir] = told
    root = check.edits.root
    if conflicts:
        is_here = top_level(real_path(event.cwd or "/")) == root
        authors = _authors(conflicts, shows_tasks=check.shows_tasks)
        notices.append(describe_conflicts(conflicts, authors, None if is_here else root))
    if not failures:
        return []
    notices.append(f"worktreed: {(gap := describe_failures(failures))}.")
    return [(root, gap)]


async def check_until(
    deadline: float,
    place: SessionPlace,
    session: Session,
    git_dir: str,
    edits: UncheckedEdits,
    told: ToldConflicts,
) -> _Check:
    """Return what is known by the deadline. The daemon goes on, and so warms its cache."""
    check = _Check(edits)

    async def search(repo: Repo) -> None:
        try:
            edited = partial(edited_among, session, git_dir, edits)
            await find_conflicts(repo, edited, told.files, edits.checked, check.findings)
        except Exception as error:
            check.findings[EVERY_PARTY] = Finding(error=error)
        check.is_finished = True

    with anyio.CancelScope(deadline=deadline):
        if repo := await _checkout_to_check(place, git_dir, check):
            await repo.wait_at_most(deadline - anyio.current_time(), partial(search, repo))
    # The findings are copied, because the search may still be adding to them.
    result = replace(check, findings=dict(check.findings))
    if not result.is_finished and edits.attempts + 1 >= _MAX_ATTEMPTS:
        cause = operational_failure("the hooks ran out of time", "raise WORKTREED_HOOK_TIMEOUT")
        result.findings[EVERY_PARTY], result.is_finished = Finding(error=cause), True
    for party, finding in result.findings.items():
        if finding.error and party not in told.failures:
            log_error("conflict_notice", finding.error, path=edits.root)
    return result


async def _checkout_to_check(place: SessionPlace, git_dir: str, check: _Check) -> Repo | None:
    """Open the checkout. If it is gone or wants no notices, finish the check and return None."""
    try:
        repo = await place.checkout_holding(check.edits.root)
        if repo and repo.here.git_dir == git_dir:
            config = await repo.config()
            check.shows_tasks = settings.PROMPTS.read_or(config, False)
            if settings.NOTICES.read_or(config, True):
                return ReadOnceRepo(repo.git, repo.here) if isinstance(repo, DirectRepo) else repo
    except (Failure, OSError) as error:
        check.findings[EVERY_PARTY] = Finding(error=error)
    check.is_finished = True
    return None


def _authors(findings: Mapping[str, Finding], *, shows_tasks: bool) -> dict[str, Author]:
    """For each worktree, name the session that has edited its files, or else the latest there."""
    authors, now = {}, time.time()
    sessions = sorted((each.stored for each in all_running_sessions()[0]), key=lambda s: -s.seen)
    for git_dir, finding in findings.items():
        editors = (
            session
            for session in sessions
            if (visit := session.visit_to(git_dir))
            and any(each.is_among(visit.edits) for each in finding.conflicts)
        )
        present = (
            s for s in sessions if git_dir in s.working_checkouts(now) and s.visit_to(git_dir)
        )
        if session := next(editors, None) or next(present, None):
            authors[git_dir] = Author(session.agent, session.turn.task if shows_tasks else None)
    return authors


def changes_nothing(check: _Check, told: ToldConflicts | None) -> bool:
    earlier = told or ToldConflicts()
    return check.is_finished and _compare(earlier, check)[0] == earlier


def _compare(
    earlier: ToldConflicts, check: _Check
) -> tuple[ToldConflicts, dict[str, Finding], list[Finding]]:
    """Return what the worker knows after this check, and the new conflicts and failures."""
    files, failed = dict(earlier.files), set(earlier.failures)
    new_conflicts, new_failures = {}, []
    if check.is_finished and check.findings and EVERY_PARTY not in check.findings:
        # A worktree that has been removed is forgotten, as a new one may take its name.
        parties = {*check.findings, *check.edits.checked}
        files = {party: paths for party, paths in files.items() if party in parties}
        failed &= parties
    for party, finding in check.findings.items():
        if finding.error:
            if party not in failed:
                new_failures.append(finding)
            failed.add(party)
            continue
        # The cause of a failure may lie in a file that this check had no need to read.
        if not finding.untried:
            failed.discard(party)
        # A conflict that has been resolved is forgotten, so that making it again is news.
        conflicting = {name for each in finding.conflicts for name in each.names}
        known = [p for p in files.pop(party, ()) if p in conflicting or p in finding.untried]
        new = [each for each in finding.conflicts if not each.is_among(known)]
        if new and len(known) < _MAX_TOLD_FILES:
            new_conflicts[party] = replace(finding, conflicts=new)
            known = [*known, *(each.path for each in new)][:_MAX_TOLD_FILES]
        if known:
            files[party] = known
    return ToldConflicts(files, sorted(failed)), new_conflicts, new_failures


def store_rest(worker: Worker, git_dir: str, check: _Check, taken: UncheckedEdits | None) -> None:
    """Leave with the worker only what is still to be checked. `taken` is what the hook found."""
    # Another hook may have added edits meanwhile, and those must stay.
    if worker.unchecked.get(git_dir) == taken:
        worker.unchecked.pop(git_dir, None)
    if not check.is_finished:
        edits = check.edits
        rest = msgspec.structs.replace(
            edits, checked=[*edits.checked, *check.findings], attempts=edits.attempts + 1
        )
        add_unchecked(worker.unchecked, {git_dir: rest})
