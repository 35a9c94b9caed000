"""Builds the commit that a landing or a sync moves a branch to: by rebase, squash or merge.

A build only adds objects to the repository. It changes no ref and no checkout, so a conflict leaves
nothing to abort. A dry run builds the same trees, but signs nothing and runs no hook.
"""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial

from worktreed.base.errors import Code, Failure
from worktreed.base.tasks import run_both
from worktreed.base.text import abbreviated_list
from worktreed.git.config import Config, read_config
from worktreed.git.scratch_objects import empty_object_id, hash_name_of
from worktreed.landing import commit_messages
from worktreed.landing.new_commits import CommitWriter, NewCommit
from worktreed.landing.own_commits import (
    OwnCommit,
    OwnCommits,
    OwnHistory,
    compare_patches,
    holds_others_commits,
    read_own_history,
)
from worktreed.landing.tree_merges import MergedTree, TreeMerger, tree_merger
from worktreed.lifecycle.change_context import ChangeContext

_LEADING_BLANK_LINES = re.compile(rb"\A(?:[ \t\r]*\n)+")
_MAX_PATHS_NAMED = 20


@dataclass(frozen=True, slots=True)
class Built:
    """The result of a build. `commit` is the commit that was built on if nothing is new."""

    commit: str
    # This is the number of the worktree's commits that were taken.
    count: int


class Conflict(Failure):
    """Raised when a person has to combine the two sides. `paths` are the files concerned."""

    def __init__(self, message: str, paths: Sequence[str]) -> None:
        hint = "rebase the branch onto its target with git, resolve the conflicts, then try again"
        named = abbreviated_list(list(paths), _MAX_PATHS_NAMED)
        super().__init__(Code.MERGE_CONFLICT, f"{message} {named}", hint)
        self.paths = list(paths)


class MergeCommitInTheWay(Conflict):
    """Raised when a rebase would drop what a merge commit changed. A squash or merge keeps it."""


