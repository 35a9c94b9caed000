"""Works out what a session's tool calls did to files, so that we know which changes are its own.

Before a call, `prepare_edits` notes whether each file that the call names is clean. After the call,
`finish_edits` notes the version that it left. `agents/own_work.py` has the rule that these records
serve. A file that a command changes without naming it is never the session's own.
"""

import contextlib
import os
import time
from collections.abc import Mapping, Sequence

from worktreed.agents.live_sessions import all_running_sessions, changed_files, uncommitted_edits
from worktreed.agents.own_work import (
    ABSENT,
    FILE_CLOCK_LAG_S,
    OwnWork,
    file_version,
    files_beneath,
    last_change,
    may_have_changed_since,
)
from worktreed.agents.sessions import MAIN_THREAD, Edit, PendingEdit, Session, ToolCall, Visit
from worktreed.base.disk_spelling import ListedSpellings
from worktreed.base.paths import is_real_folder, read_text
from worktreed.base.tasks import read_in_thread
from worktreed.hooks.edit_tools import FileChange, line_digest
from worktreed.tracking.repo import Repo

MAX_EDITS_IN_CHECKOUT = 2000
_MAX_FILES_IN_CALL = 200
# If a call's result cannot be predicted, and an existing file last changed more than this long
# after the call began, someone else may have changed it too.
_MAX_UNCHECKED_S = 5


async def prepare_edits(
    repo: Repo, session: Session, changes: Mapping[str, FileChange | None]
) -> list[PendingEdit]:
    """Note the state of the files that a call is about to change. Keys are paths from the root."""
    root, git_dir = repo.here.require_root(), repo.here.git_dir
    changed = await changed_files(repo, repo.here)
    own_work = OwnWork(session, MAIN_THREAD, git_dir, root)

    def prepare() -> list[PendingEdit]:
        named: dict[str, FileChange | None] = {}
        for path, change in changes.items():
            if not is_real_folder(f"{root}/{path}"):
                named[path] = change
            elif files := files_beneath(root, path, _MAX_FILES_IN_CALL):
                named |= dict.fromkeys(files)
        as_git_lists = ListedSpellings(root, changed).of
        named = {as_git_lists(path): change for path, change in named.items()}
        return [
            PendingEdit(
                git_dir,
                path,
                before=file_version(f"{root}/{path}"),
                was_clean=path not in changed,
                was_own=own_work.is_own(path),
                expected=change.expected_digest(_text_of(f"{root}/{path}")) if change else None,
            )
            for path, change in list(named.items())[:_MAX_FILES_IN_CALL]
        ]

    return await read_in_thread(prepare)


def _text_of(path: str) -> str:
    with contextlib.suppress(OSError):
        return read_text(path) or ""
    return ""


async def finish_edits(
    repo: Repo, session: Session, worker: str, call: ToolCall
) -> dict[str, Edit | None]:
    """Return the new record of each file that the call changed. None means that it is clean."""
    root, git_dir = repo.here.require_root(), repo.here.git_dir
    if not (named := [each for each in call.pending if each.git_dir == git_dir]):
        return {}
    changed = await changed_files(repo, repo.here)
    earlier = session.visits[git_dir].edits

    def finish() -> dict[str, Edit | None]:
        records: dict[str, Edit | None] = {}
        # A call that removes a file with someone else's work may have moved it to any other.
        may_have_moved_work = any(
            not (each.was_clean or each.was_own) and not os.path.lexists(f"{root}/{each.path}")
            for each in named
            if each.before != ABSENT
        )
        as_git_lists = ListedSpellings(root, changed).of
        for pending in named:
            paths = [pending.path]
            if pending.before == ABSENT and is_real_folder(f"{root}/{pending.path}"):
                paths = files_beneath(root, pending.path, _MAX_FILES_IN_CALL) or []
            for path in map(as_git_lists, paths):
                # A file that has only been renamed from `a` to `A` needs a record under that name.
                version = file_version(f"{root}/{path}")
                if (path, version) == (pending.path, pending.before):
                    continue
                previous = None if pending.was_clean else earlier.get(path)
                editors = sorted({worker, *(previous.editors if previous else ())})
                is_own = (
                    (pending.was_clean or pending.was_own)
                    and not may_have_moved_work
                    and _is_all_the_calls(root, pending, session, call)
                )
                records[path] = (
                    Edit(version if is_own else None, editors, time.time(), changed[path])
                    if path in changed
                    else None
                )
        return records

    return await read_in_thread(finish)


def _is_all_the_calls(root: str, pending: PendingEdit, session: Session, call: ToolCall) -> bool:
    """Return whether nobody else changed the file between the call's two events."""
    if pending.expected:
        return pending.expected == line_digest(_text_of(f"{root}/{pending.path}"))
    changed_after_s = last_change(f"{root}/{pending.path}") - call.began
    if pending.before != ABSENT and changed_after_s > _MAX_UNCHECKED_S:
        return False
    for other in other_sessions(session):
        visit = other.visits.get(pending.git_dir)
        if visit and (edit := visit.edits.get(pending.path)) and edit.time >= call.began:
            return False
        # An earlier call that never ended was refused, so only the last one can be running.
        running = (each for last in other.calls[-1:] for each in last.pending)
        if any((each.git_dir, each.path) == (pending.git_dir, pending.path) for each in running):
            return False
    return True


async def has_changed_only_at_start(repo: Repo, call: ToolCall) -> bool:
    """Return whether the checkout has changes, and all were made soon after the call began."""
    changed = await changed_files(repo, repo.here)
    times = (last_change(f"{repo.here.root}/{path}") for path in changed)
    return bool(changed) and await read_in_thread(max, times) - call.began <= _MAX_UNCHECKED_S


def other_sessions(session: Session) -> Sequence[Session]:
    running = (each.stored for each in all_running_sessions()[0])
    return [each for each in running if (each.id, each.began) != (session.id, session.began)]


async def edits_left_behind(repo: Repo, session: Session, visit: Visit) -> dict[str, Edit]:
    """Return the uncommitted edits that keep a session in a checkout where it no longer works.

    Its commands may have changed any file. So every file that changed after the first of them is
    included, though not as its own, unless that file is wholly another session's.
    """
    root, git_dir = repo.here.require_root(), repo.here.git_dir
    edits = await uncommitted_edits(repo, repo.here, visit.edits)
    since = visit.working_since if session.reports_edits else visit.arrived
    # A call whose end was never reported may have made its edits all the same.
    unended = (c.began for c in session.calls if any(e.git_dir == git_dir for e in c.pending))
    if (since := min([*unended, since] if since is not None else unended, default=None)) is None:
        return edits
    changed = await changed_files(repo, repo.here)

    def add_recently_changed() -> dict[str, Edit]:
        others = [OwnWork(each, MAIN_THREAD, git_dir, root) for each in other_sessions(session)]
        for path in changed.keys() - edits.keys():
            if len(edits) >= MAX_EDITS_IN_CHECKOUT:
                break
            is_recent = may_have_changed_since(f"{root}/{path}", since - FILE_CLOCK_LAG_S)
            # A path that ends in a slash is another checkout.
            if is_recent and path[-1] != "/" and not any(each.is_own(path) for each in others):
                edits[path] = Edit(None, [], time.time(), changed[path])
        return edits

    return await read_in_thread(add_recently_changed)
