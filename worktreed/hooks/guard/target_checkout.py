"""The checkout that a git command would act in, and what is at stake there."""

import os
from collections.abc import Awaitable, Callable, Sequence
from enum import Flag, auto
from functools import cached_property

from worktreed.base.paths import is_within
from worktreed.git.history import blobs_at
from worktreed.git.refs import resolve_commit
from worktreed.git.status import Status, StatusEntry, read_status
from worktreed.git.status_text import unquoted
from worktreed.hooks.guard.shell.words import UNKNOWN
from worktreed.tracking.dirty_files import dirty_files
from worktreed.tracking.facts import Repo


class Work(Flag):
    UNSTAGED = auto()
    STAGED = auto()
    # Staged, and edited again since, so that only the index has that version.
    ONLY_IN_INDEX = auto()
    UNTRACKED = auto()
    TRACKED = UNSTAGED | STAGED


def _work_in(entry: StatusEntry) -> Work:
    if entry.is_untracked:
        return Work.UNTRACKED
    staged, unstaged = bool(entry.staged_change), bool(entry.unstaged_change)
    # git leaves the files inside a submodule alone.
    if entry.is_submodule and not entry.submodule_has_moved:
        unstaged = False
    found = (Work.STAGED if staged else Work(0)) | (Work.UNSTAGED if unstaged else Work(0))
    return found | Work.ONLY_IN_INDEX if staged and unstaged and not entry.is_conflicted else found


class TargetCheckout:
    """Most commands are seen to be harmless from their words, and never open the repository."""

    def __init__(self, open_repo: Callable[[], Awaitable[Repo]], cwd: str) -> None:
        self.repo, self._given_cwd = open_repo, cwd

    @cached_property
    def cwd(self) -> str:
        return os.path.realpath(self._given_cwd)

    async def commit_of(self, name: str) -> str | None:
        if UNKNOWN in name:
            return None
        repo = await self.repo()
        return await resolve_commit(repo.git, repo.here, "@{-1}" if name == "-" else name)

    async def status(self) -> Status:
        repo = await self.repo()
        return await repo.status(repo.here)

    async def is_at(self, name: str) -> bool:
        if name in ("HEAD", "@"):
            return True
        commit = await self.commit_of(name)
        return commit is not None and commit == (await self.status()).head

    async def has_paused_operation(self) -> bool:
        repo = await self.repo()
        return any(w.operation for w in await repo.worktrees() if w.git_dir == repo.here.git_dir)

    async def is_path(self, word: str) -> bool:
        """As git decides for a word that names no commit."""
        if UNKNOWN in word:
            return False
        if word.startswith(":") or "*" in word or os.path.lexists(os.path.join(self.cwd, word)):
            return True
        return bool(await self.dirty(Work.TRACKED, [word]))

    def _from_root(self, root: str, pathspecs: Sequence[str]) -> list[str]:
        if any(UNKNOWN in pathspec for pathspec in pathspecs):
            return []
        cwd = self.cwd if is_within(self.cwd, root) else root

        def rooted(path: str) -> str:
            folder, name = os.path.split(os.path.join(cwd, path))
            return os.path.relpath(os.path.join(os.path.realpath(folder), name), root)

        return [
            f":!{rooted(each[2:])}"
            if each[:2] in (":!", ":^")
            else each
            if each[:1] == ":"
            else rooted(each)
            for each in pathspecs
        ]

    async def dirty(self, kinds: Work, pathspecs: Sequence[str] = ()) -> list[str]:
        """The files with such work. An unknown path may be any of them."""
        repo = await self.repo()
        here = repo.here
        if (limits := self._from_root(here.require_root(), pathspecs)) and limits != ["."]:
            entries = (await read_status(repo.git, here, "-uall", "--", *limits)).entries
            return [entry.path for entry in entries if _work_in(entry) & kinds]
        status = await repo.status(here)
        found = [e.path for e in status.entries if e.is_tracked and _work_in(e) & kinds]
        if Work.UNTRACKED in kinds:
            found += (await dirty_files(repo, here, status)).untracked
        return found

    async def overwritten_from(self, commit: str, pathspecs: Sequence[str]) -> list[str]:
        """The work that taking these paths from a commit would replace, untracked files too."""
        files = await self.dirty(Work.TRACKED, pathspecs)
        untracked = await self.dirty(Work.UNTRACKED, pathspecs)
        if untracked and (found := await self.commit_of(commit)):
            repo = await self.repo()
            blobs = await blobs_at(repo.git, repo.here, [(found, path) for path in untracked])
            files += [path for path in untracked if (found, path) in blobs]
        return files

    async def cleaned(self, flags: Sequence[str], pathspecs: Sequence[str]) -> list[str]:
        """What `git clean` would delete. The flags are ours, so that none can undo the dry run."""
        repo = await self.repo()
        limits = self._from_root(repo.here.require_root(), pathspecs or ["."])
        said = await repo.git.read(repo.here, "clean", "--dry-run", *flags, "--", *limits)
        lines = (line.partition("Would remove ") for line in said.text.split("\n"))
        return [unquoted(path) for before, _, path in lines if path and not before]