@dataclass(frozen=True, slots=True)
class _Build:
    """The inputs of one build, and its steps."""

    change: ChangeContext
    config: Config
    own: OwnCommits
    onto: str
    dry_run: bool
    history: OwnHistory
    # This is the tree of `onto`.
    tree: str
    merger: TreeMerger

    @property
    def writer(self) -> CommitWriter:
        git, scratch = self.change.git, self.merger.scratch
        return CommitWriter(git, self.config, self.own.location, scratch, self.dry_run)

    async def holds_others_commits(self) -> bool:
        return await holds_others_commits(self.change.git, self.own, self.history, self.onto)

    async def merge_all_work(self) -> MergedTree:
        """Merge the sum of the own commits, with whatever their merges changed, into `onto`."""
        if self.history.starts == [self.onto]:
            return MergedTree(self.history.trees[self.own.head], is_clean=True)
        ours = self.merger.with_ancestors(self.onto, self.tree, self.own.not_own)
        return await self.merger.merge(ours, self.own.head, attributes_from=self.onto)

    def clean_tree(self, merged: MergedTree) -> str:
        if not merged.is_clean:
            raise Conflict(f"{self.own.name} conflicts with its target in", merged.conflicts)
        return merged.tree

    async def commit_with_hook(self, parent: str, commit: NewCommit) -> str:
        message = commit.message
        if not self.dry_run:
            message = await commit_messages.pass_through_hook(
                self.change, self.config, self.own, message, commit.author, self.merger.scratch
            )
        edited = NewCommit(commit.tree, commit.author, message, commit.second_parent)
        return await self.writer.write(parent, [edited])

    async def rebase(self, already_applied: set[str]) -> Built:
        merges = [commit for commit in self.history.commits if commit.is_merge]
        try:
            kept, new = await self._replay_what_is_missing(already_applied)
            if merges:
                await self._require_merges_kept(merges, kept, new)
        except Conflict as conflict:
            if not merges:
                raise
            if self.onto in self.history.starts and not await self.holds_others_commits():
                self.change.warn(
                    f"{self.own.name} keeps its merge commits, because a rebase would lose what "
                    "they changed or resolved"
                )
                return Built(self.own.head, len(self.history.commits))
            if isinstance(conflict, MergeCommitInTheWay):
                raise
            self.clean_tree(await self.merge_all_work())
            raise self._merge_commit_in_the_way(conflict.paths) from None
        commit = await self.writer.write(kept[-1].id if kept else self.onto, new)
        return Built(commit, len(kept) + len(new))

    async def _replay_what_is_missing(
        self, already_applied: set[str]
    ) -> tuple[list[OwnCommit], list[NewCommit]]:
        """Replay without the commits whose patches the target has had, unless it lacks them now.

        git drops them even if the target has reverted them, or if its patches differ in whitespace.
        Here the branch is deleted afterwards, so the change would be lost.
        """
        replayed = await self._replay(already_applied)
        dropped = [each.label for each in self.history.commits if each.id in already_applied]
        if not dropped:
            return replayed
        whole, tree = await self.merge_all_work(), self._last_tree(*replayed)
        if whole.is_clean and whole.tree == tree:
            return replayed
        try:
            complete = await self._replay(set())
            if self._last_tree(*complete) == tree:
                return replayed
            replayed, outcome = complete, "what it now lacks of that is applied again"
        except Conflict:
            outcome = "it has changed those lines since, and its version stays"
        self.change.warn(
            f"the target of {self.own.name} once took the same patch as "
            f"{abbreviated_list(dropped)}; {outcome}"
        )
        return replayed

    def _last_tree(self, kept: list[OwnCommit], new: list[NewCommit]) -> str:
        return new[-1].tree if new else kept[-1].tree if kept else self.tree

    async def _replay(self, already_applied: set[str]) -> tuple[list[OwnCommit], list[NewCommit]]:
        """Return the commits that are on `onto` as they are, and the ones to write after those."""
        kept: list[OwnCommit] = []
        new: list[NewCommit] = []
        tip, tree = self.onto, self.tree
        empty_tree = empty_object_id("tree", hash_name_of(tip))
        for commit in self.history.without_merges:
            old_tree = self.history.trees[commit.parents[0]] if commit.parents else empty_tree
            started_empty = old_tree == commit.tree
            if commit.id in already_applied and not started_empty:
                continue
            if not new and commit.parents == (tip,):
                kept.append(commit)
                tip, tree = commit.id, commit.tree
                continue
            if not started_empty:
                merged = await self.merger.apply_change(tree, old_tree, commit.tree)
                if not merged.is_clean:
                    cause = f"commit {commit.label} of {self.own.name} conflicts with its target in"
                    raise Conflict(cause, merged.conflicts)
                if merged.tree == tree:
                    continue
                tree = merged.tree
            new.append(
                NewCommit(tree, commit.author, _LEADING_BLANK_LINES.sub(b"", commit.message))
            )
        return kept, new

    async def _require_merges_kept(
        self, merges: list[OwnCommit], kept: list[OwnCommit], new: list[NewCommit]
    ) -> None:
        """Raise unless the replayed commits have everything that the merge commits changed.

        A rebase leaves merge commits out. That is safe if it ends with the same files as a merge of
        the whole branch, or if git would make each merge commit again by itself.
        """
        tree = self._last_tree(kept, new)
        whole = await self.merge_all_work()
        if whole.is_clean and whole.tree == tree:
            return
        for commit in merges:
            first, second, *more = commit.parents
            again = await self.merger.merge(first, second, attributes_from=first)
            if more or not again.is_clean or again.tree != commit.tree:
                differing = await self.change.git.read(
                    self.change.repo_location, "diff-tree", "-r", "-z", "--name-only",
                    self.clean_tree(whole), tree,
                )  # fmt: skip
                raise self._merge_commit_in_the_way(differing.text.split("\0")[:-1])

    def _merge_commit_in_the_way(self, paths: Sequence[str]) -> Conflict:
        conflict = MergeCommitInTheWay(
            f"a rebase of {self.own.name} would lose what its merge commits changed or resolved in",
            paths,
        )
        conflict.hint = "land it with --squash or --merge, or sync it with --merge"
        return conflict


async def _config_in(change: ChangeContext, config: Config, own: OwnCommits) -> Config:
    """Return the worktree's own configuration, which may sign where the caller's does not."""
    if config.follows_branch or config.is_true("extensions.worktreeConfig"):
        return await read_config(change.git, own.location)
    return config


async def _tree_of(change: ChangeContext, history: OwnHistory, onto: str) -> str:
    if onto in history.trees:
        return history.trees[onto]
    return (await change.git.read(change.repo_location, "rev-parse", f"{onto}^{{tree}}")).text


