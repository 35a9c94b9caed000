"""Has the daemon remove or sync a worktree, or undo a change, and words what came of that.

The functions here block until the daemon has answered. They raise Failure if it has refused.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from worktreed.api import removal
from worktreed.api import sync as sync_api
from worktreed.base.errors import Code, Failure
from worktreed.cli.dashboard.question import Action, Question
from worktreed.client import Client

_NOUNS = {
    Action.REMOVE: "removal",
    Action.SYNC: "sync",
    Action.LAND: "landing",
    Action.REWIND: "rewind",
}


@dataclass(frozen=True, slots=True)
class OwnChange:
    """A change that this dashboard made. Its name, such as `@12`, is never used again."""

    question: Question
    name: str | None
    # A rewind has no name. It is taken back by going to this turn, which has the earlier files.
    saved_as: int | None = None

    def __str__(self) -> str:
        return f"the {_NOUNS[self.question.action]} of {self.question.worktree.id}"


@dataclass(frozen=True, slots=True)
class Outcome:
    """What to tell the user. `change` is None if there is nothing to undo."""

    paragraphs: Sequence[str]
    warnings: Sequence[str] = ()
    change: OwnChange | None = None


def remove(question: Question, env: dict[str, str], umask: int | None) -> Outcome:
    """Move the worktree to the trash, without force."""
    worktree = question.worktree
    question.require_same_folder()
    params = removal.RemoveParams(
        path=worktree.repo,
        id=worktree.path,
        # The request may have to wait for another change, so the daemon makes a check of its own.
        expect=removal.ExpectedCheckout(worktree.branch, worktree.head),
        caller_env=env,
        umask=umask,
    )
    with Client() as client:
        result = client.call(removal.remove, params)
    text = f"Moved {worktree.id} to the trash; u brings it back"
    return Outcome([text], result.warnings, OwnChange(question, result.undo))


def sync(question: Question, env: dict[str, str], umask: int | None) -> Outcome:
    worktree = question.worktree
    params = sync_api.SyncParams(
        path=worktree.repo, ids=[worktree.path], caller_env=env, umask=umask
    )
    with Client() as client:
        question.require_same_checkout(client, env)
        result = client.call(sync_api.sync, params)
    for skipped in result.skipped:
        raise Failure(skipped.code, f"did not sync {skipped.id}: {skipped.reason}", skipped.hint)
    if not result.synced:
        return Outcome([f"{worktree.id} is up to date"], result.warnings)
    text = f"Synced {worktree.id} with {result.synced[0].target}; u takes that back"
    return Outcome([text], result.warnings, OwnChange(question, result.undo))


def undo(change: OwnChange, env: dict[str, str], umask: int | None) -> Outcome:
    """Take back the change. The code of a Failure is NOT_FOUND if that will never be possible."""
    worktree = change.question.worktree
    if change.name is None:
        # Without a name, `undo` would take back the latest removal, whoever made it.
        raise Failure(Code.NOT_FOUND, f"{change} has no name", "see `worktreectl trash list`")
    params = removal.UndoParams(path=worktree.repo, id=change.name, caller_env=env, umask=umask)
    with Client() as client:
        result = client.call(removal.undo, params)
    done = [f"Moved {each.branch or each.id} back to {each.after[:7]}" for each in result.moved]
    done += (f"Restored {each.id}" for each in result.restored)
    for target in result.left_alone:
        done.append(f"{target.reason}, so it is left alone")
        if target.revert:
            done.append(f"To take {target.id} off {target.into}, run there: {target.revert}")
    for kept in result.kept:
        raise Failure(kept.code, "; ".join([*done, kept.message]), kept.hint)
    return Outcome(done or [f"Nothing of {change} is left to undo"], result.warnings)
