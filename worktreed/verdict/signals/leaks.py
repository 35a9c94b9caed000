"""This signal reports leaks, which are untracked files here that another worktree also has.

A leak suggests that the other worktree's agent is writing to both places. Only paths are compared,
and contents are not.
"""

import contextlib
import functools
from typing import Annotated, Literal

from worktreed.base.errors import describe
from worktreed.base.file_age import existed_since_ns
from worktreed.base.paths import names_in
from worktreed.base.tasks import read_in_thread
from worktreed.base.wire import Model, about
from worktreed.git.location import Location
from worktreed.git.runner import Git, split_nul
from worktreed.git.sandbox_placeholders import is_placeholder_on_disk
from worktreed.git.worktrees import Worktree, added_at_ns
from worktreed.tracking import cache_topics
from worktreed.tracking.dirty_files import dirty_files
from worktreed.tracking.repo import Repo
from worktreed.verdict.context import SignalResult, VerdictContext

_MIN_READS_FOR_THREAD = 100


class Leak(Model):
    """An untracked file in this checkout whose path also exists in another worktree."""

    path: Annotated[str, about("The file's path, relative to the checkout's root.")]
    worktree: Annotated[
        str, about("The absolute path of the first other worktree that has the file.")
    ]
    match: Annotated[
        Literal["working_tree", "head_commit"],
        about(
            "Where the other worktree has the file: `working_tree` if it is on disk, or "
            "`head_commit` if it is only in the commit that is checked out."
        ),
    ]


class Leaks(SignalResult):
    """The untracked files that another worktree's agent may have written here by mistake."""

    other_worktrees: Annotated[
        int, about("The number of other worktrees, not counting a bare repository.")
    ] = 0
    leaks: Annotated[list[Leak], about("The suspected files, sorted by path.")] = []


async def read(context: VerdictContext) -> Leaks:
    repo, checkout = context.repo, context.checkout
    others = [w for w in context.worktrees if w.git_dir != context.worktree.git_dir and not w.bare]
    result = Leaks(other_worktrees=len(others))
    if not (others and checkout):
        return result
    status = await repo.status(checkout)
    dirty = await dirty_files(repo, checkout, status)
    # Files that were already here when the caller made its claim count as accepted by the caller.
    before = (await context.baselines()).status
    untracked = {path for path in dirty.untracked if not (before and before.had_untracked(path))}
    if not untracked:
        return result
    # Each HEAD is compared with the main checkout's, since comparing every pair would take a
    # number of git calls that grows with the square of the number of worktrees.
    reference = context.worktrees[0].head
    our_added, our_deleted = await _difference(repo, reference, status.head)
    added_by_others = []
    for other in others:
        added, deleted = await _difference(repo, reference, other.head)
        added_by_others.append(
            ((untracked & added) - our_added) | ((untracked & our_deleted) - deleted)
        )
    run = (
        context.run_blocking
        if len(untracked) * len(others) < _MIN_READS_FOR_THREAD
        else read_in_thread
    )
    await run(
        _find_leaks, result, context, untracked, dict(zip(others, added_by_others, strict=True))
    )
    return result


async def _difference(
    repo: Repo, old: str | None, new: str | None
) -> tuple[frozenset[str], frozenset[str]]:
    """Return the files that only the commit `new` has, and those that only `old` has."""
    if old == new:
        return frozenset(), frozenset()
    repo_location = repo.here.repo_location
    return await repo.cached_by_topics(
        cache_topics.HISTORY, _read_difference, repo_location, old, new
    )


async def _read_difference(
    git: Git, repo_location: Location, old: str | None, new: str | None
) -> tuple[frozenset[str], frozenset[str]]:
    if not (old and new):
        listed = await git.read(
            repo_location, "ls-tree", "-r", "-z", "--name-only", f"{old or new}"
        )
        files = frozenset(split_nul(listed.stdout))
        return (files, frozenset()) if new else (frozenset(), files)
    listed = await git.read(
        repo_location, "diff-tree", "-r", "-z", "--no-renames", "--name-status", old, new, "--"
    )
    fields = split_nul(listed.stdout)
    changes = list(zip(fields[::2], fields[1::2], strict=True))
    return (
        frozenset(path for letter, path in changes if letter == "A"),
        frozenset(path for letter, path in changes if letter == "D"),
    )


def _find_leaks(
    result: Leaks,
    context: VerdictContext,
    untracked: set[str],
    others: dict[Worktree, set[str]],
) -> None:
    """Fill in `result`. `others` maps each other worktree to the untracked files in its HEAD."""
    by_folder: dict[str, dict[str, str]] = {}
    for path in untracked:
        folder, _, name = path.rpartition("/")
        if name:
            by_folder.setdefault(folder, {})[name] = path
    created_at_ns = functools.cache(_created_at_ns)

    def predates(file: str, worktree: Worktree) -> bool:
        with contextlib.suppress(OSError):
            return existed_since_ns(file) <= created_at_ns(worktree)
        return False

    def is_expected_copy(path: str, other: Worktree) -> bool:
        """Return whether the file is older than the worktree that it would have been copied to.

        For example, a new worktree is given a local settings file from the main checkout.
        """
        in_main = f"{context.worktrees[0].path}/{path}"
        return predates(f"{context.root}/{path}", other) or predates(in_main, context.worktree)

    leaks: dict[str, Leak] = {}
    for other, added_by_other in others.items():
        hits = {path: Leak(path, other.path, "head_commit") for path in added_by_other}
        for folder, paths_by_name in by_folder.items():
            try:
                for name in paths_by_name.keys() & names_in(f"{other.path}/{folder}"):
                    if not is_placeholder_on_disk(other.path, path := paths_by_name[name]):
                        hits[path] = Leak(path, other.path, "working_tree")
            except OSError as error:
                result.blind = describe(error)
        for path, leak in hits.items():
            if path not in leaks and not is_expected_copy(path, other):
                leaks[path] = leak
    result.leaks = [leaks[path] for path in sorted(leaks)]


def _created_at_ns(worktree: Worktree) -> int:
    return -1 if worktree.is_main else added_at_ns(worktree.git_dir)
