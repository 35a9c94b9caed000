"""Fetches the branches that a command needs: never a prompt, never a wait past the deadline."""

from collections import defaultdict
from collections.abc import Iterable

import anyio

from worktreed.base.errors import Failure, operational
from worktreed.git.refs import LOCAL, REMOTE
from worktreed.git.runner import ANY_STATUS, GitFailure
from worktreed.lifecycle.change import ChangeContext
from worktreed.lifecycle.names import is_branch_name
from worktreed.worktrees.bases import Bases

_QUIETLY = (
    "--quiet",
    "--no-tags",
    "--no-prune",
    "--no-write-fetch-head",
    "--no-recurse-submodules",
    "--no-auto-gc",
    # Or a mirror's own refspec would overwrite local branches along the way.
    "--refmap=",
)
# After a forced push, a remote ref's reflog may be all that leads to its old commits. A bare
# repository keeps none unless asked.
_WITH_REFLOGS = {"core.logAllRefUpdates": "true"}
# What git says when it collides with another fetch, or meets a worktree that is being added.
_PASSING = (b"cannot lock ref", b"unable to update local ref", b"worktrees/")
_RETRY_PAUSES_S = (0.05, 0.2, 0.5, 0)


async def fetch(change: ChangeContext, bases: Bases, names: Iterable[str]) -> set[str]:
    """Returns the remote refs whose branches are gone. They stay, since each may be the last copy.

    A failure is a warning: the last known refs still serve.
    """
    wanted, gone = defaultdict(list), set()
    for name in dict.fromkeys(names):
        remote, branch = bases.split_remote(name)
        remote = remote or bases.remote_of(branch)
        if remote and await is_branch_name(change.git, branch):
            wanted[remote].append(branch)
    for remote, branches in wanted.items():
        await change.progress(f"Fetching from {remote}")
        try:
            gone |= await _fetch_from(change, bases, remote, branches)
        except Failure as failure:
            cause = failure.message
            change.warn(f"could not fetch from {remote}, so its last known state is used: {cause}")
    change.gone_refs |= gone
    return gone


async def _fetch_from(
    change: ChangeContext, bases: Bases, remote: str, branches: list[str]
) -> set[str]:
    # A remote's URL may be relative to the main checkout.
    main = (await change.repo.worktrees())[0].path
    copies = {LOCAL + branch: f"{REMOTE}{remote}/{branch}" for branch in branches}
    # Asked first, because a name that the remote lacks would fail the whole fetch.
    listed = await _over_network(change, main, "ls-remote", "--heads", "--", remote, *copies)
    tips = {line.partition("\t")[2]: line.partition("\t")[0] for line in listed.split("\n")}
    if refspecs := [
        f"+{ref}:{copy}"
        for ref, copy in copies.items()
        if ref in tips and tips[ref] != bases.refs.commits.get(copy)
    ]:
        await _over_network(change, main, "fetch", *_QUIETLY, "--", remote, *refspecs)
    return {copy for ref, copy in copies.items() if ref not in tips} & bases.refs.commits.keys()


async def _over_network(change: ChangeContext, where: str, *args: str) -> str:
    deadline = change.git.tuning.fetch_timeout
    for pause in _RETRY_PAUSES_S:
        try:
            done = await change.git.run(
                where, *args, config=_WITH_REFLOGS, ok=ANY_STATUS, timeout=deadline
            )
        except GitFailure:
            raise operational(
                f"no answer in {deadline:g} s (WORKTREED_FETCH_TIMEOUT)", ""
            ) from None
        if done.status == 0:
            return done.text
        if not any(sign in done.stderr for sign in _PASSING):
            break
        await anyio.sleep(pause)
    raise operational(done.complaint, "")
