"""Describes where a tool call would work, which is what moves a session and makes files its own."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from worktreed.hooks.guard.arguments import ParsedArguments
from worktreed.hooks.guard.effects import EffectKind, PathChange
from worktreed.hooks.guard.shell.programs import WORKING_SUBCOMMANDS
from worktreed.hooks.guard.shell.words import UNKNOWN


@dataclass(slots=True)
class Footprint:
    """What one shell command or file edit would write. All paths are absolute.

    A call that only reads has an empty footprint.
    """

    # In these directories the call runs a program that may change files which it does not name.
    work_directories: list[str] = field(default_factory=list)
    # The call names these files and folders, and would create, change or delete them.
    written_paths: list[str] = field(default_factory=list)
    makes_checkouts: bool = False
    pushes_stash: bool = False

    def __bool__(self) -> bool:
        writes = self.work_directories or self.written_paths
        return bool(writes or self.makes_checkouts or self.pushes_stash)

    def add_changes(self, changes: Iterable[PathChange], cwd: str | None) -> None:
        """Add the changes of a program that runs in `cwd`."""
        for change in changes:
            if UNKNOWN in change.path:
                self.work_directories += [cwd] if cwd and change.path != UNKNOWN else []
            elif change.selects and change.kind is EffectKind.DELETE:
                self.work_directories.append(change.path)
            # Deleting a file that is not there writes nothing, and gives no claim to a later one.
            elif change.kind is not EffectKind.DELETE or os.path.lexists(change.path):
                self.written_paths.append(change.path.rstrip("/") or "/")

    def add_git_command(self, words: Sequence[str], directory: str | None) -> None:
        """Add a git subcommand and its arguments, which act in the checkout around `directory`."""
        name, action = [*words, ""][:2]
        options = ParsedArguments(words[1:], "-m --message -e")
        only_reads = (
            options.has("--dry-run --check")
            or (name in ("add", "clean", "rm", "mv") and options.has("-n"))
            or (name == "apply" and options.has("--stat --numstat") and not options.has("--apply"))
            or (name == "stash" and action in ("list", "show", "drop", "clear", "create", "store"))
            or (name == "submodule" and action in ("", "status", "summary", "foreach"))
            or (name in ("bisect", "sparse-checkout") and action in ("log", "list"))
        )
        if directory and name in WORKING_SUBCOMMANDS and not only_reads:
            self.work_directories.append(directory)
        if name == "stash":
            self.pushes_stash |= action in ("", "push", "save", "store") or action[0] == "-"
