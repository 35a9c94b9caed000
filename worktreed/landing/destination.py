"""Works out where a worktree's commits go: onto which branch, and onto which of its commits.

The branch is the worktree's target (see worktrees/targets.py). It has a local ref, a
remote-tracking ref called its upstream, or both.
"""

from dataclasses import dataclass

from worktreed.base.errors import Code, Failure
from worktreed.base.suggestions import hint_with_suggestion
from worktreed.base.tasks import read_in_thread
from worktreed.git.refs import LOCAL, short_name
from worktreed.git.worktrees import Worktree
from worktreed.store.state import records_of
from worktreed.tracking.repo import Repo
from worktreed.worktrees.bases import Bases
from worktreed.worktrees.staleness import staleness_of
from worktreed.worktrees.targets import merge_bases, target_of


@dataclass(frozen=True, slots=True)
class Destination:
    """A worktree's target, as it was at one moment."""

    branch: str
    local_tip: str | None
    upstream_ref: str | None
    upstream_tip: str | None
    # New commits are built on this one. It is the upstream's if the local branch only lags it.
    onto: str
    # This is true if the local branch and its upstream each have commits that the other lacks.
    has_diverged: bool
    # These commits and their ancestors are not the worktree's own work, even if `onto` lacks them.
    not_own: tuple[str, ...]


async def destination_of(
    repo: Repo, bases: Bases, worktree: Worktree, into: str | None = None
) -> Destination:
    """Return the worktree's target, or else the branch `into`. Raise BASE_NOT_FOUND if none."""
    records = await records_of(repo)
    staleness = await staleness_of(repo, bases, worktree, records.get(worktree.token or ""))
    target = await target_of(repo, bases, records, worktree, staleness)
    if into is None and target is None:
        raise Failure(
            Code.BASE_NOT_FOUND,
            f"{worktree.id} has no target: there is no base branch",
            "name one with `git config worktreed.base BRANCH`",
        )
    refs = list(target.refs) if target and into is None else await _refs_named(bases, into or "")
    not_own = target.landed if target else ()
    # On another branch too, only the worktree's own commits land. A base is its own target.
    if target and list(target.refs) != refs and target.name != worktree.branch:
        not_own += target.tips
    return await _destination(repo, bases, refs, not_own)


async def _refs_named(bases: Bases, name: str) -> list[str]:
    if refs := bases.refs_of(short_name(name)):
        return refs
    known = {bases.split_remote(short_name(ref))[1] for ref in bases.refs.commits}
    hint = await read_in_thread(hint_with_suggestion, name, known, "name a branch")
    raise Failure(Code.BASE_NOT_FOUND, f"Branch '{name}' not found", hint)


async def _destination(
    repo: Repo, bases: Bases, refs: list[str], not_own: tuple[str, ...]
) -> Destination:
    tips = [bases.refs.commits[ref] for ref in refs]
    local_tip = tips[0] if refs[0].startswith(LOCAL) else None
    upstream_ref = None if refs[-1].startswith(LOCAL) else refs[-1]
    onto, has_diverged = tips[0], False
    if tips[0] != tips[-1]:
        shared = await merge_bases(repo, tips[0], tips[-1])
        onto = tips[-1] if shared == (tips[0],) else tips[0]
        has_diverged = shared not in ((tips[0],), (tips[-1],))
    return Destination(
        branch=bases.split_remote(short_name(refs[0]))[1],
        local_tip=local_tip,
        upstream_ref=upstream_ref,
        upstream_tip=tips[-1] if upstream_ref else None,
        onto=onto,
        has_diverged=has_diverged,
        not_own=(*not_own, *([tips[-1]] if has_diverged else [])),
    )
