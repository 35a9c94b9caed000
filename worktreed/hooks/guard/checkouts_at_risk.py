"""This module works out which checkouts, and which files in them, a shell command would destroy.

It starts from the git commands and the deletions that `git_calls.py` found. One command can reach
several checkouts: a deleted folder may hold worktrees, submodules or other repositories. The hook
takes a snapshot of each of those checkouts before the command runs.
"""

import contextlib
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

from worktreed.base.errors import Code, Failure, describe
from worktreed.base.paths import is_within
from worktreed.base.tasks import read_in_thread
from worktreed.git.discovery import top_level
from worktreed.hooks.guard.git_calls import Deletion, Hazard, OpenRepo
from worktreed.hooks.guard.git_effects import EffectKind
from worktreed.hooks.guard.shell.words import UNKNOWN
from worktreed.rescue.assume_unchanged_edits import index_marks
from worktreed.rescue.files_at_risk import FilesAtRisk
from worktreed.tracking.repo import Repo

# git lists worktrees and submodules. Other repositories are found by searching this many directory
# entries.
_MAX_SEARCHED_ENTRIES = 5000
_MAX_PATTERNS = 20
_WILDCARD = re.compile(r"[*?\[]")
_ANY_COMMAND = "a shell command"


@dataclass(slots=True)
class CheckoutAtRisk:
    """One checkout that must be saved before the command runs."""

    repo: Repo
    # The snapshot's reason names this command.
    command: str
    at_risk: FilesAtRisk


class CheckoutsAtRisk:
    """This class collects the checkouts that one shell command puts at risk."""

    def __init__(self, open_repo: OpenRepo) -> None:
        self._open = open_repo
        self.by_root: dict[str, CheckoutAtRisk] = {}
        # Each warning names a checkout that could not be opened, and so cannot be saved.
        self.warnings: list[str] = []

    def add(self, repo: Repo, command: str = _ANY_COMMAND) -> FilesAtRisk:
        """Have the checkout saved, and return its set of files at risk for the caller to add to."""
        checkout = CheckoutAtRisk(repo, command, FilesAtRisk())
        return self.by_root.setdefault(repo.here.require_root(), checkout).at_risk

    async def add_hazard(self, hazard: Hazard) -> None:
        repo, effect = hazard.repo, hazard.effect
        for path in effect.removed_worktrees:
            await self._add_whole_checkout(path, hazard.command)
        is_harmless = (
            effect.kind is EffectKind.STAGE_OR_COMMIT and not effect.files and not effect.moves_head
        )
        if (
            repo.here.root is None
            or is_harmless
            or (effect.dropped_stash_positions and not effect.moves_head)
        ):
            return
        # Save the checkout even if the effect names no file, because `git status` does not show
        # every edit that git would discard.
        at_risk = self.add(repo, hazard.command)
        if effect.kind is not EffectKind.STAGE_OR_COMMIT:
            at_risk.paths.update(path.rstrip("/") for path in effect.files)
        if effect.kind is EffectKind.DELETE:
            folders = (f"{repo.here.root}/{path}" for path in effect.files if path.endswith("/"))
            await self.add_deletions([Deletion(path, is_recursive=True) for path in folders], None)
        elif effect.kind is EffectKind.DISCARD:
            at_risk.includes_index = bool(effect.files) or at_risk.includes_index
            if not effect.moves_head or effect.files:
                at_risk.paths.update((await index_marks(repo, repo.here)).assume_unchanged)
        if hazard.reaches_submodules:
            await self._add_submodules(repo, FilesAtRisk({""}), hazard.command)

    async def add_deletions(self, deletions: list[Deletion], session_repo: Repo | None) -> None:
        if not deletions:
            return
        targets, found = await read_in_thread(_find_targets_and_checkouts, deletions)
        repos = [repo for root in found if (repo := await self._checkout_at(root))]
        for repo in repos:
            self._add_targets(repo, targets)
        if recursive := [target for target in targets if target.is_recursive]:
            for repo in [*repos, *filter(None, [session_repo])]:
                for worktree in await repo.worktrees():
                    if any(target.covers(worktree.path) for target in recursive):
                        await self._add_whole_checkout(worktree.path, _ANY_COMMAND)
            for repo in repos:
                await self._add_submodules(repo, self.add(repo), _ANY_COMMAND)

    async def add_nested_worktrees(self, repo: Repo) -> None:
        for worktree in await repo.worktrees():
            is_nested = is_within(worktree.path, repo.here.require_root())
            if is_nested and (nested := await self._checkout_at(worktree.path)):
                self.add(nested)

    def _add_targets(self, repo: Repo, targets: list["_Target"]) -> None:
        """Mark the paths and patterns that the targets would delete in this checkout."""
        root, at_risk = repo.here.require_root(), self.add(repo)
        root_parts = _parts(root)
        for target in (each for each in targets if each.overlaps(root_parts)):
            inside = target.parts[len(root_parts) :]
            if target.is_pattern and inside and len(at_risk.patterns) < _MAX_PATTERNS:
                at_risk.patterns.add(inside)
            else:
                at_risk.paths.add("/".join(target.parts[len(root_parts) : target.literal_parts]))

    async def _add_whole_checkout(self, root: str, command: str) -> None:
        repo = await self._checkout_at(root)
        if repo and "" not in (at_risk := self.add(repo, command)).paths:
            at_risk.paths.add("")
            at_risk.includes_index = True
            await self._add_submodules(repo, at_risk, command)

    async def _add_submodules(self, repo: Repo, within: FilesAtRisk, command: str) -> None:
        for path in filter(within.covers, (await index_marks(repo, repo.here)).submodules):
            await self._add_whole_checkout(f"{repo.here.root}/{path}", command)

    async def _checkout_at(self, root: str) -> Repo | None:
        """Open the checkout at `root`, or return None if there is none.

        A submodule that is not checked out is one such case.
        """
        try:
            repo = await self._open(root)
        except (Failure, OSError) as error:
            if not (isinstance(error, Failure) and error.code is Code.NOT_A_REPO):
                self.warnings.append(f"no snapshot was taken of {root}: {describe(error)}")
            return None
        return repo if repo.here.root == os.path.realpath(root) else None


