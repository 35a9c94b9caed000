"""Creates the backlog file for a branch that `provision` makes.

Some projects keep the written specs of each piece of work in a folder of its own, under `specs/`.
The backlog file starts that folder: it is an empty `specs/<year>/<month>/<name>/000-backlog.md`,
for the user or an agent to fill in. worktreed never reads it.

The file normally becomes the branch's first commit. If `EXT_SPECS_REPO_URL` is set, the file is
committed and pushed to that separate specs repository instead.
"""

import os
import time
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path

from worktreed.base.clock import local_time
from worktreed.base.errors import Failure, describe, operational_failure
from worktreed.base.locks import locked
from worktreed.base.paths import apply_umask, is_within, names_in
from worktreed.base.tasks import finish_in_thread
from worktreed.git.config import expand_path
from worktreed.git.location import Location
from worktreed.git.runner import ANY_STATUS, Git
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.provision.commits import PathConflict, commit_blobs, store_blob
from worktreed.provision.copying import make_folders
from worktreed.provision.ignore_setup_output import ignore_paths

_COMMIT_MESSAGE = "spec(000): CREATE - backlog"
_CLONE_TIMEOUT_S = 600
_NO_SPEC_HINT = "or pass --no-spec to continue without a backlog file"


def backlog_path(git: Git, name: str) -> str:
    return f"specs/{local_time('%Y/%m', time.time(), git.env)}/{name}/000-backlog.md"


async def commit_backlog(change: ChangeContext, parent: str, path: str) -> str | None:
    """Return a new child of the commit `parent` that adds an empty file at `path`.

    If one of the path's folders is something else in `parent`, warn and return None.
    """
    try:
        blob = await store_blob(change, change.repo_location, b"", None)
        return await commit_blobs(
            change, change.repo_location, parent, {path: blob}, _COMMIT_MESSAGE
        )
    except PathConflict as error:
        change.warn(f"no backlog file was made: {error.message}")
        return None
    except Failure as failure:
        failure.hint += f"; {_NO_SPEC_HINT}"
        raise


@dataclass(frozen=True, slots=True)
class SpecsRepository:
    """A separate repository that receives the backlog files, and its local clone."""

    url: str
    # This is the folder of the repository that is being provisioned.
    project: str
    clone_path: str

    async def ensure_cloned(self, change: ChangeContext) -> None:
        # Our messages do not quote the URL, because it may contain an access token.
        url, git = self.url, change.git
        async with _specs_lock(change):
            if os.path.exists(f"{self.clone_path}/.git"):
                return
            if names_in(self.clone_path):
                raise operational_failure(
                    f"{self.clone_path} is not a clone of EXT_SPECS_REPO_URL, and is not empty",
                    f"move that folder, or set EXT_SPECS_LOCAL_PATH to another; {_NO_SPEC_HINT}",
                )
            await change.progress(f"Cloning the specs repository into {self.clone_path}")
            done = await git.run(
                self.project, "clone", "--quiet", "--", url, self.clone_path,
                ok=ANY_STATUS, timeout=_CLONE_TIMEOUT_S,
            )  # fmt: skip
        if done.status:
            hint = f"check the URL and your access to it; {_NO_SPEC_HINT}"
            raise operational_failure(
                f"cannot clone EXT_SPECS_REPO_URL: {done.error_summary}", hint
            )

    async def ignore_clone(self, change: ChangeContext) -> None:
        """Make git ignore the clone, if the clone is inside the main checkout."""
        main = (await change.repo.worktrees())[0]
        if not main.bare and is_within(self.clone_path, main.path):
            checkout = Location(main.path, main.git_dir, main.git_dir)
            await ignore_paths(
                change, checkout, [os.path.relpath(self.clone_path, main.path) + "/"]
            )

    async def add_backlog(self, change: ChangeContext, path: str) -> str | None:
        """Commit an empty file at `path`, try to push it, and return the commit, or None.

        The worktree already exists by now, so a failure is only a warning.
        """
        git = change.git
        try:
            async with _specs_lock(change):
                await self._over_network(git, "pull", "--quiet", "--ff-only", "--no-rebase")
                await finish_in_thread(self._make_file, path, git.umask)
                await git.run(self.clone_path, "add", "--force", "--", path)
                await git.run(
                    self.clone_path, "commit", "-qnm", _COMMIT_MESSAGE, "--only", "--", path
                )
                commit = (await git.read(self.clone_path, "rev-parse", "HEAD")).text
                if cause := await self._push(git):
                    change.warn(
                        f"the backlog is committed in {self.clone_path}, but not pushed: {cause}"
                    )
                return commit
        except (Failure, OSError) as error:
            change.warn(f"the backlog is not committed in {self.clone_path}: {describe(error)}")
            return None

    def _make_file(self, path: str, umask: int) -> None:
        make_folders(self.clone_path, os.path.dirname(path), umask)
        Path(self.clone_path, path).touch()
        apply_umask(f"{self.clone_path}/{path}", 0o666, umask)

    async def _push(self, git: Git) -> str | None:
        """Push if only backlog commits are unpublished. Return why nothing was pushed, or None."""
        unpushed = await git.read(
            self.clone_path, "log", "--format=%s", "HEAD", "--not", "--remotes"
        )
        if set(unpushed.text.split("\n")) != {_COMMIT_MESSAGE}:
            return "that would also publish other commits there"
        return await self._over_network(git, "push", "--quiet", "--set-upstream", "origin", "HEAD")

    async def _over_network(self, git: Git, *args: str) -> str | None:
        """Run a git command that contacts the remote. Return why it failed, or None."""
        try:
            done = await git.run(
                self.clone_path, *args, ok=ANY_STATUS, timeout=git.tuning.fetch_timeout
            )
        except Failure as failure:
            return failure.message
        return done.error_summary if done.status else None


def _specs_lock(change: ChangeContext) -> AbstractAsyncContextManager[None]:
    os.makedirs(change.journal.store.directory, exist_ok=True)
    return locked(f"{change.journal.store.directory}/specs.lock", _CLONE_TIMEOUT_S)


def specs_repository(git: Git, project: str) -> SpecsRepository | None:
    """Return the specs repository that the caller's environment names, or None if it names none."""
    if not (url := git.env.get("EXT_SPECS_REPO_URL", "").strip()):
        return None
    local = expand_path(git, git.env.get("EXT_SPECS_LOCAL_PATH", "").strip() or ".specs")
    clone = os.path.realpath(os.path.join(project, local))
    if is_within(project, clone):
        raise operational_failure(
            f"EXT_SPECS_LOCAL_PATH leads to {clone}, which holds this repository",
            "set EXT_SPECS_LOCAL_PATH to a separate folder, such as .specs",
        )
    return SpecsRepository(url, project, clone)
