"""Records a session's shell commands and file edits, from the events before and after each.

The first event moves the session to where the call works. The two together tell which changed files
are the session's own (see `session_edits.py`).
"""

import os

from worktreed.agents.live_sessions import changed_files
from worktreed.agents.sessions import (
    Edit,
    Host,
    PendingEdit,
    Session,
    ToolCall,
    Visit,
)
from worktreed.base.disk_spelling import DiskSpellings
from worktreed.base.tasks import read_in_thread
from worktreed.hooks import session_edits
from worktreed.hooks.edit_tools import FileChange
from worktreed.hooks.formats import Event
from worktreed.hooks.guard.footprint import Footprint
from worktreed.hooks.session_place import SessionPlace
from worktreed.hooks.session_store import update_host
from worktreed.tracking.repo import Repo

_MAX_PATHS = 200


def unended_call(session: Session, event: Event) -> ToolCall | None:
    return next((c for c in reversed(session.calls) if c.id == event.call and not c.ended), None)


async def begin_call(place: SessionPlace, footprint: Footprint) -> None:
    """Record a tool call that is about to run, and move its worker to where the call works."""
    event, session = place.event, place.session
    changes: dict[str, FileChange | None] = dict.fromkeys(footprint.written_paths[:_MAX_PATHS])
    for change in event.file_changes[:_MAX_PATHS]:
        changes[os.path.join(event.runs_in or "/", change.path)] = change
    if not (session and (footprint or changes)):
        return
    repos: dict[str, Repo] = {}
    for directory in dict.fromkeys(footprint.work_directories[:_MAX_PATHS]):
        if repo := await place.checkout_holding(directory):
            repos[repo.here.git_dir] = repo
    working_in, by_checkout = set(repos), dict[str, dict[str, FileChange | None]]()
    real_paths = await read_in_thread(_resolved, changes) if changes else []
    for path, real_path in zip(changes, real_paths, strict=True):
        if repo := await place.checkout_holding(os.path.dirname(real_path)):
            relative = os.path.relpath(real_path, repo.here.require_root())
            if relative.partition("/")[0] != ".git":
                repos[repo.here.git_dir] = repo
                by_checkout.setdefault(repo.here.git_dir, {})[relative] = changes[path]
    pending: list[PendingEdit] = []
    for git_dir, named in by_checkout.items():
        pending += await session_edits.prepare_edits(repos[git_dir], session, named)
    found_clean = []
    for git_dir in working_in:
        repo, visit = repos[git_dir], session.visit_to(git_dir)
        if not (visit and visit.is_own) and not await _has_changes(repo):
            found_clean.append(git_dir)
    call = ToolCall(
        event.call,
        place.now,
        is_command=bool(event.command),
        makes_checkouts=footprint.makes_checkouts,
        found_clean=found_clean,
        pending=pending,
        checkouts=list(repos),
    )
    if footprint.pushes_stash:
        call.stash_roots = [repo.here.require_root() for repo in repos.values()]
        call.stash_before = sorted(await _stash_commits(place, call))
    await place.move(repos.values(), call, working_in)


async def _stash_commits(place: SessionPlace, call: ToolCall) -> set[str]:
    repos = [repo for root in call.stash_roots if (repo := await place.checkout_holding(root))]
    return {entry.commit for repo in repos for entry in await repo.stash()}


async def _has_changes(repo: Repo) -> bool:
    return bool(await changed_files(repo, repo.here))


async def finish_call(place: SessionPlace) -> None:
    """Record that a tool call has ended, and which version it left of each file it named."""
    event = place.event
    if not (known := place.session) or event.subagent not in known.workers:
        return
    if event.file_changes and not unended_call(known, event):
        await _record_unannounced_edit(place)
        return
    edited, first_to_change, stashed = {}, [], set[str]()
    if call := unended_call(known, event):
        place.ending_call = call
        stashed = (await _stash_commits(place, call)).difference(call.stash_before or ())
        for git_dir in {*call.found_clean, *(pending.git_dir for pending in call.pending)}:
            visit = known.visit_to(git_dir)
            repo = await place.checkout_holding(visit.root) if visit else None
            if repo and repo.here.git_dir == git_dir:
                edited[git_dir] = await session_edits.finish_edits(
                    repo, known, event.subagent, call
                )
                # A command that at once changes a clean checkout has edited there.
                if git_dir in call.found_clean and await session_edits.has_changed_only_at_start(
                    repo, call
                ):
                    first_to_change.append(git_dir)

    def finish(host: Host) -> None:
        if session := place.session_in(host):
            session.reports_edits = True
            if ended := unended_call(session, event):
                ended.ended, ended.pending, ended.stash_before = place.now, [], None
                ended.checkouts = []
                ended.stashed = min(stashed) if len(stashed) == 1 else None
            for git_dir, records in edited.items():
                if visit := session.visits.get(git_dir):
                    _add_edits(visit, records)
                    visit.is_own |= git_dir in first_to_change
            session.calls = [each for each in session.calls if each.is_command or not each.ended]

    await update_host(place.pid, finish)


async def _record_unannounced_edit(place: SessionPlace) -> None:
    """Record an edit that no event came before. We cannot tell that its files were clean."""
    await begin_call(place, Footprint())

    def forget_earlier_state(host: Host) -> None:
        if (session := place.session_in(host)) and (call := unended_call(session, place.event)):
            for pending in call.pending:
                pending.before, pending.was_clean, pending.was_own = None, False, False

    await update_host(place.pid, forget_earlier_state)
    if (known := place.session) and unended_call(known, place.event):
        await finish_call(place)


def _resolved(changes: dict[str, FileChange | None]) -> list[str]:
    """Resolve the links in each path, and spell it as the disk does.

    An editing tool also follows a link at the path's end.
    """
    disk = DiskSpellings()
    return [
        disk.of(
            os.path.realpath(path)
            if change
            else os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
        )
        for given, change in changes.items()
        for path in [os.path.normpath(given)]
    ]


def _add_edits(visit: Visit, records: dict[str, Edit | None]) -> None:
    visit.is_own |= any(records.values())
    for path, edit in records.items():
        visit.edits.pop(path, None)
        if edit:
            visit.edits[path] = edit
    # The oldest records go first. Their files then count as someone else's.
    visit.edits = dict(list(visit.edits.items())[-session_edits.MAX_EDITS_IN_CHECKOUT :])