async def rebase(
    change: ChangeContext,
    config: Config,
    own: OwnCommits,
    onto: str,
    *,
    dry_run: bool = False,
    require_rewritable: Callable[[OwnHistory], Awaitable[None]] | None = None,
) -> Built:
    """Put the own commits on top of `onto`, as `git rebase` would.

    If there are any, `require_rewritable` is shown them first, and may raise to refuse.
    """
    config = await _config_in(change, config, own)
    history, patches = await run_both(
        partial(read_own_history, change.git, config, own, onto),
        partial(compare_patches, change.git, own, onto),
    )
    if not history.commits:
        return Built(onto, 0)
    if require_rewritable:
        await require_rewritable(history)
    tree = patches.onto_tree or await _tree_of(change, history, onto)
    with tree_merger(change.git, config, own.location) as merger:
        build = _Build(change, config, own, onto, dry_run, history, tree, merger)
        return await build.rebase(patches.already_applied)


async def _commit_all_work(
    change: ChangeContext,
    config: Config,
    own: OwnCommits,
    onto: str,
    commit: Callable[[_Build, str], Awaitable[Built]],
    *,
    dry_run: bool,
) -> Built:
    """Merge the own commits into `onto`, and pass the tree to `commit` unless nothing is new."""
    config = await _config_in(change, config, own)
    history = await read_own_history(change.git, config, own, onto)
    if not history.commits:
        return Built(onto, 0)
    onto_tree = await _tree_of(change, history, onto)
    with tree_merger(change.git, config, own.location) as merger:
        build = _Build(change, config, own, onto, dry_run, history, onto_tree, merger)
        if (tree := build.clean_tree(await build.merge_all_work())) == onto_tree:
            return Built(onto, 0)
        return await commit(build, tree)


async def squash(
    change: ChangeContext,
    config: Config,
    own: OwnCommits,
    onto: str,
    message: str | None,
    *,
    dry_run: bool = False,
) -> Built:
    """Put the sum of the own commits on top of `onto` as one commit, by the first one's author."""
    given = None if message is None else commit_messages.given_message(message)

    async def commit_squash(build: _Build, tree: str) -> Built:
        commits = build.history.without_merges or build.history.commits
        text = await commit_messages.squash_message(change, commits, given)
        commit = await build.commit_with_hook(onto, NewCommit(tree, commits[0].author, text))
        return Built(commit, len(commits))

    return await _commit_all_work(change, config, own, onto, commit_squash, dry_run=dry_run)


async def merge(
    change: ChangeContext,
    config: Config,
    own: OwnCommits,
    onto: str,
    into: str,
    message: str | None,
    *,
    dry_run: bool = False,
) -> Built:
    """Make a merge commit of `onto` and the own commits, as `git merge --no-ff` on `into` would."""
    merged = f"branch '{own.branch}'" if own.branch else f"commit '{own.head}'"
    text = commit_messages.merge_message(config, merged, into)
    text = text if message is None else commit_messages.given_message(message)

    async def commit_merge(build: _Build, tree: str) -> Built:
        side = Built(own.head, len(build.history.without_merges))
        if await build.holds_others_commits():
            # As ancestors of a merge that lacks their changes, those commits would count as merged
            # and reverted. So the own commits are taken off them first.
            patches = await compare_patches(change.git, own, onto)
            side = await build.rebase(patches.already_applied)
        commit = await build.commit_with_hook(onto, NewCommit(tree, None, text, side.commit))
        return Built(commit, side.count)

    return await _commit_all_work(change, config, own, onto, commit_merge, dry_run=dry_run)


async def merge_target_in(
    change: ChangeContext,
    config: Config,
    own: OwnCommits,
    tip: str,
    merged: str,
    *,
    dry_run: bool = False,
) -> Built:
    """Merge the target's `tip` into the worktree's branch, as `git merge` in the worktree would.

    `merged` names the target in the message. `tip` must have the work of `own.not_own`, or what
    has replaced it. The branch is fast-forwarded if `tip` contains it.
    """
    whole_branch = OwnCommits(own.location, own.branch, own.head, ())
    config = await _config_in(change, config, own)
    history = await read_own_history(change.git, config, whole_branch, tip)
    if not history.commits:
        return Built(tip, 0)
    tip_tree = await _tree_of(change, history, tip)
    with tree_merger(change.git, config, own.location) as merger:
        build = _Build(change, config, own, tip, dry_run, history, tip_tree, merger)
        theirs = merger.with_ancestors(tip, tip_tree, own.not_own)
        tree = build.clean_tree(await merger.merge(own.head, theirs, attributes_from=own.head))
        text = commit_messages.merge_message(config, merged, own.branch)
        commit = await build.commit_with_hook(own.head, NewCommit(tree, None, text, tip))
        return Built(commit, len(history.without_merges))