def _parts(path: str) -> tuple[str, ...]:
    return tuple(filter(None, path.split("/")))


@dataclass(frozen=True, slots=True)
class _Target:
    """A path or a pattern to be deleted, split at its slashes.

    The first `literal_parts` parts have no wildcard, and links among their folders are resolved.
    """

    parts: tuple[str, ...]
    literal_parts: int
    is_recursive: bool

    @property
    def is_pattern(self) -> bool:
        return self.literal_parts < len(self.parts)

    def overlaps(self, parts: tuple[str, ...]) -> bool:
        """Return whether the path is the target, an ancestor of the target, or inside it."""
        literal = min(self.literal_parts, len(parts))
        return parts[:literal] == self.parts[:literal] and all(
            map(fnmatchcase, parts[literal:], self.parts[literal:])
        )

    def covers(self, path: str) -> bool:
        """Return whether the path is the target or lies inside it."""
        return len(parts := _parts(path)) >= len(self.parts) and self.overlaps(parts)


def _target_of(deletion: Deletion) -> _Target:
    """Turn a deletion into a target, in which unknown text is a wildcard.

    This function does blocking I/O.
    """
    path = deletion.path.replace(UNKNOWN, "*")
    wildcard = None if os.path.lexists(path) else _WILDCARD.search(path)
    folder = path[: wildcard.start()].rpartition("/")[0] if wildcard else os.path.dirname(path)
    real, rest = _parts(os.path.realpath(folder or "/")), _parts(path[len(folder) :])
    return _Target(real + rest, len(real if wildcard else real + rest), deletion.is_recursive)


def _find_targets_and_checkouts(deletions: Iterable[Deletion]) -> tuple[list[_Target], list[str]]:
    """Return the targets, and the roots of the checkouts around and inside them.

    This function does blocking I/O.
    """
    targets = list(dict.fromkeys(map(_target_of, dict.fromkeys(deletions))))
    starts = [("/" + "/".join(each.parts[: each.literal_parts]), each) for each in targets]
    # A deleted link belongs to the checkout that contains it, wherever the link leads.
    folders = {os.path.dirname(start) if os.path.islink(start) else start for start, _ in starts}
    searched = [(start, each) for start, each in starts if each.is_recursive or each.is_pattern]
    roots = [*filter(None, map(top_level, sorted(folders))), *_checkouts_beneath(searched)]
    return targets, list(dict.fromkeys(roots))


def _checkouts_beneath(starts: list[tuple[str, _Target]]) -> Iterator[str]:
    """Yield the roots of the checkouts that the targets may contain.

    This function does blocking I/O. The search is breadth first, since a repository is seldom
    buried deep among other files.
    """
    queue = deque(each for each in starts if not os.path.islink(each[0]))
    entries_left = _MAX_SEARCHED_ENTRIES
    while queue:
        folder, target = queue.popleft()
        if os.path.lexists(f"{folder}/.git"):
            yield folder
        is_deep_enough = not target.is_recursive and len(_parts(folder)) + 1 >= len(target.parts)
        if entries_left > 0 and not is_deep_enough:
            with contextlib.suppress(OSError), os.scandir(folder) as entries:
                for entry in entries:
                    if (entries_left := entries_left - 1) < 0:
                        break
                    is_folder = entry.name != ".git" and entry.is_dir(follow_symlinks=False)
                    if is_folder and target.overlaps(_parts(entry.path)):
                        queue.append((entry.path, target))
