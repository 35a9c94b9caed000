"""This module fetches the branches that a create or a cleanup needs.

A fetch never prompts the user, and never waits past its timeout.
"""

import re
from collections import defaultdict
from collections.abc import Iterable

import anyio

from worktreed.base.errors import Failure, operational_failure
from worktreed.base.text import shell_word
from worktreed.git.location import Location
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
_REMOTE_HEAD = re.compile(rf"^ref: {LOCAL}(\S+)\tHEAD$", re.MULTILINE)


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
            absent = await _fetch_from(change, bases, remote, branches)
            deleted_remote_refs |= absent & bases.refs.commits.keys()
            if remote == bases.remotes[0] and f"{REMOTE}{remote}/{bases.default_branch}" in absent:
                await _follow_renamed_default(change, bases, remote)
        except Failure as failure:
            cause = failure.message
            change.warn(f"could not fetch from {remote}, so its last known state is used: {cause}")
    change.deleted_remote_refs |= deleted_remote_refs
    return deleted_remote_refs


async def remote_tags(change: ChangeContext, remote: str, names: list[str]) -> list[str]:
    """Return those of the named tags that the remote has, without fetching them."""
    refs = {f"refs/tags/{name}": name for name in names}
    where = await _where_to_fetch(change)
    listed = await _over_network(change, where, "ls-remote", "--tags", "--", remote, *refs)
    return [name for ref, name in refs.items() if ref in listed.split()]


async def _follow_renamed_default(change: ChangeContext, bases: Bases, remote: str) -> None:
    """Fetch the default branch under its new name, and record that name as the remote's HEAD.

    The remote is asked for its HEAD only now, because that makes it list all its refs, and those
    can include one for each pull request.
    """
    old, prefix = bases.default_branch, f"{REMOTE}{remote}/"
    came_from_remote = (
        f"{prefix}{old}" in bases.refs.commits
        or bases.config.get(f"branch.{old}.remote") == remote
        or bases.config.is_true("core.bare")
    )
    if not (old and came_from_remote):
        return
    where = await _where_to_fetch(change)
    listed = await _over_network(change, where, "ls-remote", "--symref", "--", remote, "HEAD")
    head = _REMOTE_HEAD.search(listed)
    if not head or not await is_branch_name(change.git, new := head[1]):
        return
    if await _fetch_from(change, bases, remote, [new]):
        return
    await change.git.run(
        change.repo_location, "symbolic-ref", "-m", f"worktreed: {remote} no longer has {old}",
        f"{prefix}HEAD", prefix + new, config=_WITH_REFLOGS,
    )  # fmt: skip
    advice = ""
    if LOCAL + old in bases.refs.commits and LOCAL + new not in bases.refs.commits:
        advice = (
            f"; your own {old} counts again once you rename it: "
            f"git branch -m {shell_word(old)} {shell_word(new)} && "
            f"git branch -u {shell_word(f'{remote}/{new}')} {shell_word(new)}"
        )
    change.warn(f"the default branch of {remote} is now {new}, and no longer {old}{advice}")


async def _where_to_fetch(change: ChangeContext) -> Location | str:
    """Return the main checkout, to which a remote's URL may be relative, or else the repository.

    With `safe.bareRepository=explicit`, git accepts a git directory only if it is named as one.
    """
    here = change.repo.here
    main = here.root if here.root and not here.linked else (await change.repo.worktrees())[0].path
    return change.repo_location if main == here.common_dir else main


async def _fetch_from(
    change: ChangeContext, bases: Bases, remote: str, branches: list[str]
) -> set[str]:
    """Fetch the branches. Return the remote-tracking names of those that the remote lacks."""
    main = await _where_to_fetch(change)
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
    return {tracking_ref for ref, tracking_ref in tracking_refs.items() if ref not in tips}


async def _over_network(change: ChangeContext, where: Location | str, *args: str) -> str:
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


async def list_remote_refs(change: ChangeContext, remote: str, *patterns: str) -> dict[str, str]:
    """Return the commit of each of the remote's refs that match, or raise if it cannot be asked."""
    where = await _where_to_fetch(change)
    listed = await _over_network(change, where, "ls-remote", "--", remote, *patterns)
    return {line.partition("\t")[2]: line.partition("\t")[0] for line in listed.split("\n")}


async def fetch_objects(change: ChangeContext, remote: str, *refs: str) -> None:
    """Fetch the commits of the remote's refs without storing any ref, or raise if that fails."""
    where = await _where_to_fetch(change)
    await _over_network(change, where, "fetch", *_FETCH_OPTIONS, "--", remote, *refs)
