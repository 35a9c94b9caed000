"""Implements `recover`, which repairs a checkout that git no longer recognises.

There are two causes. In a bare flip, `core.bare` has become true in a repository that has a
checkout. Or a variable such as `GIT_DIR` has leaked into the caller's environment, and points git
elsewhere. The result also lists the recent moves of HEAD, to show how HEAD got where it is.
"""

import os
from typing import Annotated

from worktreed.agents.sandbox_limits import require_writable
from worktreed.base.text import shell_word
from worktreed.base.wire import Model, about
from worktreed.git.history import read_reflog
from worktreed.git.refs import resolve_commit
from worktreed.git.runner import split_nul
from worktreed.tracking.repo import Repo
from worktreed.verdict.context import VerdictContext, VerdictRequest, load_verdict_context
from worktreed.verdict.signals import bare_flip

_MAX_HEAD_MOVES = 20


class HeadMove(Model):
    """One entry of HEAD's reflog."""

    commit: Annotated[str, about("The id of the commit that HEAD moved to.")]
    time: Annotated[int, about("When HEAD moved, in seconds since the Unix epoch.")]
    reason: Annotated[str, about("git's reflog message for the move.")]


class BareRepair(Model):
    """What `recover` found, and how to repair it."""

    bare_flip: Annotated[
        bool,
        about(
            "True if the repository has a checkout but was marked `core.bare=true` when the "
            "request began."
        ),
    ]
    repair: Annotated[
        list[str],
        about("The shell commands that undo the bare flip. The list is empty if there is no flip."),
    ]
    applied: Annotated[bool, about("True if this request ran the commands in `repair`.")]
    unset: Annotated[
        str | None,
        about(
            "A shell command that unsets the environment variables, such as `GIT_DIR`, that point "
            "git at another checkout, or null if there are none. Only the caller's own shell can "
            "run it."
        ),
    ]
    moves: Annotated[list[HeadMove], about("The last 20 moves of HEAD, newest first.")]


async def recover(repo: Repo, request: VerdictRequest, *, apply: bool) -> BareRepair:
    context = await load_verdict_context(repo, request)
    found = await bare_flip.read(context)
    repairs = await _repair_commands(context) if found.flipped else []
    if apply and repairs:
        await require_writable(request.caller, f"{repo.here.common_dir}/config")
        for repair in repairs:
            await repo.git.run_despite_locks(repo.here.repo_location, *repair)
    admin = repo.here.admin(repo.here.git_dir)
    has_commit = await resolve_commit(repo.git, admin, "HEAD")
    moves = await read_reflog(repo.git, admin, "HEAD", _MAX_HEAD_MOVES) if has_commit else ()
    return BareRepair(
        bare_flip=bool(found.flipped),
        repair=[" ".join(map(shell_word, ("git", *repair))) for repair in repairs],
        applied=apply and bool(repairs),
        unset=f"unset {' '.join(found.leaked)}" if found.leaked else None,
        moves=[HeadMove(move.commit, move.time, move.reason) for move in moves],
    )


async def _repair_commands(context: VerdictContext) -> list[tuple[str, ...]]:
    """Return git's arguments for each command that sets `core.bare` back to false.

    Each command names its config file, so that it works whatever state the repository and the
    caller's variables are in.
    """
    here, git = context.repo.here, context.repo.git
    files = []
    for git_dir in (here.common_dir, here.git_dir):
        arguments = ("config", "-z", "--show-origin", "--type=bool", "--get-all", "core.bare")
        found = split_nul((await git.read(here.admin(git_dir), *arguments, ok=(0, 1))).stdout)
        for origin, value in zip(found[::2], found[1::2], strict=True):
            if value == "true" and origin.startswith("file:"):
                files.append(os.path.normpath(os.path.join(git_dir, origin[5:])))
    return [
        ("config", "--file", file, "--replace-all", "core.bare", "false")
        for file in dict.fromkeys(files or [f"{here.common_dir}/config"])
    ]
