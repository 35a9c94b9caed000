"""This module fetches the branches that a create or a cleanup needs.

A fetch never prompts the user, and never waits past its timeout.
"""

from collections import defaultdict
from collections.abc import Iterable

import anyio

from worktreed.base.errors import Failure, operational_failure
from worktreed.git.refs import LOCAL, REMOTE
from worktreed.git.runner import ANY_STATUS, GitFailure
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.names import is_branch_name
from worktreed.worktrees.bases import Bases

_FETCH_OPTIONS = (
    "--quiet",
    "--no-tags",
    "--no-prune",
    "--no-write-fetch-head",
    "--no-recurse-submodules",
    "--no-auto-gc",
    # Without this, a mirror's configured refspec would also overwrite local branches.
    "--refmap=",
)
# After a forced push, the reflog of a remote-tracking ref may be the only way to find its old
# commits. A bare repository keeps no reflogs unless it is told to.
_WITH_REFLOGS = {"core.logAllRefUpdates": "true"}
# git prints these errors when it collides with another fetch, or meets a worktree that is still
# being added. Both are worth a retry.
_TRANSIENT_ERRORS = (b"cannot lock ref", b"unable to update local ref", b"worktrees/")
_RETRY_PAUSES_S = (0.05, 0.2, 0.5, 0)


async def fetch(change: ChangeContext, bases: Bases, names: Iterable[str]) -> set[str]:
    """Fetch the named branches. Return the remote-tracking refs whose branches the remote deleted.

    Those refs are not pruned, because each may be the last copy of its commits. A failed fetch is
    only a warning, because the command can go on with the last known refs.
    """
    wanted, deleted_remote_refs = defaultdict(list), set()
    for name in dict.fromkeys(names):
        remote, branch = bases.split_remote(name)
        remote = remote or bases.remote_of(branch)
        if remote and await is_branch_name(change.git, branch):
            wanted[remote].append(branch)
    for remote, branches in wanted.items():
        await change.progress(f"Fetching from {remote}")
        try:
            deleted_remote_refs |= await _fetch_from(change, bases, remote, branches)
        except Failure as failure:
            cause = failure.message
            change.warn(f"could not fetch from {remote}, so its last known state is used: {cause}")
    change.deleted_remote_refs |= deleted_remote_refs
    return deleted_remote_refs


async def _fetch_from(
    change: ChangeContext, bases: Bases, remote: str, branches: list[str]
) -> set[str]:
    # A remote's URL may be relative to the main checkout.
    main = (await change.repo.worktrees())[0].path
    tracking_refs = {LOCAL + branch: f"{REMOTE}{remote}/{branch}" for branch in branches}
    # Ask which branches exist first, because one missing branch would fail the whole fetch.
    listed = await _over_network(change, main, "ls-remote", "--heads", "--", remote, *tracking_refs)
    tips = {line.partition("\t")[2]: line.partition("\t")[0] for line in listed.split("\n")}
    if refspecs := [
        f"+{ref}:{tracking_ref}"
        for ref, tracking_ref in tracking_refs.items()
        if ref in tips and tips[ref] != bases.refs.commits.get(tracking_ref)
    ]:
        await _over_network(change, main, "fetch", *_FETCH_OPTIONS, "--", remote, *refspecs)
    return {
        tracking_ref for ref, tracking_ref in tracking_refs.items() if ref not in tips
    } & bases.refs.commits.keys()


async def _over_network(change: ChangeContext, where: str, *args: str) -> str:
    """Run a git command that contacts a remote, retry transient errors, and return its output."""
    timeout_s = change.git.tuning.fetch_timeout
    for pause in _RETRY_PAUSES_S:
        try:
            result = await change.git.run(
                where, *args, config=_WITH_REFLOGS, ok=ANY_STATUS, timeout=timeout_s
            )
        except GitFailure:
            raise operational_failure(
                f"no answer in {timeout_s:g} s (WORKTREED_FETCH_TIMEOUT)", ""
            ) from None
        if result.status == 0:
            return result.text
        if not any(error in result.stderr for error in _TRANSIENT_ERRORS):
            break
        await anyio.sleep(pause)
    raise operational_failure(result.error_summary, "")
