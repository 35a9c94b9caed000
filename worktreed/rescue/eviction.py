"""This module chooses which saved versions to evict when a new file does not fit in the store.

The aim is that every repository, worktree and folder gets a fair share. The store is seen as a
tree: repositories, then their worktrees, then the folders and files of those. A *tree path* leads
from the top of that tree to one file.

Take the point where a stored version's tree path splits from the new file's. The version is
*heavier* if its side of the split holds more bytes than the new file's side would. Room comes first
from heavier versions and from the new file's own earlier versions. A build folder or a growing log
therefore evicts its own versions, and not other people's work. This code does blocking I/O.
"""

import operator
import os
import time
from collections import Counter
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from enum import IntEnum, auto
from itertools import takewhile

from worktreed.rescue.database import SnapshotStore, VersionOutcome
from worktreed.rescue.objects import is_on_disk

# The store exists to keep work that was wiped. Nothing newer may evict such work for this long.
_KEEP_LOST_S = 86400
# A file that the guard saved before a command stays for this long, because the command may be
# waiting for the user's permission.
_KEEP_GUARDED_S = 600
# The store may hold the only copy of a version with one of these outcomes.
_IRREPLACEABLE = (
    VersionOutcome.LOST,
    VersionOutcome.OVERWRITTEN,
    VersionOutcome.ORPHANED,
    VersionOutcome.MOVED,
    VersionOutcome.RESTORED,
)
# A repository or a top-level folder is large if it holds more than this share of the size limit.
_LARGE_SHARE = 1 / 4
# A tree path of this length ends at a top-level folder or file of a worktree.
_TOP_LEVEL_LENGTH = 3

# A tree path consists of a repository, a worktree's root, and the parts of a file's path.
TreePath = tuple[str, ...]


class _Rank(IntEnum):
    """The order in which versions are evicted.

    A superseded version is one that is no longer on disk and is not irreplaceable.
    """

    SUPERSEDED_IN_LARGE_FOLDER = auto()
    CURRENT_IN_LARGE_FOLDER = auto()
    SUPERSEDED_AND_HEAVIER = auto()
    OWN_HISTORY = auto()
    SUPERSEDED_AND_LIGHTER = auto()
    IRREPLACEABLE_BUT_OLD = auto()
    CURRENT_AND_HEAVIER = auto()
    START_OF_RECENT_TURN = auto()
    BEING_REPLACED = auto()
    CURRENT_AND_NOT_AT_RISK = auto()


@dataclass(frozen=True, slots=True)
class StoredVersion:
    """A stored version, with what is needed to decide whether to evict it."""

    id: int
    worktree: int
    tree_path: TreePath
    blob: str
    size: int
    disk_bytes: int
    outcome: str
    # This is when the version ended. For a current version, it is when the guard last relied on the
    # version, or zero if the guard never did.
    since: float

    @property
    def path(self) -> str:
        return "/".join(self.tree_path[2:])


