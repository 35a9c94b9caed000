"""Works out where a worktree's commits go: onto which branch, and onto which of its commits.

The branch is the worktree's target (see worktrees/targets.py). It has a local ref, a
remote-tracking ref called its upstream, or both.
"""

from dataclasses import dataclass, replace

from worktreed.base.errors import Code, Failure
from worktreed.base.suggestions import hint_with_suggestion
from worktreed.base.tasks import map_concurrently, read_in_thread
from worktreed.base.text import shell_word
from worktreed.git.refs import LOCAL, short_name
from worktreed.git.runner import GitFailure
from worktreed.git.tree_changes import changed_paths
from worktreed.git.worktrees import Worktree
from worktreed.store.state import records_of
from worktreed.tracking import cache_topics
from worktreed.tracking.repo import Repo
from worktreed.worktrees.ancestry import is_ancestor, merge_bases
from worktreed.worktrees.bases import Bases
from worktreed.worktrees.replaced_commits import replaced_in
from worktreed.worktrees.staleness import staleness_of
from worktreed.worktrees.targets import Target, target_of, target_of_branch_in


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
    # Whatever builds on this destination gives these warnings.
    warnings: tuple[str, ...] = ()


async def destination_of(
    repo: Repo, bases: Bases, worktree: Worktree, into: str | None = None
) -> Destination:
    """Return the worktree's target, or else the branch `into`. Raise BASE_NOT_FOUND if none."""
    target = await _target_of(repo, bases, worktree)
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
    destination = await _destination(repo, bases, refs, not_own)
    if target and target.presumed and worktree.head:
        commit = target.presumed[:12]
        warning = (
            f"the commits of {worktree.id} up to {commit} are left out: they came from its parent, "
            f"and {target.name} seems to have another version of them; to keep them: "
            f"git branch NAME {commit}"
        )
        if await is_ancestor(repo, target.presumed, worktree.head):
            return replace(destination, warnings=(warning,))
    return destination


async def _target_of(repo: Repo, bases: Bases, worktree: Worktree) -> Target | None:
    """Return what `target_of` does, with a quicker test of whether the work is merged.

    Work that was squashed into the target has changed the same files there. If no file is shared,
    the worktree's reflogs need not be read, and no merge need be tried.
    """
    records, head = await records_of(repo), worktree.head
    target = await target_of_branch_in(repo, bases, records, worktree)
    if target is None or head is None or target.name == worktree.branch:
        return target
    for tip in target.tips:
        if await _change_the_same_file(repo, head, tip):
            staleness = await staleness_of(repo, bases, worktree, records.get(worktree.token or ""))
            return await target_of(repo, bases, records, worktree, staleness)
    old_tips = await replaced_in(repo, bases, head, target.tips)
    return replace(target, landed=(*target.landed, *old_tips))


async def _change_the_same_file(repo: Repo, head: str, tip: str) -> bool:
    forks = await merge_bases(repo, head, tip)
    if len(forks) != 1 or forks[0] in (head, tip):
        return len(forks) > 1

    async def changed_since_fork(commit: str) -> set[str]:
        return await repo.cached_by_topics(
            cache_topics.HISTORY, changed_paths, repo.here.repo_location, forks[0], commit
        )

    try:
        ours, theirs = await map_concurrently(changed_since_fork, (head, tip))
    except GitFailure:
        # A partial clone may lack the trees until the build fetches them.
        return True
    return not ours.isdisjoint(theirs)


async def rebase_command(
    repo: Repo, head: str, onto: str, not_own: tuple[str, ...], name: str
) -> str:
    """Return git's arguments for rebasing only the own commits onto `onto`, called `name`."""
    plain = await merge_bases(repo, head, onto)
    forks = await merge_bases(repo, head, onto, *not_own)
    if left_out := [fork for fork in forks if fork not in plain]:
        return f"rebase --onto {shell_word(name)} {left_out[0][:12]}"
    return f"rebase {shell_word(name)}"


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
