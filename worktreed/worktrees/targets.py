"""This module finds a worktree's target, which is the branch that its work will land on.

The target is the *parent*: the branch that the worktree's branch was created from. Once the parent
has landed, the target is the parent's own target, and the parent's commits no longer count as the
worktree's. Without a parent, the target is the default base. A pull request's parent is the
request's own base. docs/diff.md states the whole rule.
"""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, replace

from worktreed.git.branch_start import (
    BranchStart,
    branch_that_made,
    is_tag,
    read_branch_start,
    renamed_branches,
)
from worktreed.git.history import is_on_mainline
from worktreed.git.location import Location
from worktreed.git.refs import LOCAL, short_name
from worktreed.git.runner import Git, GitFailure
from worktreed.git.tree_changes import changed_paths
from worktreed.git.trial_merges import trial_merges
from worktreed.git.worktrees import Worktree
from worktreed.store.state import WorktreeRecord
from worktreed.tracking import cache_topics
from worktreed.tracking.repo import Repo
from worktreed.worktrees import replaced_commits
from worktreed.worktrees.ancestry import is_ancestor, merge_bases
from worktreed.worktrees.bases import Bases
from worktreed.worktrees.merged import merged_target
from worktreed.worktrees.staleness import Staleness

Records = Mapping[str, WorktreeRecord]


@dataclass(frozen=True, slots=True)
class Target:
    """The branch that some work will land on, and the commits that are not part of that work."""

    # This maps the branch's local and remote-tracking refs to their commits. The first is the
    # target itself. What only the second has is upstream's work, and not the worktree's.
    refs: Mapping[str, str]
    # The work of these commits and their ancestors is in the branch, though as other commits.
    landed: tuple[str, ...] = ()
    # This one of `landed` only seems to have landed, so whatever leaves it out must say so.
    presumed: str | None = None

    @property
    def name(self) -> str:
        return short_name(next(iter(self.refs)))

    @property
    def tip(self) -> str:
        return next(iter(self.refs.values()))

    @property
    def tips(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.refs.values()))


async def target_of(
    repo: Repo, bases: Bases, records: Records, worktree: Worktree, staleness: Staleness
) -> Target | None:
    """Return the worktree's target, or None if the repository has no branch that could be one."""
    target = await target_of_branch_in(repo, bases, records, worktree)
    if (branch := worktree.branch or worktree.returns_to) and bases.is_long_lived(branch):
        return target
    merged = worktree.head if staleness.merged_into else None
    if (
        target
        and merged
        and (staleness.merged_by_request or await merged_target(repo, bases, target.refs, merged))
    ):
        return replace(target, landed=(merged,))
    if target and worktree.head:
        old_tips = await replaced_commits.replaced_in(repo, bases, worktree.head, target.tips)
        return _with_landed(target, *old_tips)
    return target


async def target_of_branch_in(
    repo: Repo, bases: Bases, records: Records, worktree: Worktree
) -> Target | None:
    """As `target_of`, but without asking whether the worktree's own commits have landed."""
    branch = worktree.branch or worktree.returns_to
    if branch and bases.is_long_lived(branch):
        return _target_named(bases, branch)
    record = records.get(worktree.token or "")
    if record and (record.adopted or branch not in (None, record.branch)):
        record = None
    return await _target_of_branch(repo, bases, records, branch, record, ())


def _with_landed(target: Target, *commits: str) -> Target:
    return replace(target, landed=(*target.landed, *commits)) if commits else target


async def fork_of(repo: Repo, head: str, target: Target) -> str | None:
    """Return the commit from which the work at `head` is measured, or None if there is none."""
    if not (forks := await merge_bases(repo, head, *target.tips)):
        return None
    if target.landed:
        # A landed commit takes the place of the merge base only if it is the later of the two.
        later = await merge_bases(repo, head, *target.tips, *target.landed)
        return forks[0] if forks[0] in later else later[0]
    return forks[0]


def _target_named(bases: Bases, name: str) -> Target | None:
    refs = bases.refs_of(name)
    return Target({ref: bases.refs.commits[ref] for ref in refs}) if refs else None


def _default_target(bases: Bases) -> Target | None:
    return next(filter(None, (_target_named(bases, name) for name in bases.names())), None)


async def _target_of_branch(
    repo: Repo,
    bases: Bases,
    records: Records,
    branch: str | None,
    record: WorktreeRecord | None,
    children: tuple[str | None, ...],
) -> Target | None:
    """Return a branch's target. `children` are the branches whose search has led to this one."""
    if record and record.base and bases.is_long_lived(_branch_named(bases, record.base)):
        return _target_named(bases, short_name(record.base)) or _default_target(bases)
    start = await start_of(repo, bases, branch)
    if record and record.base and record.pull_request:
        # The branch started at the request's last commit, but all of the request is its own work.
        start = BranchStart(record.base, taken=record.pull_request.merge_base)
    elif record and record.base:
        start = replace(start, name=record.base, taken=start.taken or record.start_commit)
    name = start.name
    if name == "HEAD":
        name = await _parent_behind_head(repo, bases, branch, start)
    if name is None:
        return await _without_parent(repo, bases, _default_target(bases), start, may_guess=False)
    return await _target_through_parent(repo, bases, records, branch, name, start, children)


