"""A new branch's empty backlog file: in its first commit, or in a repository of specs."""

import os
import time
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path

from worktreed.base.clock import local_time
from worktreed.base.errors import Failure, operational
from worktreed.base.locks import locked
from worktreed.base.paths import apply_umask, is_within, names_in
from worktreed.base.tasks import finish_in_thread
from worktreed.git.config import expand_path
from worktreed.git.location import Location
from worktreed.git.runner import ANY_STATUS, Git
from worktreed.lifecycle.change import ChangeContext
from worktreed.provision.commits import InTheWay, commit_blobs, store_blob
from worktreed.provision.copying import make_folders
from worktreed.provision.ignore_paths import hide_paths

_MESSAGE = "spec(000): CREATE - backlog"
_CLONE_DEADLINE_S = 600
_WITHOUT = "--no-spec goes on without a backlog file"


def backlog_path(git: Git, name: str) -> str:
    return f"specs/{local_time('%Y/%m', time.time(), git.env)}/{name}/000-backlog.md"


async def commit_backlog(change: ChangeContext, parent: str, path: str) -> str | None:
    try:
        blob = await store_blob(change, change.shared, b"", None)
        return await commit_blobs(change, change.shared, parent, {path: blob}, _MESSAGE)
    except InTheWay as obstacle:
        change.warn(f"no backlog file was made: {obstacle.message}")
        return None
    except Failure as failure:
        failure.hint += f"; {_WITHOUT}"
        raise


@dataclass(frozen=True, slots=True)
class SpecsRepository:
    url: str
    project: str
    clone: str

    async def ensure_cloned(self, change: ChangeContext) -> None:
        # Not shown in messages: it may hold a token.
        url, git = self.url, change.git
        async with _turn(change):
            if os.path.exists(f"{self.clone}/.git"):
                return
            if names_in(self.clone):
                raise operational(
                    f"{self.clone} is not a clone of EXT_SPECS_REPO_URL, and is not empty",
                    f"move it, or set EXT_SPECS_LOCAL_PATH; {_WITHOUT}",
                )
            await change.progress(f"Cloning the specs repository into {self.clone}")
            done = await git.run(
                self.project, "clone", "--quiet", "--", url, self.clone,
                ok=ANY_STATUS, timeout=_CLONE_DEADLINE_S,
            )  # fmt: skip
        if done.status:
            hint = f"check the URL and your access to it; {_WITHOUT}"
            raise operational(f"cannot clone EXT_SPECS_REPO_URL: {done.complaint}", hint)

    async def hide(self, change: ChangeContext) -> None:
        main = (await change.repo.worktrees())[0]
        if not main.bare and is_within(self.clone, main.path):
            checkout = Location(main.path, main.git_dir, main.git_dir)
            await hide_paths(change, checkout, [os.path.relpath(self.clone, main.path) + "/"])

    async def add_backlog(self, change: ChangeContext, path: str) -> str | None:
        """Returns the commit. The worktree is there by now, so a failure is only a warning."""
        git = change.git
        try:
            async with _turn(change):
                await self._over_network(git, "pull", "--quiet", "--ff-only", "--no-rebase")
                await finish_in_thread(self._make_file, path, git.umask)
                await git.run(self.clone, "add", "--force", "--", path)
                await git.run(self.clone, "commit", "-qnm", _MESSAGE, "--only", "--", path)
                commit = (await git.read(self.clone, "rev-parse", "HEAD")).text
                if cause := await self._push(git):
                    change.warn(
                        f"the backlog is committed in {self.clone}, but not pushed: {cause}"
                    )
                return commit
        except Failure as failure:
            change.warn(f"the backlog is not committed in {self.clone}: {failure.message}")
            return None

    def _make_file(self, path: str, umask: int) -> None:
        make_folders(self.clone, os.path.dirname(path), umask)
        Path(self.clone, path).touch()
        apply_umask(f"{self.clone}/{path}", 0o666, umask)

    async def _push(self, git: Git) -> str | None:
        ahead = await git.read(self.clone, "log", "--format=%s", "HEAD", "--not", "--remotes")
        if set(ahead.text.split("\n")) != {_MESSAGE}:
            return "that would also publish other commits there"
        return await self._over_network(git, "push", "--quiet", "--set-upstream", "origin", "HEAD")

    async def _over_network(self, git: Git, *args: str) -> str | None:
        try:
            done = await git.run(self.clone, *args, ok=ANY_STATUS, timeout=git.tuning.fetch_timeout)
        except Failure as failure:
            return failure.message
        return done.complaint if done.status else None


def _turn(change: ChangeContext) -> AbstractAsyncContextManager[None]:
    os.makedirs(change.journal.store.directory, exist_ok=True)
    return locked(f"{change.journal.store.directory}/specs.lock", _CLONE_DEADLINE_S)


def specs_repository(git: Git, project: str) -> SpecsRepository | None:
    if not (url := git.env.get("EXT_SPECS_REPO_URL", "").strip()):
        return None
    local = expand_path(git, git.env.get("EXT_SPECS_LOCAL_PATH", "").strip() or ".specs")
    clone = os.path.realpath(os.path.join(project, local))
    if is_within(project, clone):
        raise operational(
            f"EXT_SPECS_LOCAL_PATH leads to {clone}, which holds this repository",
            "give the specs a folder of their own, such as .specs",
        )
    return SpecsRepository(url, project, clone)
