"""This module turns changes to paths, such as those of `rm -r`, into effects on checkouts.

One path can reach several checkouts: a deleted folder may hold worktrees, submodules or other
repositories, or be the git directory of worktrees elsewhere. A path with unknown text in it has no
effect that could be denied, but whatever it may match is saved.
"""

import contextlib
import functools
import os
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from worktreed.base.disk_spelling import DiskSpellings, checkout_ignores_case
from worktreed.base.errors import Failure, describe
from worktreed.base.tasks import read_in_thread
from worktreed.git.discovery import top_level
from worktreed.git.location import Location
from worktreed.hooks.guard.effects import Effect, EffectKind, Hazard, OpenRepo, PathChange
from worktreed.hooks.guard.related_checkouts import checkout_at
from worktreed.hooks.guard.shell.words import UNKNOWN
from worktreed.rescue.assume_unchanged_edits import index_marks
from worktreed.rescue.files_at_risk import FilesAtRisk
from worktreed.tracking.dirty_files import dirty_files
from worktreed.tracking.repo import Repo

# git lists worktrees and submodules. Other repositories are found by searching this many directory
# entries.
_MAX_SEARCHED_ENTRIES = 5000
_MAX_PATTERNS = 20

Parts = tuple[str, ...]


def _parts(path: str) -> Parts:
    return tuple(filter(None, path.split("/")))


@dataclass(frozen=True, slots=True)
class _Target:
    """A changed path, split at its slashes, in which unknown text is a wildcard.

    The first `literal_parts` parts have no wildcard. They are spelled as on disk, and links among
    their folders are resolved.
    """

    parts: Parts
    literal_parts: int
    change: PathChange

    @property
    def is_pattern(self) -> bool:
        return self.literal_parts < len(self.parts)

    def overlaps(self, parts: Parts) -> bool:
        """Return whether the path is the target, an ancestor of the target, or inside it."""
        literal = min(self.literal_parts, len(parts))
        return parts[:literal] == self.parts[:literal] and all(
            map(fnmatchcase, parts[literal:], self.parts[literal:])
        )


class _Targets:
    """All the paths that one shell command takes work from. Its methods do blocking I/O."""

    def __init__(self, changes: Iterable[PathChange]) -> None:
        self._real_folder = functools.cache(os.path.realpath)
        self._disk = DiskSpellings()
        self.all = [self._target_of(each) for each in changes if _may_take_work(each)]
        self.recursive = [each for each in self.all if each.change.is_recursive]
        self._by_parts: dict[Parts, list[PathChange]] = defaultdict(list)
        for target in self.all:
            if not target.is_pattern:
                self._by_parts[target.parts].append(target.change)
        self.roots = self._find_checkouts()

    def _target_of(self, change: PathChange) -> _Target:
        path, unknown, _ = change.path.partition(UNKNOWN)
        # Writing to a link changes the file behind it, but deleting or moving a link does not.
        is_followed = change.kind is EffectKind.OVERWRITE and not unknown
        folder = path if is_followed else os.path.dirname(path)
        real = _parts(self._real_folder(folder))
        rest = _parts(change.path[len(folder) :].replace(UNKNOWN, "*"))
        literal, pattern = (real, rest) if unknown else (real + rest, ())
        spelled = _parts(self._disk.of("".join(f"/{part}" for part in literal)))
        return _Target(spelled + pattern, len(literal), change)

    def _find_checkouts(self) -> list[str]:
        """Return the roots of the checkouts around and inside the targets."""
        starts = [("/" + "/".join(each.parts[: each.literal_parts]), each) for each in self.all]
        # A link belongs to the checkout that contains it, wherever the link leads.
        folders = {s for s, _ in starts if os.path.isdir(s) and not os.path.islink(s)}
        around = {start if start in folders else os.path.dirname(start) for start, _ in starts}
        searched = [
            (start, each)
            for start, each in starts
            if start in folders and (each.change.is_recursive or each.is_pattern)
        ]
        roots = [*filter(None, map(top_level, sorted(around))), *_checkouts_beneath(searched)]
        return list(dict.fromkeys(roots))

    def changes_to(self, path: str) -> Iterator[PathChange]:
        """Yield the changes that are sure to reach the file or folder at `path`."""
        parts = _parts(path)
        for depth in range(len(parts), -1, -1):
            for change in self._by_parts.get(parts[:depth], ()):
                inner = "".join(f"/{part}" for part in parts[depth:])
                if (change.is_recursive or not inner) and (
                    change.selects is None or change.selects(inner)
                ):
                    yield change

    def removal_of(self, location: Location) -> PathChange | None:
        """Return the change that would leave the checkout without what git needs, if any does."""
        needed = (
            f"{location.root}/.git",
            *(f"{location.git_dir}/{name}" for name in ("HEAD", "index")),
            *(f"{location.common_dir}/{name}" for name in ("objects", "refs")),
        )
        changes = (change for path in needed for change in self.changes_to(path))
        return next((each for each in changes if each.kind is not EffectKind.OVERWRITE), None)

    def may_reach(self, location: Location) -> bool:
        """Return whether a target may contain the checkout, or would remove its git directory."""
        parts = _parts(str(location))
        return bool(self.removal_of(location)) or any(
            len(each.parts) <= len(parts) and each.overlaps(parts) for each in self.recursive
        )

    def effects_on(self, location: Location, work: Iterable[str]) -> list[tuple[str, Effect]]:
        """Return each command's effect on a checkout whose uncommitted files are `work`."""
        root, effects = location.require_root(), dict[tuple[str, EffectKind], Effect]()
        if removal := self.removal_of(location):
            is_refused = removal.spares_work and _parts(self._disk.of(removal.path)) == _parts(root)
            effect = Effect(removal.kind, [] if is_refused else list(work), removes_checkout=True)
            effect.at_risk = FilesAtRisk({""}, includes_index=True)
            return [(removal.command, effect)]
        ignores_case = checkout_ignores_case(root)
        for path in work:
            # git's spelling of a file need not be the disk's, which the targets have.
            full = f"{root}/{path}"
            full = self._disk.of(full) if ignores_case or not path.isascii() else full
            if change := next(self.changes_to(full), None):
                key = change.command, change.kind
                effects.setdefault(key, Effect(change.kind)).files.append(path)
        for effect in effects.values():
            effect.at_risk = FilesAtRisk(set(effect.files))
        return [(command, effect) for (command, _), effect in effects.items()] + self._saving(root)

    def _saving(self, root: str) -> list[tuple[str, Effect]]:
        """Return an effect that has all that is deleted in the checkout saved.

        That goes beyond the files known to hold work, since `git status` does not show every edit.
        """
        root_parts, at_risk = _parts(root), FilesAtRisk()
        deleted = [
            each
            for each in self.all
            if (each.change.kind is EffectKind.DELETE or each.is_pattern)
            and each.overlaps(root_parts)
        ]
        for target in deleted:
            inside = target.parts[len(root_parts) :]
            if target.is_pattern and inside and len(at_risk.patterns) < _MAX_PATTERNS:
                at_risk.patterns.add(inside)
            else:
                at_risk.paths.add("/".join(target.parts[len(root_parts) : target.literal_parts]))
        at_risk.includes_index = "" in at_risk.paths
        return [(each.change.command, Effect(at_risk=at_risk)) for each in deleted[:1]]


