"""Defines one worktree's row, as `list`, `status` and `subscribe` give it."""

from typing import Annotated

from worktreed.agents.presence import Agent
from worktreed.base.wire import Model, about
from worktreed.forge.branch_requests import PullRequest
from worktreed.status.attention import Attention, Landing
from worktreed.status.base_comparison import BaseComparison
from worktreed.status.ports import Port
from worktreed.worktrees.staleness import WorktreeStage


class LastCommit(Model):
    """The commit that a worktree has checked out."""

    time: Annotated[int, about("The committer time, in seconds since the Unix epoch.")]
    subject: Annotated[str, about("The subject line of the commit's message.")]


class ListedWorktree(Model, kw_only=True):
    """One worktree's row of `list`. A value that could not be read is null, and never zero."""

    id: Annotated[
        str, about("The name of the worktree's folder. Two worktrees can have the same id.")
    ]
    path: Annotated[str, about("The absolute path of the worktree, as git has it on record.")]
    repo: Annotated[
        str, about("The absolute path of the main checkout, or of the repository if that is bare.")
    ]
    branch: Annotated[
        str | None,
        about(
            "The branch that is checked out. It is null for a detached HEAD or a bare repository."
        ),
    ]
    head: Annotated[
        str | None, about("The id of the commit that is checked out, or null if there is none.")
    ]
    is_main: Annotated[
        bool, about("True for the main checkout, or for the bare repository in its place.")
    ]
    bare: Annotated[
        bool, about("True if this row is a bare repository, which has no files checked out.")
    ]
    status: Annotated[
        WorktreeStage, about("Whether the worktree is merged, orphaned, stale or active.")
    ]
    merged_into: Annotated[
        str | None,
        about(
            "The base branch that has all of the worktree's own commits. It is null unless "
            "`status` is MERGED."
        ),
    ]
    stale: Annotated[
        bool,
        about(
            "True if the age is 3 days or more, which is before `status` becomes STALE. It is "
            "always false for the main checkout and for a worktree on a base branch."
        ),
    ]
    age_seconds: Annotated[
        int | None,
        about(
            "The seconds since the last commit, or since the worktree was created if it has no "
            "commit of its own. It is null if that is unknown."
        ),
    ]
    last_commit: Annotated[
        LastCommit | None,
        about("The commit that is checked out, or null if there is none or it could not be read."),
    ]
    dirty_count: Annotated[
        int | None,
        about(
            "The number of lines that `git status --porcelain` prints, or null if `git status` "
            "could not be read."
        ),
    ]
    upstream: Annotated[
        str | None,
        about(
            "The branch's upstream, such as `origin/main`. It is null if there is none, or if "
            "`git status` could not be read."
        ),
    ]
    upstream_gone: Annotated[
        bool, about("True if the branch has an upstream configured that no longer exists.")
    ]
    ahead: Annotated[
        int | None,
        about(
            "The number of commits that the upstream lacks. It is 0 without a live upstream, and "
            "null if `git status` could not be read."
        ),
    ]
    behind: Annotated[
        int | None,
        about(
            "The number of the upstream's commits that the branch lacks. It is 0 without a live "
            "upstream, and null if `git status` could not be read."
        ),
    ]
    port_offset: Annotated[
        int, about("The number that the worktree's servers add to their usual ports.")
    ]
    owner: Annotated[
        str | None,
        about(
            "The name that was given with `--owner`, or the creating agent as `NAME (pid N)`. It "
            "is null if there is no owner, or if that agent has exited."
        ),
    ]
    agents: Annotated[
        list[Agent],
        about(
            "The agents in the worktree and the other processes that claim it, including the "
            "caller's own."
        ),
    ]
    locked: Annotated[bool, about("True if the worktree is locked, as by `git worktree lock`.")]
    lock_reason: Annotated[
        str | None,
        about("The reason for the lock, or null if there is no lock or no reason was given."),
    ]
    lock_lapsed: Annotated[
        bool,
        about(
            "True if the lock was left by a Claude Code process that has ended. Such a lock does "
            "not stop `remove` or `cleanup`."
        ),
    ]
    operation: Annotated[
        str | None,
        about(
            "The git operation that is paused in the worktree, such as `rebase` or `merge`, or "
            "null if there is none."
        ),
    ]
    missing: Annotated[bool, about("True if nothing exists at `path` any more.")]
    moved_to: Annotated[
        str | None,
        about(
            "The path at which a missing worktree was found. It is null if the worktree is not "
            "missing, or was not found."
        ),
    ]
    problem: Annotated[
        str | None,
        about("Why the worktree could not be read in full, or null if there was no problem."),
    ]
    base: Annotated[
        BaseComparison | None,
        about(
            "The worktree's work, compared with the branch that it will land on. It is null if "
            "there is no such branch, or if the comparison failed."
        ),
    ]
    conflicts_with: Annotated[
        list[str],
        about(
            "The other worktrees whose work conflicts with this one's. Each is given by its id, or "
            "by its path if the id is not unique."
        ),
    ]
    attention: Annotated[
        list[Attention], about("The reasons why the worktree needs a person, most urgent first.")
    ]
    landing: Annotated[
        Landing | None, about("How far the worktree is on its way to landing, or null if not yet.")
    ]
    current: Annotated[bool, about("True if the request's path is in this worktree.")]
    last_activity: Annotated[
        int | None,
        about(
            "The time of the latest commit, edit or agent's event, or of the worktree's creation, "
            "in seconds since the Unix epoch. It is null if none is known."
        ),
    ]
    ports: Annotated[
        list[Port],
        about(
            "The worktree's named ports, and the other TCP ports on which its processes listen, "
            "lowest first."
        ),
    ]
    pull_request: Annotated[
        PullRequest | None,
        about(
            "The branch's pull request. It is null if there is none, and also unless `pr` or "
            "`worktreed.pullRequests` asks for it."
        ),
    ] = None
