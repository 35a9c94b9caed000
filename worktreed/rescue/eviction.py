"""Chooses the versions that make room in a full store, so that all get a fair share. Blocks.

The store is seen as a tree: repositories, their worktrees, and the folders and files of those.
Where the branch of a stored version parts from the branch of the new file, the version is
*heavier* if its side holds more bytes than the new file's side would. Room comes from heavier
versions and from the file's own history. So a build folder or a growing log pays for itself.
"""

import operator
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import IntEnum, auto
from itertools import takewhile

from worktreed.rescue.database import SnapshotStore, VersionOutcome
from worktreed.rescue.objects import is_on_disk

# Work that was wiped is what the store is for. For this long, nothing newer may push it out.
_LOSS_IS_SAFE_S = 86400
# A file that the guard has saved stays for this long, while the command may await permission.
_GUARDED_IS_SAFE_S = 600
# The store may hold the only copy of a version with one of these fates.
_PRECIOUS = (
    VersionOutcome.LOST,
    VersionOutcome.OVERWRITTEN,
    VersionOutcome.ORPHANED,
    VersionOutcome.MOVED,
    VersionOutcome.RESTORED,
)
# A repository or a top-level folder that holds more than this part of the limit is large.
_LARGE_SHARE = 1 / 4
# The length of a branch that ends at a worktree's top-level folder or file.
_TOP_LEVEL = 3

# A repository, a worktree's root, and the parts of a path.
Branch = tuple[str, ...]


class _Rank(IntEnum):
    """The order in which versions go. Superseded ones are no longer on disk, and not precious."""

    SUPERSEDED_IN_LARGE_FOLDER = auto()
    CURRENT_IN_LARGE_FOLDER = auto()
    SUPERSEDED_AND_HEAVIER = auto()
    OWN_HISTORY = auto()
    SUPERSEDED_AND_LIGHTER = auto()
    PRECIOUS_BUT_OLD = auto()
    CURRENT_AND_HEAVIER = auto()
    BEING_REPLACED = auto()
    CURRENT_AND_NOT_THREATENED = auto()


@dataclass(frozen=True, slots=True)
class Stored:
    id: int
    worktree: int
    branch: Branch
    blob: str
    size: int
    disk_bytes: int
    fate: str
    # When it ended. For a current version, when the guard last relied on it, if ever.
    since: float

    @property
    def path(self) -> str:
        return "/".join(self.branch[2:])


