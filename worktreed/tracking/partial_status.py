"""A status that looks only at what changed.

While HEAD, the index and the rules stand, a touched path can change the entries of only one
*unit*: the shallowest path at or above it that is no tracked directory, or else that tracked
directory itself. git gives the status of those units, and the other entries are kept. Loading the
index is most of its time, so it is given an excerpt. Wherever entries can depend on one another,
as with renames, plain status answers.
"""

import bisect
import contextlib
import itertools
import os
import stat
from collections.abc import Collection, Iterator
from dataclasses import replace

from worktreed.base.paths import beneath, open_regular, outermost, upward
from worktreed.base.programs import anonymous_file
from worktreed.git.index_file import IndexEntry, IndexMap, UnsupportedIndex
from worktreed.git.runner import Git, GitFailure
from worktreed.git.status import Status, StatusEntry, read_status
from worktreed.tracking.memo import now
from worktreed.tracking.tree_watch import TreeWatch

# git matches each entry against each unit.
_MAX_UNITS = 100
_MAX_ENTRIES = 2000
_CONFIG = {"core.splitIndex": "false", "core.untrackedCache": "false"}
# No entry can have this path, and with no pathspec at all git would look at everything.
_NOTHING = ".git"
# git prints changes, then conflicts, then untracked files, each in the order of their bytes.
_SECTIONS = _CHANGES, _CONFLICTS, _UNTRACKED = range(3)


class PartialStatus:
    def __init__(self, watch: TreeWatch, fewest_files: int) -> None:
        self._watch = watch
        self._fewest_files = fewest_files
        self._index_path = f"{watch.location.git_dir}/index"
        self._map: tuple[IndexMap, tuple[int, ...]] | None = None
        self._mapped_at = 0

    def can_follow(self, began: int) -> bool:
        """Whether it may be able to bring up to date a status that began then."""
        is_mapped = self._map is not None and not self.wants_map
        return is_mapped and self._suits() and began > self._watch.last_full_invalidation()

    @property
    def wants_map(self) -> bool:
        return self._suits() and self._mapped_at < self._watch.last_index_change()

    def _suits(self) -> bool:
        config, tracked = self._watch.config, self._watch.coverage.tracked
        return (
            config is not None
            and tracked.file_count >= max(self._fewest_files, 1)
            and not tracked.skips_worktree
            and not config.is_true("core.ignoreCase")
            and not config.is_true("core.sparseCheckout")
        )

    async def map_index(self) -> None:
        assert self._watch.config
        began, self._map = now(), None
        with contextlib.suppress(OSError, UnsupportedIndex), open_regular(self._index_path) as file:
            stamp = _stamp(file.fileno())
            index = IndexMap(self._watch.config.get("extensions.objectFormat") or "sha1")
            await index.load(file.fileno())
            self._map = index, stamp
        self._mapped_at = began

    async def status(self, git: Git, before: Status, began: int) -> Status | None:
        """None if plain status has to answer. Call only while the watch is complete."""
        watch = self._watch
        if not self.can_follow(began):
            return None
        touched = watch.coverage.touched_since(began)
        units = outermost({self._unit_of(path.rstrip("/")) for path in touched})
        if len(units) > _MAX_UNITS or ".gitmodules" in units or _may_join_a_rename(before, units):
            return None
        if _may_have_another_name(watch.location.require_root(), touched):
            watch.coverage.reset()
            return None
        try:
            part = await self._status_of(git, units)
        except (OSError, UnsupportedIndex, GitFailure, RecursionError):
            return None
        # Or this would be a mixture of two states.
        watch.repo.poll()
        if part.head != before.head or not self.can_follow(began):
            return None
        kept, outdated = _split(before.entries, units)
        # Nothing has been staged, so a difference means that git did not read the excerpt.
        if _staged(outdated) != _staged(part.entries):
            return None
        for entry in part.entries:
            bisect.insort(kept, entry, key=_order)
        return replace(part, entries=tuple(kept))

    def _unit_of(self, path: str) -> str:
        directories = self._watch.coverage.tracked.directories
        return min((up for up in upward(path) if up not in directories), key=len, default=path)

    async def _status_of(self, git: Git, units: Collection[str]) -> Status:
        with anonymous_file() as excerpt:
            content, written_ns = self._excerpt(units)
            if excerpt.write(content) != len(content):
                raise UnsupportedIndex
            # git distrusts entries that are as new as the index, so the excerpt keeps its time.
            os.utime(fd := excerpt.fileno(), ns=(written_ns, written_ns))
            return await read_status(
                git,
                self._watch.location,
                "--no-renames",
                "--",
                *(f":(literal){unit}" for unit in units or [_NOTHING]),
                config=_CONFIG,
                env={"GIT_INDEX_FILE": f"/proc/self/fd/{fd}"},
                pass_fds=[fd],
            )

    def _excerpt(self, units: Collection[str]) -> tuple[bytes, int]:
        """And when the index was written."""
        assert self._map
        index, stamp = self._map
        with open_regular(self._index_path) as file:
            if _stamp(file.fileno()) != stamp:
                raise UnsupportedIndex

            def starting(prefix: str) -> Iterator[IndexEntry]:
                start = os.fsencode(prefix)
                following = index.starting_at(file.fileno(), start)
                return itertools.takewhile(lambda entry: entry.path.startswith(start), following)

            def named(path: str) -> Iterator[IndexEntry]:
                return itertools.takewhile(lambda e: e.path == os.fsencode(path), starting(path))

            within = (e for u in units for e in itertools.chain(named(u), starting(f"{u}/")))
            entries = set(itertools.islice(within, _MAX_ENTRIES))
            if len(entries) == _MAX_ENTRIES or not all(entry.is_plain for entry in entries):
                raise UnsupportedIndex
            # git reads these from the index when the working tree lacks them.
            entries.update(named(".gitmodules"))
            for directory in {""} | {up for unit in units for up in upward(os.path.dirname(unit))}:
                entries.update(named(beneath(directory, ".gitattributes")))
            if not all(entry.is_merged for entry in entries):
                raise UnsupportedIndex
        return index.build_excerpt(entries, set(map(os.fsencode, units))), stamp[0]


