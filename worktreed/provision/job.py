"""Defines `SetupJob`, the context that every step of setting up one worktree receives."""

import os
from collections.abc import Collection
from dataclasses import dataclass

from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.program_env import REDIRECTING_VARIABLES, WorktreeVariables
from worktreed.provision.ignore_setup_output import ignore_paths
from worktreed.provision.inventory import Inventory
from worktreed.provision.source_checkout import SourceCheckout

# This folder in a worktree's git directory keeps the versions of files that setup has undone.
SAVED_FOLDER = "worktreed-saved"


@dataclass(frozen=True, slots=True)
class SetupJob:
    """The worktree being set up, the source of its untracked files, and the caller's context."""

    change: ChangeContext
    source_checkout: SourceCheckout
    # These are the worktree's files as they were before setup changed anything.
    files: Inventory
    # This is None until the assets are in place, since a copied `.env` may name a Compose project.
    variables: WorktreeVariables | None = None

    @property
    def root(self) -> str:
        return self.files.root

    @property
    def search_path(self) -> str:
        return self.change.git.env.get("PATH", os.defpath)

    @property
    def umask(self) -> int:
        return self.change.git.umask

    @property
    def saved_folder(self) -> str:
        """The folder that keeps a copy of each shared hook and setting that setup puts back."""
        return f"{self.files.location.git_dir}/{SAVED_FOLDER}"

    def env_in(self, directory: str) -> dict[str, str]:
        """Return the environment variables for a program that setup runs in `directory`."""
        kept = {k: v for k, v in self.change.git.env.items() if k not in REDIRECTING_VARIABLES}
        if self.variables:
            kept = self.variables.applied_to(kept)
        return {**kept, "PWD": directory, "NO_COLOR": "1"}

    async def ignore(self, paths: Collection[str], *, installed: bool = False) -> list[str]:
        """Make git ignore `paths`. Return those that a `!` rule of the project's still exposes."""
        return await ignore_paths(self.change, self.files.location, paths, installed=installed)
