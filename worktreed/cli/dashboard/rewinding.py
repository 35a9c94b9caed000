"""Has the daemon rehearse a rewind, make it or take it back, and words what came of that.

The functions here block until the daemon has answered. They raise Failure if it has refused.
"""

from dataclasses import replace

from worktreed.api import rewind as rewind_api
from worktreed.api.rewind import RewindParams, RewindResult
from worktreed.base.errors import Code, Failure
from worktreed.base.text import abbreviated_list, plural
from worktreed.cli.dashboard.changes import Outcome, OwnChange
from worktreed.cli.dashboard.question import Question, RewindOffer
from worktreed.client import Client
from worktreed.rewind.history import ListedTurn


def rehearse(question: Question, env: dict[str, str]) -> Question | Outcome:
    """Return the question with the result of a dry run, or an Outcome if no file would change."""
    with Client() as client:
        turns = _turns(client, question, env)
        result = client.call(rewind_api.rewind, _params(question, env, dry_run=True))
    turn = next((each for each in turns if each.turn == result.turn), None)
    if turn is None:
        message = f"a turn has just begun in {question.worktree.id}"
        raise Failure(Code.IN_USE, message, "let it end, and try again")
    if not (result.restored or result.deleted):
        text = f"Nothing to rewind in {result.id} since the start of turn {turn.turn}"
        return Outcome([text], _warnings(result))
    offer = RewindOffer(
        turn,
        newest_turn=turns[0].turn,
        counts=f"{plural(len(result.restored), 'file')} would be restored, "
        f"{len(result.deleted)} deleted and {len(result.left_alone)} left alone",
        warnings=_warnings(result),
    )
    return replace(question, rewind=offer)


def rewind(question: Question, env: dict[str, str], umask: int | None) -> Outcome:
    """Rewind to the turn that the question named, unless a newer turn has begun."""
    offer = question.rewind
    assert offer
    with Client() as client:
        question.require_same_checkout(client, env)
        if any(each.turn > offer.newest_turn for each in _turns(client, question, env)):
            raise question.outdated("began a newer turn")
        params = _params(question, env, to=offer.turn.turn, umask=umask)
        result = client.call(rewind_api.rewind, params)
    start = f"the start of turn {result.turn}"
    if result.saved_as is None:
        return Outcome([f"Nothing to rewind in {result.id} since {start}"], _warnings(result))
    text = f"{'Partly rewound' if result.failed else 'Rewound'} {result.id} to {start}"
    change = OwnChange(question, name=None, saved_as=result.saved_as)
    return Outcome([f"{text}; u takes that back"], _warnings(result), change)


def undo(change: OwnChange, env: dict[str, str], umask: int | None) -> Outcome:
    """Return to the files that the rewind saved. NOT_FOUND means that `u` will never do that."""
    question, saved_as = change.question, change.saved_as
    assert saved_as
    id = question.worktree.id
    if not question.is_same_folder():
        message = f"did not undo {change}: that worktree was removed or replaced"
        raise Failure(Code.NOT_FOUND, message, "`worktreectl trash list` may have it")
    with Client() as client:
        turns = _turns(client, question, env)
        # `u` does not ask first, so it must not take away what an agent has done since.
        if any(each.turn > saved_as and each.cause != "rewind" for each in turns):
            raise Failure(
                Code.NOT_FOUND,
                f"did not undo {change}: an agent has begun a newer turn there",
                f"to undo that turn too, run there: worktreectl rewind --to {saved_as}",
            )
        result = client.call(rewind_api.rewind, _params(question, env, to=saved_as, umask=umask))
    if result.return_command is None:
        return Outcome([f"Nothing of {change} is left to undo"], _warnings(result))
    done = [
        f"{'Partly put' if result.failed else 'Put'} {id} back as it was before the rewind",
        f"Any edit since the rewind comes back with: {result.return_command}",
    ]
    return Outcome(done, _warnings(result))


def _params(
    question: Question,
    env: dict[str, str],
    *,
    to: int | None = None,
    umask: int | None = None,
    dry_run: bool = False,
) -> RewindParams:
    worktree = question.worktree
    return RewindParams(
        path=worktree.repo, id=worktree.path, to=to, dry_run=dry_run, caller_env=env, umask=umask
    )


def _turns(client: Client, question: Question, env: dict[str, str]) -> list[ListedTurn]:
    """Return the worktree's turns, newest first."""
    worktree = question.worktree
    params = RewindParams(path=worktree.repo, id=worktree.path, list=True, caller_env=env)
    return client.call(rewind_api.rewind, params).turns


def _warnings(result: RewindResult) -> list[str]:
    warnings = []
    for what, files in (("could not write", result.failed), ("left alone:", result.left_alone)):
        for reason in dict.fromkeys(each.reason for each in files):
            paths = [each.path for each in files if each.reason == reason]
            warnings.append(f"{what} {abbreviated_list(paths)} ({reason})")
    return [*warnings, *result.warnings]