def _stamp(file: int) -> tuple[int, ...]:
    seen = os.fstat(file)
    return seen.st_mtime_ns, seen.st_ctime_ns, seen.st_ino, seen.st_size


def _may_join_a_rename(status: Status, units: Collection[str]) -> bool:
    for entry in status.entries:
        if entry.is_untracked or entry.is_conflicted:
            continue
        # git pairs an intent-to-add file with whichever deleted file resembles it.
        if entry.unstaged_change in ("A", "R", "C"):
            return True
        ends = (entry.path, entry.origin) if entry.origin else ()
        if ends and any(up in units for end in ends for up in upward(end)):
            return True
    return False


def _may_have_another_name(root: str, touched: set[str]) -> bool:
    """A write raises an event for only the hard link that it went through."""
    paths = [f"{root}/{path}".rstrip("/") for path in touched]
    folders = {f"{root}/{path[:-1]}" for path in touched if path.endswith("/")}
    for path in paths:
        with contextlib.suppress(OSError):
            seen = os.lstat(path)
            if stat.S_ISREG(seen.st_mode) and seen.st_nlink > 1:
                return True
            if stat.S_ISDIR(seen.st_mode) and path in folders:
                with os.scandir(path) as entries:
                    inside = [entry.path for entry in itertools.islice(entries, _MAX_ENTRIES)]
                paths += inside
                folders.update(inside)
        if len(paths) - len(touched) >= _MAX_ENTRIES:
            return True
    return False


def _order(entry: StatusEntry) -> tuple[int, bytes]:
    section = _UNTRACKED if entry.is_untracked else _CONFLICTS if entry.is_conflicted else _CHANGES
    return section, os.fsencode(entry.path)


def _split(
    entries: tuple[StatusEntry, ...], units: Collection[str]
) -> tuple[list[StatusEntry], list[StatusEntry]]:
    """Those outside the units, and those inside."""
    outside, inside = list(entries), []
    for unit, section in itertools.product(map(os.fsencode, units), _SECTIONS):
        # NUL is the first byte, and `0` follows the slash.
        for low, high in ((unit, unit + b"\0"), (unit + b"/", unit + b"0")):
            start, end = (
                bisect.bisect_left(outside, (section, p), key=_order) for p in (low, high)
            )
            inside += outside[start:end]
            del outside[start:end]
    return outside, inside


def _staged(entries: Collection[StatusEntry]) -> set[tuple[str, str]]:
    return {(entry.staged_change, entry.path) for entry in entries if entry.staged_change}
