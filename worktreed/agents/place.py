"""The checkout that a git command would act in, and what is at stake there."""

import os
from collections.abc import Sequence
from enum import Flag, auto

from worktreed.agents.words import UNKNOWN
from worktreed.base.paths import is_within
from worktreed.coworkers.dirty_files import dirty_files
from worktreed.git.refs import resolve_commit
from worktreed.git.status import path_of, read_status
from worktreed.git.status_text import unquoted
from worktreed.tracking.facts import Repo


class Work(Flag):
    UNSTAGED = auto()
    STAGED = auto()
    # Staged, and edited again since, so that only the index has that version.
    ONLY_IN_INDEX = auto()
    UNTRACKED = auto()
    TRACKED = UNSTAGED | STAGED


def _work_in(entry: str) -> Work:
    if entry[0] == "?":
        return Work.UNTRACKED
    staged, unstaged = entry[2] != ".", entry[3] != "."
    # git leaves the files inside a submodule alone.
    if entry[5] == "S" and entry[6] != "C":
        unstaged = False
    found = (Work.STAGED if staged else Work(0)) | (Work.UNSTAGED if unstaged else Work(0))
    return found | Work.ONLY_IN_INDEX if staged and unstaged and entry[0] != "u" else found


class Place:
    def __init__(self, repo: Repo, cwd: str) -> None:
        self.repo, self.cwd = repo, cwd

    @property
    def root(self) -> str:
        return self.repo.here.require_root()

    async def commit_of(self, name: str) -> str | None:
        if UNKNOWN in name:
            return None
        return await resolve_commit(self.repo.git, self.repo.here, "@{-1}" if name == "-" else name)

    async def is_at(self, name: str) -> bool:
        if name in ("HEAD", "@"):
            return True
        commit = await self.commit_of(name)
        return commit is not None and commit == (await self.repo.status(self.repo.here)).head

    async def branch(self) -> str | None:
        return (await self.repo.status(self.repo.here)).branch

    async def has_paused_operation(self) -> bool:
        ours = (w for w in await self.repo.worktrees() if w.git_dir == self.repo.here.git_dir)
        return any(worktree.operation for worktree in ours)

    async def is_path(self, word: str) -> bool:
        """As git decides for a word that names no commit."""
        if UNKNOWN in word:
            return False
        if word.startswith(":") or "*" in word or os.path.lexists(os.path.join(self.cwd, word)):
            return True
        return bool(await self.dirty(Work.TRACKED, [word]))

    def _from_root(self, pathspecs: Sequence[str]) -> list[str]:
        if any(UNKNOWN in pathspec for pathspec in pathspecs):
            return []
        cwd = self.cwd if is_within(self.cwd, self.root) else self.root

        def rooted(path: str) -> str:
            folder, name = os.path.split(os.path.join(cwd, path))
            return os.path.relpath(os.path.join(os.path.realpath(folder), name), self.root)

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
        repo, here = self.repo, self.repo.here
        if (limits := self._from_root(pathspecs)) and limits != ["."]:
            entries = (await read_status(repo.git, here, "-uall", "--", *limits)).entries
            return [path_of(entry) for entry in entries if _work_in(entry) & kinds]
        status = await repo.status(here)
        found = [path_of(e) for e in status.entries if e[0] != "?" and _work_in(e) & kinds]
        if Work.UNTRACKED in kinds:
            found += (await dirty_files(repo, here, status)).untracked
        return found

    async def cleaned(self, flags: Sequence[str], pathspecs: Sequence[str]) -> list[str]:
        """What `git clean` would delete. The flags are ours, so that none can undo the dry run."""
        limits = self._from_root(pathspecs or ["."])
        said = await self.repo.git.read(self.repo.here, "clean", "--dry-run", *flags, "--", *limits)
        lines = (line.partition("Would remove ") for line in said.text.split("\n"))
        return [unquoted(path) for before, _, path in lines if path and not before]
