"""`recover`: the way back from a bare flip or leaked variables, and how HEAD got where it is."""

import os

from worktreed.base.text import shell_word
from worktreed.base.wire import Model
from worktreed.git.history import read_reflog
from worktreed.git.refs import resolve_commit
from worktreed.git.runner import records
from worktreed.tracking.facts import Repo
from worktreed.verdict.context import VerdictContext, VerdictRequest, load_verdict_context
from worktreed.verdict.signals import bare_flip

_MOVES = 20


class HeadMove(Model):
    commit: str
    time: int
    reason: str


class BareRepair(Model):
    bare_flip: bool
    # The commands that undo the flip.
    repair: list[str]
    applied: bool
    # Only the caller's own shell can run this.
    unset: str | None
    # Newest first.
    moves: list[HeadMove]


async def recover(repo: Repo, request: VerdictRequest, *, apply: bool) -> BareRepair:
    context = await load_verdict_context(repo, request)
    found = await bare_flip.read(context)
    repairs = await _repairs(context) if found.flipped else []
    if apply:
        for repair in repairs:
            await repo.git.run_despite_locks(repo.here.shared, *repair)
    admin = repo.here.admin(repo.here.git_dir)
    born = await resolve_commit(repo.git, admin, "HEAD")
    moves = await read_reflog(repo.git, admin, "HEAD", _MOVES) if born else ()
    return BareRepair(
        bare_flip=bool(found.flipped),
        repair=[" ".join(map(shell_word, ("git", *repair))) for repair in repairs],
        applied=apply and bool(repairs),
        unset=f"unset {' '.join(found.leaked)}" if found.leaked else None,
        moves=[HeadMove(move.commit, move.time, move.reason) for move in moves],
    )


async def _repairs(context: VerdictContext) -> list[tuple[str, ...]]:
    """By file, which works whatever state the repository and the caller's variables are in."""
    here, git = context.repo.here, context.repo.git
    files = []
    for git_dir in (here.common_dir, here.git_dir):
        asked = ("config", "-z", "--show-origin", "--type=bool", "--get-all", "core.bare")
        found = records((await git.read(here.admin(git_dir), *asked, ok=(0, 1))).stdout)
        for origin, value in zip(found[::2], found[1::2], strict=True):
            if value == "true" and origin.startswith("file:"):
                files.append(os.path.normpath(os.path.join(git_dir, origin[5:])))
    return [
        ("config", "--file", file, "--replace-all", "core.bare", "false")
        for file in dict.fromkeys(files or [f"{here.common_dir}/config"])
    ]
