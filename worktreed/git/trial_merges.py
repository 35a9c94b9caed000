"""Runs trial merges, which show what a merge would give without changing the repository.

git reads the repository's objects, and writes every new object to a scratch folder.
"""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from worktreed.base.atomic_write import write_own_file
from worktreed.git.location import Location
from worktreed.git.runner import Git
from worktreed.git.scratch_objects import COMMIT_TEMPLATE


@dataclass(frozen=True, slots=True)
class TrialMerges:
    """Makes merges and commits whose objects last only as long as the `scratch` folder."""

    git: Git
    repo_location: Location
    drivers: tuple[str, ...]
    scratch: str

    async def merged_trees(self, commits: Sequence[str], tip: str) -> list[str | None]:
        """Return the tree that merging `tip` into each commit gives, or None for a conflict."""
        finished = await self.git.read(
            self.repo_location, "merge-tree", "--stdin", "--name-only", "--no-messages",
            stdin="".join(f"{commit} {tip}\n" for commit in commits).encode(),
            config=self.settings, env=self.env,
        )  # fmt: skip
        # Each result is a status, a tree and the conflicted paths, and ends in an empty field.
        merges = (result.split("\0") for result in os.fsdecode(finished.stdout).split("\0\0")[:-1])
        return [tree if clean == "1" else None for clean, tree, *_ in merges]

    async def commit_on_each(self, tree: str, parents: Sequence[str]) -> list[str]:
        """Make a commit of `tree` on each parent, and return the ids of those commits.

        git 2.39 has no other way to choose the merge base of a merge.
        """
        for parent in parents:
            content = COMMIT_TEMPLATE.format(tree, parent).encode()
            write_own_file(f"{self.scratch}/{parent}", content, durable=False)
        finished = await self.git.read(
            self.repo_location, "hash-object", "-w", "-t", "commit", "--",
            *(f"{self.scratch}/{parent}" for parent in parents), env=self.env,
        )  # fmt: skip
        return finished.text.split()

    @property
    def settings(self) -> dict[str, str]:
        # Custom merge drivers are disabled, because one such as "keep ours" would drop one side's
        # changes and call the merge clean.
        disabled = {f"merge.{driver}.driver": "false" for driver in self.drivers}
        # The style of the markers is fixed, because conflict_lines.py reads them.
        return {**disabled, "merge.renormalize": "false", "merge.conflictStyle": "merge"}

    @property
    def objects(self) -> str:
        return f"{self.scratch}/new"

    @property
    def env(self) -> dict[str, str]:
        return {"GIT_OBJECT_DIRECTORY": self.objects}


@contextlib.contextmanager
def trial_merges(
    git: Git, repo_location: Location, drivers: tuple[str, ...]
) -> Iterator[TrialMerges]:
    with tempfile.TemporaryDirectory(prefix=".worktreed-") as scratch:
        # The real objects are reached through a link, so that no character of the repository's path
        # needs quoting.
        os.symlink(f"{repo_location.common_dir}/objects", f"{scratch}/real")
        os.makedirs(f"{scratch}/new/info")
        write_own_file(f"{scratch}/new/info/alternates", b"../real\n", durable=False)
        yield TrialMerges(git, repo_location, drivers, scratch)
