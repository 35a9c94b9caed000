"""Describes the edits of a worker that have yet to be checked for conflicts.

A hook checks the edits of the tool call that it ends. It stores them with the worker only if it
cannot finish, or if its answer would not reach the model. The worker's next event then takes over,
with or without the daemon.
"""

from collections.abc import Collection, Mapping

from worktreed.agents.own_work import FILE_CLOCK_LAG_S, OwnWork, may_have_changed_since
from worktreed.agents.sessions import MAIN_THREAD, Session, ToolCall, UncheckedEdits
from worktreed.base.tasks import read_in_thread
from worktreed.hooks.formats import Event
from worktreed.hooks.session_edits import MAX_EDITS_IN_CHECKOUT, other_sessions


def has_edits_to_check(session: Session | None, event: Event) -> bool:
    """Whether earlier events left edits unchecked, and this event could tell of their conflicts."""
    worker = session and session.workers.get(event.subagent)
    return bool(worker and worker.unchecked and event.can_carry_notice)


def edits_of_call(session: Session, call: ToolCall) -> dict[str, UncheckedEdits]:
    """Return what a call may have edited, keyed by the git directory of each checkout."""
    since = call.began - FILE_CLOCK_LAG_S if call.is_command else None
    return {
        git_dir: UncheckedEdits(
            visit.root, [each.path for each in call.pending if each.git_dir == git_dir], since
        )
        for git_dir in call.checkouts
        if (visit := session.visits.get(git_dir))
    }


def add_unchecked(into: dict[str, UncheckedEdits], more: Mapping[str, UncheckedEdits]) -> None:
    """Add edits. No party has been checked against all of the combined edits of a checkout."""
    for git_dir, edits in more.items():
        if earlier := into.get(git_dir):
            paths = list(dict.fromkeys([*earlier.paths, *edits.paths]))[-MAX_EDITS_IN_CHECKOUT:]
            since = min(filter(None, (earlier.since, edits.since)), default=None)
            into[git_dir] = UncheckedEdits(edits.root, paths, since, attempts=earlier.attempts)
        else:
            into[git_dir] = edits


async def edited_among(
    session: Session, git_dir: str, edits: UncheckedEdits, paths: Collection[str]
) -> frozenset[str]:
    """Return those of the paths that the edits concern."""
    named = frozenset(edits.paths).intersection(paths)
    if (since := edits.since) is None or len(named) == len(paths):
        return named

    def changed_meanwhile() -> list[str]:
        changed = [path for path in paths if may_have_changed_since(f"{edits.root}/{path}", since)]
        # A coworker may have edited a file while the command ran, and is then told itself.
        coworkers = other_sessions(session) if changed else ()
        own_work = [OwnWork(each, MAIN_THREAD, git_dir, edits.root) for each in coworkers]
        return [path for path in changed if not any(each.is_own(path) for each in own_work)]

    return named.union(await read_in_thread(changed_meanwhile))
