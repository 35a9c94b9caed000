"""What every step of setting up one worktree works with."""

import os
from collections.abc import Collection
from dataclasses import dataclass

from worktreed.base.paths import is_within
from worktreed.base.tasks import finish_in_thread
from worktreed.base.text import some_of
from worktreed.git.index import ignoring_rules
from worktreed.lifecycle.change import Change
from worktreed.lifecycle.exclude import add_excludes, pattern_for
from worktreed.provision.inventory import Inventory
from worktreed.provision.origin import Origin

# A program that finds these would install into the checkout that the caller came from.
_POINTS_ELSEWHERE = frozenset(
    "VIRTUAL_ENV CONDA_PREFIX PYTHONHOME PYTHONPATH POETRY_ACTIVE PIP_TARGET PIP_PREFIX PIP_USER "
    "UV_PROJECT UV_PROJECT_ENVIRONMENT UV_WORKING_DIR UV_SYSTEM_PYTHON npm_config_local_prefix "
    "npm_config_global BUNDLE_GEMFILE GOWORK".split()
)


@dataclass(frozen=True, slots=True)
class Job:
    change: Change
    origin: Origin
    # The worktree, as it was before setup touched it.
    tree: Inventory

    @property
    def root(self) -> str:
        return self.tree.root

    @property
    def search_path(self) -> str:
        return self.change.git.env.get("PATH", os.defpath)

    @property
    def umask(self) -> int:
        return self.change.git.umask

    def env_in(self, directory: str) -> dict[str, str]:
        kept = {k: v for k, v in self.change.git.env.items() if k not in _POINTS_ELSEWHERE}
        return {**kept, "PWD": directory, "NO_COLOR": "1"}

    async def visible(self, paths: Collection[str]) -> list[str]:
        """Those that git does not ignore. A folder that is yet to be made ends in a slash."""
        ignored = await ignoring_rules(self.change.git, self.tree.location, paths)
        return [path for path in paths if path not in ignored]

    async def hide(self, paths: Collection[str]) -> list[str]:
        """Have git ignore them. Returns those that a `!` rule of the project's keeps in sight."""
        if not (visible := await self.visible(paths)):
            return []
        # With no slash at the end, or it would not match a link. git reads only the shared file.
        names = [path.rstrip("/") for path in visible]
        common_dir = self.tree.location.common_dir
        added = await finish_in_thread(add_excludes, common_dir, list(map(pattern_for, names)))
        main = self.origin.files
        for name in names if main and main.root != self.root else ():
            if main and pattern_for(name) in added and (hidden := _hidden_by(name, main)):
                self.change.warn(
                    f"/{name} was added to {common_dir}/info/exclude, which all worktrees share, "
                    f"so git now ignores {hidden} in the main checkout too"
                )
        return await self.visible(visible)


def _hidden_by(name: str, main: Inventory) -> str | None:
    if main.tracked_beneath(name):
        return f"new files in {name}"
    return some_of([path for path in main.untracked if is_within(path, name)]) or None
