"""What every step of setting up one worktree works with."""

import os
from collections.abc import Collection
from dataclasses import dataclass

from worktreed.lifecycle.change import ChangeContext
from worktreed.provision.ignore_paths import hide_paths
from worktreed.provision.inventory import Inventory
from worktreed.provision.source_checkout import SourceCheckout

# A program that finds these would install into the checkout that the caller came from.
_POINTS_ELSEWHERE = frozenset(
    "VIRTUAL_ENV CONDA_PREFIX PYTHONHOME PYTHONPATH POETRY_ACTIVE PIP_TARGET PIP_PREFIX PIP_USER "
    "UV_PROJECT UV_PROJECT_ENVIRONMENT UV_WORKING_DIR UV_SYSTEM_PYTHON npm_config_local_prefix "
    "npm_config_global BUNDLE_GEMFILE GOWORK".split()
)


@dataclass(frozen=True, slots=True)
class Job:
    change: ChangeContext
    origin: SourceCheckout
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

    async def hide(self, paths: Collection[str], *, installed: bool = False) -> list[str]:
        """Have git ignore them. Returns those that a `!` rule of the project's keeps in sight."""
        return await hide_paths(self.change, self.tree.location, paths, installed=installed)