class Eviction:
    """A plan for one new file. It deletes nothing itself."""

    def __init__(
        self,
        vault: SnapshotStore,
        branch: Branch,
        needed: int,
        limit: int,
        *,
        within_repo: bool,
        is_threatened: Callable[[str], bool],
    ) -> None:
        self._branch, self._is_threatened = branch, is_threatened
        self._limit, self._large = limit, limit * _LARGE_SHARE
        self._is_urgent, self._now = is_threatened("/".join(branch[2:])), time.time()
        self._stored = list(_read_stored(vault, branch[0] if within_repo else None))
        self._use: Counter[Branch] = Counter()
        self._count(branch, needed)
        for stored in self._stored:
            self._count(stored.branch, stored.disk_bytes)

    def _count(self, branch: Branch, disk_bytes: int) -> None:
        for length in range(1, len(branch) + 1):
            self._use[branch[:length]] += disk_bytes

    def allowance(self) -> int:
        """How far this file may take the store past its limit.

        A large folder that has just been deleted cannot be evicted, and must not block the rest.
        """
        if self._use[self._branch[:_TOP_LEVEL]] > self._large:
            return 0
        safe = {each.blob: each.disk_bytes for each in self._stored if self._is_safe(each)}
        return int(min(max(sum(safe.values()) - self._limit / 2, 0), self._large))

    def choose(self, required: int, desired: int) -> list[Stored] | None:
        """Versions that free `required` bytes, or up to `desired`. None if there are too few."""
        ranked = [(rank, each) for each in self._stored if (rank := self._rank(each))]
        ranked.sort(key=lambda pair: self._order(*pair))
        references = Counter(each.blob for each in self._stored)
        chosen, freed = [], 0
        for rank, stored in ranked:
            if freed >= (desired if rank < _Rank.PRECIOUS_BUT_OLD else required):
                break
            # Its side may have become the lighter one, through the versions chosen so far.
            if self._rank(stored) is None or not self._may_go(stored):
                continue
            chosen.append(stored)
            self._count(stored.branch, -stored.disk_bytes)
            references[stored.blob] -= 1
            freed += 0 if references[stored.blob] else stored.disk_bytes
        return chosen if freed >= required else None

    def _order(self, rank: _Rank, stored: Stored) -> tuple[object, ...]:
        if rank in (_Rank.SUPERSEDED_AND_LIGHTER, _Rank.PRECIOUS_BUT_OLD):
            return rank, stored.since
        lengths = range(1, len(stored.branch) + 1)
        return rank, [-self._use[stored.branch[:length]] for length in lengths], stored.since

    def _may_go(self, stored: Stored) -> bool:
        """Another file's current version goes only if the disk has that content at this moment."""
        if stored.fate != VersionOutcome.CURRENT or stored.branch == self._branch:
            return True
        return is_on_disk(f"{stored.branch[1]}/{stored.path}", stored.blob, stored.size)

    def _is_safe(self, stored: Stored) -> bool:
        if stored.branch == self._branch and stored.fate == VersionOutcome.CURRENT:
            return False
        if stored.fate == VersionOutcome.CURRENT:
            is_here = stored.branch[:2] == self._branch[:2]
            was_guarded = self._now - stored.since < _GUARDED_IS_SAFE_S
            return was_guarded or (is_here and self._is_threatened(stored.path))
        return stored.fate in _PRECIOUS and self._now - stored.since < _LOSS_IS_SAFE_S

    def _rank(self, stored: Stored) -> _Rank | None:
        """None if it must stay."""
        if self._is_safe(stored):
            return None
        theirs, ours, use = stored.branch, self._branch, self._use
        is_own, is_same_repo = theirs == ours, theirs[0] == ours[0]
        shared = sum(takewhile(bool, map(operator.eq, theirs, ours)))
        is_heavier = not is_own and use[theirs[: shared + 1]] > use[ours[: shared + 1]]
        is_in_large_folder = is_heavier and use[theirs[:_TOP_LEVEL]] > self._large
        if stored.fate == VersionOutcome.CURRENT:
            if is_own:
                return _Rank.BEING_REPLACED
            if is_heavier:
                return (
                    _Rank.CURRENT_IN_LARGE_FOLDER
                    if is_in_large_folder
                    else _Rank.CURRENT_AND_HEAVIER
                )
            return _Rank.CURRENT_AND_NOT_THREATENED if self._is_urgent and is_same_repo else None
        is_small = use[ours[: _TOP_LEVEL if is_same_repo else 1]] <= self._large
        if not (is_heavier or is_own or is_small):
            return None
        if stored.fate in _PRECIOUS:
            return _Rank.PRECIOUS_BUT_OLD
        if is_in_large_folder:
            return _Rank.SUPERSEDED_IN_LARGE_FOLDER
        if is_heavier:
            return _Rank.SUPERSEDED_AND_HEAVIER
        return _Rank.OWN_HISTORY if is_own else _Rank.SUPERSEDED_AND_LIGHTER


def _read_stored(vault: SnapshotStore, only_repo: str | None) -> Iterator[Stored]:
    for worktree, *names in vault.run("SELECT id, repo, root FROM worktrees").fetchall():
        repo, root = map(os.fsdecode, names)
        if only_repo in (None, repo):
            rows = vault.run(
                "SELECT v.id, path, blob, size, COALESCE(bytes, 0), fate, COALESCE(ended, told, 0) "
                "FROM versions v LEFT JOIN blobs b ON b.id = blob WHERE worktree = ?",
                [worktree],
            )
            for id, path, *rest in rows:
                yield Stored(id, worktree, (repo, root, *os.fsdecode(path).split("/")), *rest)
