"""Finds the worktree in which a pull request is checked out, without using the network."""

import re

from worktreed.git.config import Config
from worktreed.git.worktrees import Worktree
from worktreed.store.state import WorktreeRecord, records_of
from worktreed.tracking.repo import Repo
from worktreed.worktrees.bases import bases_of
from worktreed.worktrees.pull_request_names import RequestName
from worktreed.worktrees.remote_projects import remote_for

_REQUEST_REF = re.compile(r"refs/(?:pull|merge-requests)/([1-9][0-9]{0,8})/head")


async def find_request_worktree(repo: Repo, name: RequestName) -> Worktree | None:
    """Return the request's worktree, or None. A URL of another repository raises NOT_FOUND."""
    bases, records = await bases_of(repo), await records_of(repo)
    wanted = remote_for(bases, name), name.number
    for worktree in await repo.worktrees():
        if request_in(bases.config, worktree, records.get(worktree.token or "")) == wanted:
            return worktree
    return None


def request_in(
    config: Config, worktree: Worktree, record: WorktreeRecord | None
) -> tuple[str, int] | None:
    """Return the remote and the number of the request that the worktree was made to check out.

    A worktree that has since moved to another branch no longer has that request.
    """
    branch = worktree.branch or worktree.returns_to
    if record and record.pull_request and branch in (None, record.branch):
        return record.pull_request.remote, record.pull_request.number
    # `gh pr checkout` and `glab mr checkout` leave these settings too.
    match = _REQUEST_REF.fullmatch(config.get(f"branch.{branch}.merge") or "") if branch else None
    remote = config.get(f"branch.{branch}.remote")
    return (remote, int(match[1])) if match and remote else None
