"""Defines what a caller asks of `land`, and what it is told about each worktree that landed."""

from dataclasses import dataclass
from typing import Annotated, Literal

from worktreed.base.wire import Model, about

Strategy = Literal["rebase", "squash", "merge"]


@dataclass(frozen=True, slots=True)
class LandOptions:
    """The options of one `land`. They apply to every worktree that it names."""

    into: str | None
    strategy: Strategy
    message: str | None
    no_check: bool
    no_fetch: bool
    keep: bool
    push: bool
    dry_run: bool


class WouldConflict(Model):
    """Another worktree, whose work would conflict with its target after a landing."""

    id: Annotated[str, about("The worktree's id.")]
    path: Annotated[str, about("The worktree's absolute path.")]
    files: Annotated[list[str], about("The paths that would conflict.")]


class LandedWorktree(Model, kw_only=True):
    """A worktree whose work has landed or, in a dry run, would land."""

    id: Annotated[str, about("The worktree's id, which is the name of its folder.")]
    path: Annotated[str, about("The worktree's absolute path.")]
    branch: Annotated[str | None, about("The worktree's branch, or null if its HEAD is detached.")]
    into: Annotated[str, about("The short name of the branch that received the work.")]
    before: Annotated[str, about("The id of the commit that `into` was at.")]
    after: Annotated[
        str, about("The id of the landed commit. A dry run's commit is only a trial, on no branch.")
    ]
    commits: Annotated[int, about("How many of the worktree's commits were taken.")]
    checked: Annotated[bool, about("True if a check ran, and so passed, on exactly `after`.")] = (
        False
    )
    pushed: Annotated[bool, about("True if `after` was pushed.")] = False
    removed: Annotated[bool, about("True if the worktree was moved to the trash.")] = False
    stays_because: Annotated[
        str | None, about("Why the worktree was not removed. It is null if it was, or with `keep`.")
    ] = None
    would_conflict: Annotated[
        list[WouldConflict] | None,
        about("In a dry run, the worktrees that would then conflict with `into`. Otherwise null."),
    ] = None