async def _target_through_parent(
    repo: Repo,
    bases: Bases,
    records: Records,
    branch: str | None,
    name: str,
    start: BranchStart,
    children: tuple[str | None, ...],
) -> Target | None:
    """Return the target of a branch whose parent is, or was, called `name`."""
    # A remote's HEAD stands for the branch that it points at.
    symbolic = bases.refs.symbolic
    name = short_name(name)
    name = symbolic.get(f"refs/remotes/{name}") or symbolic.get(f"refs/remotes/{name}/HEAD") or name
    name = await _present_name(repo, bases, name, start)
    parent_branch, parent = _branch_named(bases, name), _target_named(bases, short_name(name))
    if parent_branch == branch or parent_branch in children:
        return _default_target(bases)
    if bases.is_long_lived(parent_branch):
        return parent or _default_target(bases)

    parent_record = next(
        (each for each in records.values() if each.branch == parent_branch and not each.adopted),
        None,
    )
    children = (*children, branch)
    if parent is None and (landing := await _landing_in_stack(repo, bases, parent_branch, start)):
        # The parent's reflog went with it, but the change log knows its own parent.
        assert landing.name
        beyond = await _target_through_parent(
            repo, bases, records, parent_branch, landing.name, landing, children
        )
    else:
        beyond = await _target_of_branch(
            repo, bases, records, parent_branch, parent_record, children
        )
    if parent is None:
        if beyond and (landed := await _taken_if_landed(repo, bases, parent_branch, start, beyond)):
            return _with_landed(beyond, *landed)
        was_tag = await repo.cached_by_topics(
            cache_topics.of_refs(f"refs/tags/{name}"), is_tag, repo.here.repo_location, name
        )
        may_guess = not (was_tag or await _landed_less(repo, parent_branch, start, beyond))
        return await _without_parent(repo, bases, beyond, start, may_guess=may_guess)
    tip = bases.refs.commits.get(f"{LOCAL}{branch}") or start.taken
    parent_start = await start_of(repo, bases, parent_branch)
    if beyond and await _has_landed(repo, bases, parent_branch, parent, beyond):
        # The child may also have commits that the parent gave up before it landed.
        beyond = _with_landed(beyond, parent.tip)
        if tip and start.taken and not await is_ancestor(repo, start.taken, parent.tip):
            old_tips = await replaced_commits.rewritten_in(
                repo, tip, parent.tips, parent_start.rewrites
            )
            may_guess = not (old_tips or parent_start.has_own_commit)
            beyond = _with_landed(beyond, *old_tips)
            return await _without_parent(repo, bases, beyond, start, may_guess=may_guess)
        return beyond
    if tip is None:
        return parent
    if beyond and await _has_landed_before(repo, parent_branch, parent_start, beyond):
        # The parent has gone on since it landed. That only concerns a child that has its new work.
        landed = await _taken_if_landed(repo, bases, parent_branch, start, beyond)
        shared = await merge_bases(repo, tip, *parent.tips)
        if landed and all(
            [await is_ancestor(repo, each, *beyond.tips, *landed) for each in shared]
        ):
            return _with_landed(beyond, *landed)
    rewritten = await replaced_commits.rewritten_in(repo, tip, parent.tips, parent_start.rewrites)
    return _with_landed(parent, *rewritten)


async def _has_landed_before(repo: Repo, branch: str, start: BranchStart, on: Target) -> bool:
    """Return whether `land` has put this very branch, and no earlier one of its name, on `on`."""
    for step in reversed(await replaced_commits.steps_of(repo, branch)):
        if step.into and step.old in start.later_tips:
            with contextlib.suppress(GitFailure):
                if await is_ancestor(repo, step.new, *on.tips):
                    return True
    return False


async def _landing_in_stack(
    repo: Repo, bases: Bases, parent: str, start: BranchStart
) -> BranchStart | None:
    """If `land` put a child's parent on a branch that is no base, return that branch and commit."""
    steps, default = await replaced_commits.steps_of(repo, parent), _default_target(bases)
    if start.taken is None or default is None:
        return None
    for index, step in reversed([*enumerate(steps)]):
        if step.into is None or bases.is_long_lived(step.into):
            continue
        old_tips = [each.old for each in steps[: index + 1]]
        # A child that has been rebased since has already taken its commits from that branch.
        for commit, taken in ((start.taken, step.new), (start.commit, start.taken)):
            with contextlib.suppress(GitFailure):
                # Another branch of the same name would share nothing with the child but the base.
                for shared in await merge_bases(repo, commit or taken, *old_tips):
                    if not await is_ancestor(repo, shared, *default.tips):
                        return BranchStart(step.into, taken=taken)
    return None


