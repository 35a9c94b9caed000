"""Compares a worktree's work with its target, which is the branch that it will land on."""

from typing import Annotated

from worktreed.base.wire import Model, about


class BaseComparison(Model):
    """A worktree's work, measured from its merge base with the branch that it will land on."""

    ref: Annotated[str, about("The short name of that branch, such as `main`.")]
    ahead: Annotated[int, about("The number of the worktree's commits that the branch lacks.")]
    behind: Annotated[int, about("The number of the branch's commits that the worktree lacks.")]
    files: Annotated[
        int, about("The number of files changed, including uncommitted and untracked ones.")
    ]
    added: Annotated[int, about("The number of lines added in those files.")]
    deleted: Annotated[int, about("The number of lines deleted from those files.")]
    conflicts: Annotated[
        list[str],
        about("The paths that would conflict if all of the work were committed and merged."),
    ]
