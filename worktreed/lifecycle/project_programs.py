"""Finds the programs that are installed in a checkout, so that its commands get them on PATH.

An `.envrc` does the same for a shell. This works without direnv, and with an `.envrc` that setup
may not edit.
"""

import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass

from worktreed.base.paths import is_within
from worktreed.git.runner import ANY_STATUS, split_nul
from worktreed.git.worktrees import Worktree
from worktreed.tracking.repo import Repo

VENV = ".venv"
NODE_MODULES = "node_modules"
# Each folder of packages maps to the folder of programs in it. The first comes first on PATH.
_PROGRAM_FOLDERS = {NODE_MODULES: ".bin", VENV: "bin"}


@dataclass(frozen=True, slots=True)
class ProjectPrograms:
    """The folders to put first on PATH, and the virtual environment to activate."""

    folders: tuple[str, ...] = ()
    venv: str | None = None
    warnings: tuple[str, ...] = ()

    def variables(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return the variables to add to `env`."""
        if not self.folders:
            return {}
        path = ":".join((*self.folders, env.get("PATH") or os.defpath))
        return {"PATH": path, **({"VIRTUAL_ENV": self.venv} if self.venv else {})}

    @property
    def shell_exports(self) -> str:
        """The shell commands that set the same variables, for use after direnv has changed PATH."""
        if not self.folders:
            return ""
        venv = f" VIRTUAL_ENV={shlex.quote(self.venv)}" if self.venv else ""
        return f'export PATH={shlex.quote(":".join(self.folders))}:"$PATH"{venv}; '


def without_programs_of(root: str | None, env: Mapping[str, str]) -> dict[str, str]:
    """Return `env` without the programs that `run` adds for the checkout at `root`, if any."""
    kept = dict(env)
    if root and "PATH" in kept:
        added = {f"{root}/{name}/{bin}" for name, bin in _PROGRAM_FOLDERS.items()}
        kept["PATH"] = ":".join(each for each in kept["PATH"].split(":") if each not in added)
    if root and kept.get("VIRTUAL_ENV") == f"{root}/{VENV}":
        del kept["VIRTUAL_ENV"]
    return kept


async def project_programs(repo: Repo, worktree: Worktree) -> ProjectPrograms:
    """Return the programs at the worktree's root. This runs git only if there are some."""
    root = worktree.path
    present = [
        name for name, bin in _PROGRAM_FOLDERS.items() if os.path.isdir(f"{root}/{name}/{bin}")
    ]
    if not present or (location := await repo.checkout_of(worktree)) is None:
        return ProjectPrograms()
    # A branch that tracks `node_modules/.bin/make` must not decide what `make` means. It may be a
    # stranger's pull request, for which nothing was installed.
    pathspecs = (f":(literal,icase){name}" for name in present)
    listed = await repo.git.read(location, "ls-files", "-z", "--", *pathspecs, ok=ANY_STATUS)
    tracked = {path.partition("/")[0].lower() for path in split_nul(listed.stdout)}
    checkouts = [each.path for each in await repo.worktrees()]

    def obstacle(name: str) -> str | None:
        if listed.status:
            return f"git cannot tell whether it is tracked: {listed.error_summary}"
        if name in tracked:
            return "it holds tracked files"
        if ":" in root:
            return "its path has a colon"
        real = os.path.realpath(f"{root}/{name}")
        owner = max((each for each in checkouts if is_within(real, each)), key=len, default=root)
        return f"it is a link into {owner}" if owner != root and name == VENV else None

    obstacles = {name: obstacle(name) for name in present}
    usable = [name for name in present if not obstacles[name]]
    return ProjectPrograms(
        tuple(f"{root}/{name}/{_PROGRAM_FOLDERS[name]}" for name in usable),
        f"{root}/{VENV}" if VENV in usable else None,
        tuple(f"{name} was not put on PATH: {why}" for name, why in obstacles.items() if why),
    )