async def _landed_less(repo: Repo, parent: str, start: BranchStart, on: Target | None) -> bool:
    """Return whether `land` has replaced only the first of the commits that a child took."""
    for step in await replaced_commits.steps_of(repo, parent):
        with contextlib.suppress(GitFailure):
            if (
                step.into
                and start.taken
                and on
                and await is_ancestor(repo, step.old, start.taken)
                and not await is_ancestor(repo, step.old, *on.tips)
            ):
                return True
    return False


async def _taken_if_landed(
    repo: Repo, bases: Bases, parent: str, start: BranchStart, on: Target
) -> tuple[str, ...]:
    """Return what a child took from `parent`, if the change log shows that it has reached `on`."""
    if start.taken is None or not (steps := await replaced_commits.steps_of(repo, parent)):
        return ()
    successor = await replaced_commits.follow_steps(repo, steps, start.taken, on.tips)
    return (start.taken,) if await merged_target(repo, bases, on.refs, successor) else ()


def _branch_named(bases: Bases, name: str) -> str:
    return bases.split_remote(short_name(name))[1]


async def _present_name(repo: Repo, bases: Bases, name: str, start: BranchStart) -> str:
    """Return the name of the parent `name`, which differs if that branch has been renamed."""
    if start.commit is None or bases.refs_of(short_name(name)):
        return name
    # A rename changes the list of branches, so that list is all that the answer depends on.
    renamed = await repo.cached_by_topics(
        cache_topics.HISTORY, renamed_branches, repo.here.repo_location,
        tuple(bases.local_branches()),
    )  # fmt: skip
    return renamed.get((name, start.commit), name)


async def start_of(repo: Repo, bases: Bases, branch: str | None) -> BranchStart:
    if (ref := f"{LOCAL}{branch}") not in bases.refs.commits or branch is None:
        return BranchStart()
    return await repo.cached_by_topics(
        cache_topics.of_refs(ref, f"logs/{ref}"), read_branch_start, repo.here.repo_location, ref
    )


async def _parent_behind_head(
    repo: Repo, bases: Bases, branch: str | None, start: BranchStart
) -> str | None:
    """Return the branch that HEAD was on when `branch` was created from it, unless it is a base."""
    default = _default_target(bases)
    if (
        start.commit is None
        or default is None
        or await is_ancestor(repo, start.commit, *default.tips)
    ):
        return None
    others = tuple(each for each in bases.local_branches() if each != branch)
    # The answer lies in the past, so later commits on those branches do not change it.
    return await repo.cached_by_topics(
        cache_topics.HISTORY, branch_that_made, repo.here.repo_location, start.commit, start.time,
        others,
    )  # fmt: skip


async def _has_landed(repo: Repo, bases: Bases, branch: str, parent: Target, on: Target) -> bool:
    if not await merged_target(repo, bases, on.refs, *parent.tips):
        return False
    if (await start_of(repo, bases, branch)).has_own_commit:
        return True
    # A branch that has no commit yet is contained in its target too, but has not landed.
    for tip in on.tips:
        if await repo.cached_by_topics(
            cache_topics.HISTORY, is_on_mainline, repo.here.repo_location, parent.tip, tip
        ):
            return False
    return True


async def _without_parent(
    repo: Repo, bases: Bases, target: Target | None, start: BranchStart, *, may_guess: bool
) -> Target | None:
    """Return `target`, with the commits that the branch started from marked if they have landed.

    If they have not, they count as the branch's own, because landing it would bring them along.
    """
    if target is None or (taken := start.taken) is None:
        return target
    forks = await merge_bases(repo, taken, *target.tips)
    if forks in ((), (taken,)):
        return target
    if await merged_target(repo, bases, target.refs, taken):
        return _with_landed(target, taken)
    drivers = bases.config.merge_drivers
    for tip in target.tips if may_guess else ():
        with contextlib.suppress(GitFailure):
            if await repo.cached_by_topics(
                cache_topics.HISTORY, _seems_revised, repo.here.repo_location, forks[0], taken, tip,
                drivers,
            ):  # fmt: skip
                return replace(_with_landed(target, taken), presumed=taken)
    return target


async def _seems_revised(
    git: Git, repo_location: Location, fork: str, taken: str, tip: str, drivers: tuple[str, ...]
) -> bool:
    """Return whether `tip` seems to have another version of the work between `fork` and `taken`.

    A parent may be revised before it is squashed, and its last commit may no longer be known. But
    work that still merges cleanly has no other version there, whatever else changed in its files.
    """
    files = await changed_paths(git, repo_location, fork, taken)
    if not files <= await changed_paths(git, repo_location, fork, tip):
        return False
    with trial_merges(git, repo_location, drivers) as merges:
        return await merges.merged_trees([tip], taken) == [None]
