"""This module answers questions about the checkout that a git command would act in.

The rules in `git_rules.py` use it to learn which uncommitted files a command would touch. A word
of the command may contain `UNKNOWN`, which stands for text that only running the command would
reveal.
"""

import os
from collections.abc import Sequence
from enum import Flag, auto
from functools import cached_property

from worktreed.base.disk_spelling import real_path, with_spelling_of
from worktreed.base.paths import is_within
from worktreed.git.history import blobs_at
from worktreed.git.refs import LOCAL, resolve_commit
from worktreed.git.status import Status, StatusEntry, read_status
from worktreed.git.status_text import unquoted
from worktreed.hooks.guard.earlier_calls import EarlierCalls, IndexChange
from worktreed.hooks.guard.effects import OpenRepo
from worktreed.hooks.guard.shell.patterns import matches_pattern
from worktreed.hooks.guard.shell.words import UNKNOWN
from worktreed.rescue.assume_unchanged_edits import index_marks
from worktreed.tracking.dirty_files import dirty_files
from worktreed.tracking.repo import Repo

_MAX_PATHSPECS = 100


class WorkKind(Flag):
    """The kinds of uncommitted work that a file can have."""

    UNSTAGED = auto()
    STAGED = auto()
    # The file was staged and then edited again, so only the index has the staged version.
    ONLY_IN_INDEX = auto()
    UNTRACKED = auto()
    TRACKED = UNSTAGED | STAGED


def _kinds_of_work_in(entry: StatusEntry) -> WorkKind:
    if entry.is_untracked:
        return WorkKind.UNTRACKED
    staged, unstaged = bool(entry.staged_change), bool(entry.unstaged_change)
    # Edits inside a submodule do not count, because git leaves those files alone.
    if entry.is_submodule and not entry.submodule_has_moved:
        unstaged = False
    found = (WorkKind.STAGED if staged else WorkKind(0)) | (
        WorkKind.UNSTAGED if unstaged else WorkKind(0)
    )
    return (
        found | WorkKind.ONLY_IN_INDEX if staged and unstaged and not entry.is_conflicted else found
    )