class EvictionPlan:
    """This class plans how to make room for one new file. It deletes nothing itself."""

    def __init__(
        self,
        store: SnapshotStore,
        tree_path: TreePath,
        needed_bytes: int,
        limit: int,
        *,
        within_repo: bool,
        is_at_risk: Callable[[str], bool],
        blobs_of_turns: Container[str],
    ) -> None:
        self._blobs_of_turns = blobs_of_turns
        self._tree_path, self._is_at_risk = tree_path, is_at_risk
        self._limit, self._large_bytes = limit, limit * _LARGE_SHARE
        self._new_file_is_at_risk, self._now = is_at_risk("/".join(tree_path[2:])), time.time()
        self._stored = list(_read_stored(store, tree_path[0] if within_repo else None))
        self._usage: Counter[TreePath] = Counter()
        self._add_usage(tree_path, needed_bytes)
        for stored in self._stored:
            self._add_usage(stored.tree_path, stored.disk_bytes)

    def _add_usage(self, tree_path: TreePath, disk_bytes: int) -> None:
        for length in range(1, len(tree_path) + 1):
            self._usage[tree_path[:length]] += disk_bytes

    def allowance(self) -> int:
        """Return how many bytes past its limit the new file may take the store.

        The versions of a large folder that has just been deleted cannot be evicted yet, and they
        must not stop other files from being saved.
        """
        if self._usage[self._tree_path[:_TOP_LEVEL_LENGTH]] > self._large_bytes:
            return 0
        protected = {
            each.blob: each.disk_bytes for each in self._stored if self._is_protected(each)
        }
        return int(min(max(sum(protected.values()) - self._limit / 2, 0), self._large_bytes))

    def choose(self, required: int, desired: int) -> list[StoredVersion] | None:
        """Return versions whose eviction frees at least `required` bytes, or None if too few can
        go.

        Versions of the less valuable ranks are added until `desired` bytes are free.
        """
        ranked = [(rank, each) for each in self._stored if (rank := self._rank(each))]
        ranked.sort(key=lambda pair: self._sort_key(*pair))
        references = Counter(each.blob for each in self._stored)
        chosen, freed = [], 0
        for rank, stored in ranked:
            if freed >= (desired if rank < _Rank.IRREPLACEABLE_BUT_OLD else required):
                break
            # Rank the version again: the evictions so far may have made its side the lighter one.
            if self._rank(stored) is None or not self._may_evict(stored):
                continue
            chosen.append(stored)
            self._add_usage(stored.tree_path, -stored.disk_bytes)
            references[stored.blob] -= 1
            freed += 0 if references[stored.blob] else stored.disk_bytes
        return chosen if freed >= required else None

    def _sort_key(self, rank: _Rank, stored: StoredVersion) -> tuple[object, ...]:
        if rank in (_Rank.SUPERSEDED_AND_LIGHTER, _Rank.IRREPLACEABLE_BUT_OLD):
            return rank, stored.since
        lengths = range(1, len(stored.tree_path) + 1)
        return rank, [-self._usage[stored.tree_path[:length]] for length in lengths], stored.since

    def _may_evict(self, stored: StoredVersion) -> bool:
        """Refuse to evict another file's current version unless its content is on disk now."""
        if stored.outcome != VersionOutcome.CURRENT or stored.tree_path == self._tree_path:
            return True
        return is_on_disk(f"{stored.tree_path[1]}/{stored.path}", stored.blob, stored.size)

    def _is_protected(self, stored: StoredVersion) -> bool:
        if stored.tree_path == self._tree_path and stored.outcome == VersionOutcome.CURRENT:
            return False
        if stored.outcome == VersionOutcome.CURRENT:
            is_here = stored.tree_path[:2] == self._tree_path[:2]
            was_guarded = self._now - stored.since < _KEEP_GUARDED_S
            return was_guarded or (is_here and self._is_at_risk(stored.path))
        return stored.outcome in _IRREPLACEABLE and self._now - stored.since < _KEEP_LOST_S

    def _rank(self, stored: StoredVersion) -> _Rank | None:
        """Return the version's place in the order of eviction, or None if it must stay."""
        if self._is_protected(stored):
            return None
        theirs, ours, usage = stored.tree_path, self._tree_path, self._usage
        is_own, is_same_repo = theirs == ours, theirs[0] == ours[0]
        common_depth = sum(takewhile(bool, map(operator.eq, theirs, ours)))
        is_heavier = (
            not is_own and usage[theirs[: common_depth + 1]] > usage[ours[: common_depth + 1]]
        )
        is_in_large_folder = is_heavier and usage[theirs[:_TOP_LEVEL_LENGTH]] > self._large_bytes
        if stored.outcome == VersionOutcome.CURRENT:
            if is_own:
                return _Rank.BEING_REPLACED
            if is_heavier:
                return (
                    _Rank.CURRENT_IN_LARGE_FOLDER
                    if is_in_large_folder
                    else _Rank.CURRENT_AND_HEAVIER
                )
            return (
                _Rank.CURRENT_AND_NOT_AT_RISK
                if self._new_file_is_at_risk and is_same_repo
                else None
            )
        is_small = usage[ours[: _TOP_LEVEL_LENGTH if is_same_repo else 1]] <= self._large_bytes
        if not (is_heavier or is_own or is_small):
            return None
        if stored.blob in self._blobs_of_turns and not is_in_large_folder:
            return _Rank.START_OF_RECENT_TURN
        if stored.outcome in _IRREPLACEABLE:
            return _Rank.IRREPLACEABLE_BUT_OLD
        if is_in_large_folder:
            return _Rank.SUPERSEDED_IN_LARGE_FOLDER
        if is_heavier:
            return _Rank.SUPERSEDED_AND_HEAVIER
        return _Rank.OWN_HISTORY if is_own else _Rank.SUPERSEDED_AND_LIGHTER


def _read_stored(store: SnapshotStore, only_repo: str | None) -> Iterator[StoredVersion]:
    for worktree, *names in store.execute("SELECT id, repo, root FROM worktrees").fetchall():
        repo, root = map(os.fsdecode, names)
        if only_repo in (None, repo):
            rows = store.execute(
                "SELECT v.id, path, blob, size, COALESCE(bytes, 0), fate, COALESCE(ended, told, 0) "
                "FROM versions v LEFT JOIN blobs b ON b.id = blob WHERE worktree = ?",
                [worktree],
            )
            for id, path, *rest in rows:
                yield StoredVersion(
                    id, worktree, (repo, root, *os.fsdecode(path).split("/")), *rest
                )
