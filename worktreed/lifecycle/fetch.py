"""Fetches the branches that a command needs: never a prompt, never a wait past the deadline."""

from collections import defaultdict
from collections.abc import Iterable

import anyio

from worktreed.git.runner import ANY_STATUS, GitFailure
from worktreed.lifecycle.change import Change
from worktreed.lifecycle.names import is_branch_name
from worktreed.status.bases import Bases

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
# What git says when it collides with another fetch, or meets a worktree that is being added.
_PASSING = (b"cannot lock ref", b"unable to update local ref", b"worktrees/")
_RETRY_PAUSES_S = (0.05, 0.2, 0.5, 0)


async def fetch(change: Change, bases: Bases, names: Iterable[str]) -> None:
    """A failure is a warning: the last known refs still serve."""
    wanted = defaultdict(list)
    for name in dict.fromkeys(names):
        remote, branch = bases.split_remote(name)
        remote = remote or bases.remote_of(branch)
        if remote and await is_branch_name(change.git, branch):
            # A pattern, because an exact name that the remote lacks would fail the whole fetch.
            wanted[remote].append(f"+refs/heads/{branch}*:refs/remotes/{remote}/{branch}*")
    for remote, refspecs in wanted.items():
        await change.progress(f"Fetching from {remote}")
        if cause := await _fetch_from(change, remote, refspecs):
            change.warn(f"could not fetch from {remote}, so its last known state is used: {cause}")


async def _fetch_from(change: Change, remote: str, refspecs: list[str]) -> str | None:
    deadline = change.git.tuning.fetch_timeout
    # A remote's URL may be relative to the main checkout.
    main = (await change.repo.worktrees())[0]
    for pause in _RETRY_PAUSES_S:
        try:
            done = await change.git.run(
                main.path, "fetch", *_QUIETLY, "--", remote, *refspecs,
                ok=ANY_STATUS, timeout=deadline,
            )  # fmt: skip
        except GitFailure:
            return f"no answer in {deadline:g} s (WORKTREED_FETCH_TIMEOUT)"
        if done.status == 0:
            return None
        if not any(sign in done.stderr for sign in _PASSING):
            break
        await anyio.sleep(pause)
    return done.complaint
