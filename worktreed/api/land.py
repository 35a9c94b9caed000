"""Declares `land`, which tests a worktree's work and puts it on the worktree's target."""

from typing import Annotated

from worktreed.api.changing import changing
from worktreed.api.method import PathParam, method
from worktreed.api.request_context import RequestContext
from worktreed.base.errors import Failure
from worktreed.base.wire import Model, about
from worktreed.landing import land as landing
from worktreed.landing.land_request import LandedWorktree, LandOptions, Strategy
from worktreed.lifecycle.remove import KeptWorktree


class LandParams(PathParam):
    """The params of `land`."""

    ids: Annotated[
        list[str],
        about(
            "The ids, branches or paths of the worktrees to land, in order. If empty, the worktree "
            "that `path` is in lands."
        ),
    ] = []  # noqa: RUF012
    into: Annotated[
        str | None, about("The branch to land on. If null, each worktree lands on its target.")
    ] = None
    squash: Annotated[bool, about("If true, the work lands as one commit.")] = False
    merge: Annotated[bool, about("If true, the work lands through a merge commit.")] = False
    message: Annotated[
        str | None, about("The message of the squash or merge commit. If null, one is made.")
    ] = None
    no_check: Annotated[bool, about("If true, no check runs. An agent may not ask for that.")] = (
        False
    )
    no_fetch: Annotated[bool, about("If true, the target is not fetched first.")] = False
    keep: Annotated[bool, about("If true, the worktree stays, on the landed commit.")] = False
    push: Annotated[bool, about("If true, the target is pushed, never by force.")] = False
    dry_run: Annotated[
        bool,
        about(
            "If true, no check runs and no local branch moves, and the result says what would "
            "land. The target is still fetched."
        ),
    ] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.squash and self.merge:
            raise ValueError("choose either `squash` or `merge`")
        if self.message is not None and not (self.squash or self.merge):
            raise ValueError(
                "a message needs `squash` or `merge`, since a rebase keeps the old ones"
            )
        if self.message is not None and not self.message.strip():
            raise ValueError("the message is empty")


class LandResult(Model):
    """What `land` did. If nothing could land, it fails instead."""

    landed: Annotated[list[LandedWorktree], about("The worktrees that landed, in order.")]
    kept: Annotated[
        list[KeptWorktree], about("The worktrees that did not land, each with the reason.")
    ]
    undo: Annotated[
        str | None,
        about("The name, such as `@12`, by which `undo` takes this back. It is null in a dry run."),
    ]
    warnings: Annotated[
        list[str], about("Problems that did not stop the method, for a person to read.")
    ]
    dry_run: Annotated[bool, about("True if nothing was changed, as asked.")]


@method("land", changes=True)
async def land(context: RequestContext, params: LandParams) -> LandResult:
    """Test each worktree's work on top of its target, move the target there, and tidy up."""
    strategy: Strategy = "squash" if params.squash else "merge" if params.merge else "rebase"
    options = LandOptions(
        into=params.into,
        strategy=strategy,
        message=params.message,
        no_check=params.no_check,
        no_fetch=params.no_fetch,
        keep=params.keep,
        push=params.push,
        dry_run=params.dry_run,
    )
    is_real = not params.dry_run
    async with changing(
        context, params.path, recovering=is_real, moves_worktrees=is_real
    ) as change:
        outcome = await landing.land(change, params.ids, params.path, options)
        failures = [each.failure for each in outcome.refused]
        if failures and not outcome.landed:
            message = ". ".join(each.message for each in failures)
            quoted = [line for each in failures for line in each.quoted]
            raise Failure(failures[0].code, message, failures[0].hint, quoted)
        kept = [
            KeptWorktree(each.id, each.path, failure.code, failure.whole_message, failure.hint)
            for each, failure in zip(outcome.refused, failures, strict=True)
        ]
        return LandResult(outcome.landed, kept, change.name, change.warnings, params.dry_run)
