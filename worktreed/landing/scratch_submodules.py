"""Gives each submodule of the scratch worktree a repository that has the wanted commit.

`git submodule update` would write to the shared config, and would ask only the remote. The commit
may exist only in the copy of the worktree that is being landed, so the local copies are asked
first. The scratch worktree's repositories are clones, so a check cannot harm those copies.
"""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from worktreed.base.errors import operational_failure
from worktreed.base.paths import is_real_folder, join_relative, read_text
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.base.text import shell_word
from worktreed.git.discovery import git_dir_named_by
from worktreed.git.location import Location
from worktreed.git.runner import ANY_STATUS
from worktreed.landing.scratch import delete_scratch_path, write_scratch_file
from worktreed.lifecycle.change_context import ChangeContext

_TIMEOUT_S = 600
_LOCAL_ONLY = {"protocol.file.allow": "always", "core.hooksPath": os.devnull}


@dataclass(frozen=True, slots=True)
class Submodule:
    """A submodule of the scratch worktree or, with an empty `path`, that worktree itself."""

    # This is relative to the root of the scratch worktree.
    path: str
    location: Location
    commit: str
    # git needs these variables to check the commit out.
    env: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class SubmoduleSources:
    """Finds submodules in the repository's checkouts, and first in the one being landed."""

    change: ChangeContext
    landed_root: str

    async def prepare(self, parent: Submodule, name: str, commit: str) -> Submodule | None:
        """Return the submodule at the path `name` in `parent`, ready to be checked out.

        If no checkout has initialised it, warn and return None.
        """
        path, root = join_relative(parent.path, name), f"{parent.location}/{name}"
        digest = hashlib.sha256(os.fsencode(name)).hexdigest()[:12]
        git_dir = f"{parent.location.git_dir}/modules/{digest}"
        checkouts = [self.landed_root, *(each.path for each in await self.change.repo.worktrees())]
        copies = await read_in_thread(_copies, checkouts, path)
        location = Location(root, git_dir, git_dir)
        # The `.git` file is written last, so without it the clone may be incomplete.
        if await read_in_thread(git_dir_named_by, root) != git_dir or not os.path.isdir(git_dir):
            if not copies:
                self.change.warn(
                    f"the check ran without the submodule {path}, which no checkout has "
                    f"initialised; to include it: git -C {shell_word(self.landed_root)} "
                    "submodule update --init --recursive"
                )
                return None
            await self._clone(copies[0], git_dir)
        await finish_in_thread(_connect, root, git_dir)
        await self._fetch(location, path, commit, copies)
        # git-lfs looks for its files beside each alternate object directory.
        alternates = ":".join(f"{copy}/objects" for copy in copies if ":" not in copy)
        return Submodule(path, location, commit, {"GIT_ALTERNATE_OBJECT_DIRECTORIES": alternates})

    async def _clone(self, copy: str, git_dir: str) -> None:
        git, clone = self.change.git, Location(None, git_dir, git_dir)
        await finish_in_thread(delete_scratch_path, git_dir)
        await git.run(
            "/", "clone", "--quiet", "--bare", "--origin=origin", "--", copy, git_dir,
            config=_LOCAL_ONLY, timeout=_TIMEOUT_S,
        )  # fmt: skip
        url = await git.read(
            "/", "config", "--file", f"{copy}/config", "remote.origin.url", ok=(0, 1)
        )
        await git.run(clone, "config", "--", "remote.origin.url", url.text or copy)
        await git.run(clone, "config", "core.bare", "false")

    async def _fetch(self, location: Location, path: str, commit: str, copies: list[str]) -> None:
        git = self.change.git

        async def has_commit() -> bool:
            found = await git.read(
                location, "cat-file", "-e", f"{commit}^{{commit}}", ok=ANY_STATUS
            )
            return found.status == 0

        if await has_commit():
            return
        cause = ""
        for source in (*copies, "origin"):
            done = await git.run(
                location, "fetch", "--quiet", "--no-recurse-submodules", "--update-shallow", "--",
                source, commit,
                config={"core.hooksPath": os.devnull} if source == "origin" else _LOCAL_ONLY,
                # The remote's address came with the repository, so it gets a submodule's limits.
                env={"GIT_PROTOCOL_FROM_USER": "0"}, ok=ANY_STATUS, timeout=_TIMEOUT_S,
            )  # fmt: skip
            if await has_commit():
                return
            cause = done.error_summary
        raise operational_failure(
            f"no checkout has the commit {commit[:12]} of the submodule {path}, and its remote did "
            f"not give it: {cause}",
            "fetch that commit into any checkout's copy of the submodule, then try again",
        )


def _copies(checkouts: Sequence[str], path: str) -> list[str]:
    """Return the git directory of each copy of the submodule. This does blocking I/O."""
    git_dirs = (git_dir_named_by(f"{checkout}/{path}") for checkout in checkouts)
    return [each for each in dict.fromkeys(git_dirs) if os.path.isdir(f"{each}/objects")]


def _connect(root: str, git_dir: str) -> None:
    """Point the submodule's folder at its repository. This does blocking I/O."""
    if not is_real_folder(root):
        delete_scratch_path(root)
        os.makedirs(root)
    if read_text(file := f"{root}/.git") != (pointer := f"gitdir: {git_dir}\n"):
        delete_scratch_path(file)
        write_scratch_file(file, pointer)