class TargetCheckout:
    """The checkout that one git command would act in.

    The repository is opened only when a method needs it. Most commands can be seen to be harmless
    from their words alone, and so never open it.
    """

    def __init__(
        self,
        open_repo: OpenRepo,
        cwd: str,
        start: str,
        earlier: EarlierCalls,
        *,
        is_new_copy: bool = False,
    ) -> None:
        self._open, self._given_cwd, self.earlier = open_repo, cwd, earlier
        # This directory is in the checkout. It differs from `cwd` if `--git-dir` is given.
        self.start = start
        # This is true if the command acts in a copy of this checkout that it has yet to make.
        self.is_new_copy = is_new_copy

    async def repo(self) -> Repo:
        return await self._open(self.start)

    @cached_property
    def cwd(self) -> str:
        return real_path(self._given_cwd)

    async def commit_of(self, name: str) -> str | None:
        if UNKNOWN in name:
            return None
        repo = await self.repo()
        return await resolve_commit(repo.git, repo.here, "@{-1}" if name == "-" else name)

    async def status(self) -> Status:
        repo = await self.repo()
        return await repo.status(repo.here)

    async def is_at(self, name: str) -> bool:
        """Return whether HEAD is already at the named commit."""
        if name in ("HEAD", "@"):
            return True
        commit = await self.commit_of(name)
        return commit is not None and commit == (await self.status()).head

    async def paused_operation(self) -> str | None:
        repo = await self.repo()
        own = (w for w in await repo.worktrees() if w.git_dir == repo.here.git_dir)
        return next((worktree.operation for worktree in own), None)

    async def branches_with(self, commit: str) -> list[str]:
        repo = await self.repo()
        listing = "for-each-ref", "--format=%(refname)", f"--contains={commit}", LOCAL
        refs = (await repo.git.read(repo.here, *listing)).text.split("\n")
        return [ref.removeprefix(LOCAL) for ref in refs if ref]

    async def submodules(self, pathspecs: Sequence[str] = ()) -> list[str]:
        """Return the roots of the submodules that match the pathspecs."""
        repo = await self.repo()
        root = repo.here.require_root()
        rooted = self._from_root(root, pathspecs)
        is_all = not rooted or any(each == "." or each[0] == ":" for each in rooted)
        return [
            f"{root}/{path}"
            for path in (await index_marks(repo, repo.here)).submodules
            if is_all
            or any(is_within(path, each) or matches_pattern(path, each) for each in rooted)
        ]

    def note(self, change: IndexChange, pathspecs: Sequence[str]) -> None:
        """Record a change to the index for the later calls. An unknown path is left out."""
        known = [pathspec for pathspec in pathspecs if UNKNOWN not in pathspec]
        if known or not pathspecs:
            self.earlier.index_changes.append((change, self.start, known))

    async def changed_earlier(self, *changes: IndexChange) -> list[str]:
        """Return the dirty files to which earlier calls make any of these changes."""
        here, found = (await self.repo()).here, []
        for change, directory, pathspecs in self.earlier.index_changes:
            if change in changes and (await self._open(directory)).here == here:
                earlier = TargetCheckout(self._open, directory, directory, self.earlier)
                every_kind = WorkKind.TRACKED | WorkKind.UNTRACKED
                found += await earlier.dirty_paths(every_kind, pathspecs, only_as_now=True)
        return found

    async def is_written_earlier(self, *, only_tracked: bool) -> bool:
        """Return whether an earlier call writes a file in the checkout."""
        repo = await self.repo()
        root = repo.here.require_root()
        spelled = (with_spelling_of(root, path) for path in self.earlier.written_paths)
        written = [path for path in spelled if is_within(path, root)]
        if not (written and only_tracked):
            return bool(written)
        pathspecs = (
            f":(literal){os.path.relpath(path, root)}" for path in written[:_MAX_PATHSPECS]
        )
        return bool((await repo.git.read(repo.here, "ls-files", "--", *pathspecs)).stdout)

    async def is_path(self, word: str) -> bool:
        """Return whether git would take a word that names no commit as a path."""
        if UNKNOWN in word:
            return False
        if word.startswith(":") or "*" in word or os.path.lexists(os.path.join(self.cwd, word)):
            return True
        return bool(await self.dirty_paths(WorkKind.TRACKED, [word]))

    def _from_root(self, root: str, pathspecs: Sequence[str]) -> list[str]:
        """Make the pathspecs relative to the root. If any is unknown, return none, to match all."""
        if any(UNKNOWN in pathspec for pathspec in pathspecs):
            return []
        cwd = self.cwd if is_within(self.cwd, root) else root

        def rooted(path: str) -> str:
            folder, name = os.path.split(os.path.join(cwd, path))
            # Inside the checkout, git matches the spelling as it was typed, so that is kept.
            full = with_spelling_of(root, os.path.join(os.path.realpath(folder), name))
            return os.path.relpath(full, root)

        def rooted_pathspec(pathspec: str) -> str:
            if pathspec.startswith((":!", ":^")):
                return f":!{rooted(pathspec[2:])}"
            return pathspec if pathspec.startswith(":") else rooted(pathspec)

        return list(map(rooted_pathspec, pathspecs))

    async def dirty_paths(
        self, kinds: WorkKind, pathspecs: Sequence[str] = (), *, only_as_now: bool = False
    ) -> list[str]:
        """Return the files that match the pathspecs and have any of these kinds of work.

        An unknown path may be any file, so it matches them all. A file that an earlier call stages
        counts as staged, unless `only_as_now` is set.
        """
        found = await self._dirty_now(kinds, pathspecs)
        if WorkKind.STAGED in kinds and not only_as_now:
            staging = IndexChange.STAGED_BY_NAME, IndexChange.STAGED_WHOLESALE
            if staged := set(await self.changed_earlier(*staging)).difference(found):
                unstaged = await self._dirty_now(WorkKind.UNSTAGED | WorkKind.UNTRACKED, pathspecs)
                found += [path for path in unstaged if path in staged and path[-1] != "/"]
        return found

    async def _dirty_now(self, kinds: WorkKind, pathspecs: Sequence[str]) -> list[str]:
        repo = await self.repo()
        here = repo.here
        if (rooted := self._from_root(here.require_root(), pathspecs)) and rooted != ["."]:
            entries = (await read_status(repo.git, here, "-uall", "--", *rooted)).entries
            return [entry.path for entry in entries if _kinds_of_work_in(entry) & kinds]
        status = await repo.status(here)
        found = [e.path for e in status.entries if e.is_tracked and _kinds_of_work_in(e) & kinds]
        if WorkKind.UNTRACKED in kinds:
            found += (await dirty_files(repo, here, status)).untracked
        return found

    async def overwritten_from(self, commit: str, pathspecs: Sequence[str]) -> list[str]:
        """Return the dirty files, untracked too, that taking these paths from a commit replaces."""
        files = await self.dirty_paths(WorkKind.TRACKED, pathspecs)
        is_head = commit in ("HEAD", "@") and not pathspecs
        untracked = [] if is_head else await self.dirty_paths(WorkKind.UNTRACKED, pathspecs)
        if untracked and (found := await self.commit_of(commit)):
            repo = await self.repo()
            blobs = await blobs_at(repo.git, repo.here, [(found, path) for path in untracked])
            files += [path for path in untracked if (found, path) in blobs]
        return list(dict.fromkeys(files))

    async def deleted_by_clean(self, flags: Sequence[str], pathspecs: Sequence[str]) -> list[str]:
        """Return the paths that `git clean` would delete.

        The caller must build `flags` itself, and not pass on the agent's words, so that no flag can
        cancel the dry run.
        """
        repo = await self.repo()
        rooted = self._from_root(repo.here.require_root(), pathspecs or ["."])
        # Any pathspec, even `.`, makes git enter untracked folders as `-d` does.
        if rooted == ["."] and not pathspecs:
            rooted = []
        answer = await repo.git.read(repo.here, "clean", "--dry-run", *flags, "--", *rooted)
        lines = (line.partition("Would remove ") for line in answer.text.split("\n"))
        return [unquoted(path) for before, _, path in lines if path and not before]
