"""Untracked files here that another worktree also has: its agent may be writing to both."""

import contextlib
import functools
from typing import Literal

from worktreed.base.errors import describe
from worktreed.base.file_age import existed_since_ns
from worktreed.base.paths import names_in
from worktreed.base.tasks import read_in_thread
from worktreed.base.wire import Model
from worktreed.git.location import Location
from worktreed.git.runner import Git, records
from worktreed.git.worktrees import Worktree, added_at_ns
from worktreed.tracking import topics
from worktreed.tracking.dirty_files import dirty_files
from worktreed.verdict.context import Finding, VerdictContext

_FEW_READS = 100


class Leak(Model):
    path: str
    worktree: str
    match: Literal["working_tree", "head_commit"]


class Leaks(Finding):
    other_worktrees: int = 0
    leaks: list[Leak] = []


async def read(context: VerdictContext) -> Leaks:
    repo, checkout = context.repo, context.checkout
    others = [w for w in context.worktrees if w.git_dir != context.worktree.git_dir and not w.bare]
    finding = Leaks(other_worktrees=len(others))
    if not (others and checkout):
        return finding
    status = await repo.status(checkout)
    dirty = await dirty_files(repo, checkout, status)
    # What the caller found here when it made its claim, it has accepted.
    before = (await context.baselines()).status
    untracked = {path for path in dirty.untracked if not (before and before.had_untracked(path))}
    if not untracked:
        return finding
    committed = [
        await repo.remember(topics.HISTORY, _added, repo.here.shared, status.head, other.head)
        if other.head and other.head != status.head
        else frozenset()
        for other in others
    ]
    run = context.read if len(untracked) * len(others) < _FEW_READS else read_in_thread
    await run(_search, finding, context, untracked, dict(zip(others, committed, strict=True)))
    return finding


async def _added(git: Git, shared: Location, ours: str | None, theirs: str) -> frozenset[str]:
    """The files in their commit that are not in ours."""
    command = ("diff-tree", "--no-renames", "--diff-filter=A", ours) if ours else ("ls-tree",)
    listed = await git.read(shared, *command, "-r", "-z", "--name-only", theirs, "--")
    return frozenset(records(listed.stdout))


def _search(
    finding: Leaks,
    context: VerdictContext,
    untracked: set[str],
    others: dict[Worktree, frozenset[str]],
) -> None:
    by_folder: dict[str, dict[str, str]] = {}
    for path in untracked:
        folder, _, name = path.rpartition("/")
        if name:
            by_folder.setdefault(folder, {})[name] = path
    made_ns = functools.cache(_made_ns)

    def predates(file: str, worktree: Worktree) -> bool:
        with contextlib.suppress(OSError):
            return existed_since_ns(file) <= made_ns(worktree)
        return False

    def is_a_copy(path: str, other: Worktree) -> bool:
        """Such as a local settings file, which a new worktree is given from the main checkout."""
        in_main = f"{context.worktrees[0].path}/{path}"
        return predates(f"{context.root}/{path}", other) or predates(in_main, context.worktree)

    leaks: dict[str, Leak] = {}
    for other, committed in others.items():
        hits = {path: Leak(path, other.path, "head_commit") for path in committed & untracked}
        for folder, here in by_folder.items():
            try:
                for name in here.keys() & names_in(f"{other.path}/{folder}"):
                    hits[here[name]] = Leak(here[name], other.path, "working_tree")
            except OSError as error:
                finding.blind = describe(error)
        for path, leak in hits.items():
            if path not in leaks and not is_a_copy(path, other):
                leaks[path] = leak
    finding.leaks = [leaks[path] for path in sorted(leaks)]


def _made_ns(worktree: Worktree) -> int:
    return -1 if worktree.is_main else added_at_ns(worktree.git_dir)
