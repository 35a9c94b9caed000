"""Runs `git diff` between a commit and a checkout's work, including its untracked files.

git is given a scratch index that holds the changed paths alone. So it reads no other file, and
neither reads nor writes the real index.
"""

import contextlib
import tempfile
from collections.abc import AsyncIterator, Container, Mapping
from dataclasses import dataclass, field
from typing import Annotated

from worktreed.base.programs import ProgramResult
from worktreed.base.tasks import finish_in_thread
from worktreed.base.wire import Model, about
from worktreed.git.location import Location
from worktreed.git.runner import MAX_PATHSPECS, Git, split_nul
from worktreed.git.scratch_objects import (
    FOLDER_MODE,
    SCRATCH_INDEX_CONFIG,
    Changes,
    hash_name_of,
    list_folders,
    write_index,
)

# A text conversion is turned off because git may cache its results in a ref.
_OPTIONS = ("-M", "--no-ext-diff", "--no-textconv", "--no-relative", "--ignore-submodules=dirty")
# With this setting, git leaves out a file that it has read and found to be unchanged.
_CONFIG = SCRATCH_INDEX_CONFIG | {"diff.autoRefreshIndex": "true"}


class ChangedFile(Model):
    """One file of a diff."""

    path: Annotated[str, about("The file's path, relative to the root of the worktree.")]
    old_path: Annotated[str | None, about("The path that it was renamed from, or null.")]
    added: Annotated[int, about("The number of lines added. It is 0 for a binary file.")]
    deleted: Annotated[int, about("The number of lines deleted. It is 0 for a binary file.")]
    binary: Annotated[bool, about("Whether git treats the file as binary.")]


@dataclass(frozen=True, slots=True)
class WorkDiff:
    """A diff that is ready to be run, in any of git's formats."""

    git: Git
    location: Location
    index: str
    # These are the old commit and the pathspecs, or two trees.
    operands: tuple[str, ...]
    # These variables tell git where the trees are, if the repository does not have them.
    env: Mapping[str, str] = field(default_factory=dict)

    async def run(self, *options: str, env: Mapping[str, str] = {}) -> ProgramResult:
        return await self.git.read(
            self.location, "diff", *_OPTIONS, *options, *self.operands,
            config=_CONFIG, env={**self.env, **env, "GIT_INDEX_FILE": self.index},
        )  # fmt: skip

    async def files(self) -> list[ChangedFile]:
        fields, files = iter(split_nul((await self.run("--numstat", "-z")).stdout)), []
        for counts_and_path in fields:
            added, deleted, path = counts_and_path.split("\t", 2)
            old_path, path = (None, path) if path else (next(fields), next(fields))
            counts = (0, 0) if added == "-" else (int(added), int(deleted))
            files.append(ChangedFile(path, old_path, *counts, binary=added == "-"))
        return files


@contextlib.asynccontextmanager
async def work_diff(
    git: Git, location: Location, old: str, changes: Changes, on_disk: Container[str]
) -> AsyncIterator[WorkDiff]:
    """Prepare the diff that `changes` make to the commit or tree `old`.

    The paths in `on_disk` are read from the working tree, through the user's clean filters.
    """
    # No entry can be named `.git`. Without any pathspec, git would take every file for deleted.
    pathspecs = [f":(literal){path}" for path in changes or [".git"]]
    if len(pathspecs) > MAX_PATHSPECS:
        listed = await list_folders(git, location.repo_location, old, None)
        unchanged = {path: entry for path, entry in listed.items() if entry.mode != FOLDER_MODE}
        pathspecs, on_disk = [], {path for path in changes if path in on_disk}
        changes = {**unchanged, **changes}
    with tempfile.TemporaryDirectory(prefix=".worktreed-") as scratch:
        index = f"{scratch}/index"
        await finish_in_thread(write_index, index, changes, on_disk, hash_name_of(old))
        yield WorkDiff(git, location, index, (old, "--", *pathspecs))
