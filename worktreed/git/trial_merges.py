"""Merges that are only tried: they read the repository's objects and write none there."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from worktreed.base.atomic_write import write_own_file
from worktreed.git.location import Location
from worktreed.git.runner import Git

_GRAFT = "tree {}\nparent {}\nauthor a <a> 0 +0000\ncommitter a <a> 0 +0000\n\n"


@dataclass(frozen=True, slots=True)
class TrialMerges:
    git: Git
    shared: Location
    drivers: tuple[str, ...]
    scratch: str

    async def results(self, commits: Sequence[str], tip: str) -> list[str | None]:
        """The tree that merging `tip` into each commit gives, or None where that conflicts."""
        answer = await self.git.read(
            self.shared, "merge-tree", "--stdin", "--name-only", "--no-messages",
            stdin="".join(f"{commit} {tip}\n" for commit in commits).encode(),
            config=self.settings, env=self.env,
        )  # fmt: skip
        # Each result is a status, a tree and the conflicted paths, and ends in an empty field.
        results = (result.split("\0") for result in os.fsdecode(answer.stdout).split("\0\0")[:-1])
        return [tree if clean == "1" else None for clean, tree, *_ in results]

    async def grafts(self, tree: str, parents: Sequence[str]) -> list[str]:
        """A commit of `tree` on each parent: git 2.39 has no other way to choose a merge base."""
        for parent in parents:
            graft = _GRAFT.format(tree, parent).encode()
            write_own_file(f"{self.scratch}/{parent}", graft, durable=False)
        made = await self.git.read(
            self.shared, "hash-object", "-w", "-t", "commit", "--",
            *(f"{self.scratch}/{parent}" for parent in parents), env=self.env,
        )  # fmt: skip
        return made.text.split()

    async def commit(self, tree: str, parent: str) -> str:
        made = await self.git.read(
            self.shared, "hash-object", "-w", "-t", "commit", "--stdin",
            stdin=_GRAFT.format(tree, parent).encode(), env=self.env,
        )  # fmt: skip
        return made.text

    @property
    def settings(self) -> dict[str, str]:
        # A driver such as "keep ours" would drop one side's changes and call the merge clean.
        disabled = {f"merge.{driver}.driver": "false" for driver in self.drivers}
        return {**disabled, "merge.renormalize": "false"}

    @property
    def env(self) -> dict[str, str]:
        return {"GIT_OBJECT_DIRECTORY": f"{self.scratch}/new"}


@contextlib.contextmanager
def trial_merges(git: Git, shared: Location, drivers: tuple[str, ...]) -> Iterator[TrialMerges]:
    with tempfile.TemporaryDirectory(prefix=".worktreed-") as scratch:
        # Through a link, so that no character of the repository's path needs quoting.
        os.symlink(f"{shared.common_dir}/objects", f"{scratch}/real")
        os.makedirs(f"{scratch}/new/info")
        write_own_file(f"{scratch}/new/info/alternates", b"../real\n", durable=False)
        yield TrialMerges(git, shared, drivers, scratch)
