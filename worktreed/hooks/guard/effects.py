"""This module defines what a command would do, in terms that do not depend on its spelling.

The rules for git, for file programs and for other tools all produce an `Effect` on one checkout.
`judge.py` asks who an effect harms, and `checkouts_at_risk.py` what to save before it.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum

from worktreed.rescue.files_at_risk import FilesAtRisk
from worktreed.tracking.repo import Repo

OpenRepo = Callable[[str], Awaitable[Repo]]


class EffectKind(Enum):
    """What a command does to a file's uncommitted work. Each value is the verb for a message."""

    # The file goes back to a version that git has, as with `git reset --hard`.
    DISCARD = "discard"
    # A version that only the index has is thrown away, as with `git reset`.
    DISCARD_STAGED = "discard the staged version of"
    DELETE = "delete"
    OVERWRITE = "overwrite"
    MOVE = "move"
    STASH = "stash away"
    # The work goes to another worktree, as with `worktreectl create --carry`.
    CARRY = "carry away"
    # With the remaining kinds, the work stays in the file.
    STAGE = "stage"
    COMMIT = "commit"
    EDIT = "edit"

    @property
    def takes_work_away(self) -> bool:
        return self not in (EffectKind.STAGE, EffectKind.COMMIT, EffectKind.EDIT)


@dataclass(frozen=True, slots=True)
class PathChange:
    """A change to a path, which may hold files of any number of checkouts."""

    kind: EffectKind
    # The path is absolute, and may contain `UNKNOWN`. It is only `UNKNOWN` if its start is unknown.
    path: str
    is_recursive: bool = False
    # If only some of a folder's files change, this says which. It is given the rest of a file's
    # path, such as `/src/a.py`, and does blocking I/O.
    selects: Callable[[str], bool] | None = None
    # The folder at this path is copied or moved to `path`.
    source_folder: str | None = None
    # The command refuses to delete a checkout at `path` that has uncommitted work.
    spares_work: bool = False
    # A message quotes this as the command that makes the change.
    command: str = ""


@dataclass(slots=True)
class Effect:
    """What one command would do to one checkout if it ran now. Paths start at its root."""

    kind: EffectKind = EffectKind.DISCARD
    # `kind` applies to these files, which have uncommitted work now. The list may well be empty.
    files: list[str] = field(default_factory=list)
    moves_head: bool = False
    # The command would change the checkout's index or HEAD from a copy of its folder.
    is_from_copy: bool = False
    # The command would delete or move the checkout itself, or its git directory.
    removes_checkout: bool = False
    # The command would move, rename or delete these branches, wherever they are checked out.
    branches: Sequence[str] = ()
    pushes_stash: bool = False
    # The command would take the stash entries at these positions off the stash.
    dropped_stash_positions: Sequence[int] = ()
    # This is true if it applies those entries first, so that their work is not lost.
    applies_stash: bool = False
    # For a commit, these are its message and the files that the command itself stages by name.
    commit_message: str = ""
    named_files: Sequence[str] = ()
    # This lists the files that the command stages or commits by a name, a folder or a pattern. It
    # runs git, so it is called only if another session is known to have edited in the checkout.
    list_named_files: Callable[[], Awaitable[list[str]]] | None = None
    # The command discards the edits in whatever these pathspecs match, and none match everything.
    # It is None if the command discards no edits. Submodules that match may be affected too.
    discarded_pathspecs: Sequence[str] | None = None
    # The command also changes these paths, which may reach into other checkouts.
    path_changes: Sequence[PathChange] = ()
    # In each of these submodules, given by its root, the command has the effect of a shell script.
    submodule_scripts: Mapping[str, str] = field(default_factory=dict)
    # A snapshot saves these paths first, whether or not `git status` shows work in them.
    at_risk: FilesAtRisk | None = None

    @property
    def disturbs_everyone(self) -> bool:
        """Whether it affects all who work in the checkout, even those with nothing uncommitted."""
        return self.moves_head or self.is_from_copy or self.removes_checkout


@dataclass(frozen=True, slots=True)
class Hazard:
    """An effect, with the checkout that it is on and the command that has it."""

    command: str
    repo: Repo
    effect: Effect