def _may_take_work(change: PathChange) -> bool:
    is_there = change.kind is EffectKind.DELETE or UNKNOWN in change.path
    return is_there or os.path.lexists(change.path)


def _checkouts_beneath(starts: list[tuple[str, _Target]]) -> Iterator[str]:
    """Yield the roots of the checkouts that the targets may contain.

    This function does blocking I/O. The search is breadth first, since a repository is seldom
    buried deep among other files.
    """
    queue, entries_left = deque(starts), _MAX_SEARCHED_ENTRIES
    while queue:
        folder, target = queue.popleft()
        if os.path.lexists(f"{folder}/.git"):
            yield folder
        is_deep_enough = len(_parts(folder)) + 1 >= len(target.parts)
        if entries_left > 0 and (target.change.is_recursive or not is_deep_enough):
            with contextlib.suppress(OSError), os.scandir(folder) as entries:
                for entry in entries:
                    if (entries_left := entries_left - 1) < 0:
                        break
                    is_folder = entry.name != ".git" and entry.is_dir(follow_symlinks=False)
                    if is_folder and target.overlaps(_parts(entry.path)):
                        queue.append((entry.path, target))


class PathEffects:
    """This class collects the effects that the path changes of one shell command have."""

    def __init__(self, open_repo: OpenRepo) -> None:
        self._open = open_repo
        self.hazards: list[Hazard] = []
        # Each warning names a checkout that could not be read.
        self.warnings: list[str] = []

    async def add(self, changes: Sequence[PathChange], session_repo: Repo | None) -> None:
        targets = await read_in_thread(_Targets, changes)
        roots = list(targets.roots)
        if session_repo and targets.recursive:
            roots += await self._reached_from(session_repo, targets)
        done = set()
        # The list grows while it is read, as each checkout leads to its worktrees and submodules.
        for root in roots:
            if root not in done:
                done.add(root)
                try:
                    if repo := await checkout_at(self._open, root):
                        await self._add_checkout(repo, targets)
                        roots += await self._reached_from(repo, targets)
                except (Failure, OSError) as error:
                    self.warnings.append(f"no snapshot was taken of {root}: {describe(error)}")

    async def _add_checkout(self, repo: Repo, targets: _Targets) -> None:
        files = await dirty_files(repo, repo.here, await repo.status(repo.here))
        # A path that ends in a slash is another checkout, which is looked at on its own.
        work = (path for path in files.stamps if path[-1] != "/")
        effects = await read_in_thread(targets.effects_on, repo.here, work)
        self.hazards += [Hazard(command, repo, effect) for command, effect in effects]

    async def _reached_from(self, repo: Repo, targets: _Targets) -> list[str]:
        """Return the roots of the repository's worktrees and submodules that a target reaches."""
        if not targets.recursive:
            return []
        here = repo.here
        locations = [Location(w.path, w.git_dir, here.common_dir) for w in await repo.worktrees()]
        for path in (await index_marks(repo, here)).submodules if here.root else ():
            git_dir = f"{here.git_dir}/modules/{path}"
            locations.append(Location(f"{here.root}/{path}", git_dir, git_dir))
        return await read_in_thread(lambda: [str(e) for e in locations if targets.may_reach(e)])
