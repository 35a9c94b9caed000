"""Updates a cached status by running `git status` on the changed paths alone.

While HEAD, the index and the ignore and attribute rules are unchanged, a changed path can affect
the status entries of only one *scope*. The scope is the shallowest path at or above the changed
path that is not a tracked directory. If there is no such path, the scope is the changed directory
itself. git gives the status of those scopes, and all other entries are kept.

Loading the index takes most of git's time, so git is given an excerpt that has only the entries in
the scopes. Wherever entries can depend on one another, as with renames, the caller has to run a
full status instead.
"""

import bisect
import contextlib
import itertools
import os
import stat
from collections.abc import Collection, Iterator
from dataclasses import replace

from worktreed.base.paths import join_relative, open_regular, outermost, path_and_parents
from worktreed.base.programs import anonymous_file
from worktreed.git.index_file import IndexEntry, IndexMap, UnsupportedIndex
from worktreed.git.runner import Git, GitFailure
from worktreed.git.status import Status, StatusEntry, read_status
from worktreed.tracking.memo import logical_now
from worktreed.tracking.tree_watch import TreeWatch

# The scopes are limited, because git matches each index entry against each of them.
_MAX_SCOPES = 100
_MAX_ENTRIES = 2000
_CONFIG = {"core.splitIndex": "false", "core.untrackedCache": "false"}
# This pathspec matches nothing, since no entry can have the path. It is used when there is no
# scope, because with no pathspec at all git would scan everything.
_MATCH_NOTHING = ".git"
# git prints changes, then conflicts, then untracked files, each in the order of their bytes.
_SECTIONS = _CHANGES, _CONFLICTS, _UNTRACKED = range(3)


class PartialStatus:
    """Runs partial statuses for one worktree, and keeps the map of its index that they need."""

    def __init__(self, watch: TreeWatch, min_files: int) -> None:
        self._watch = watch
        self._min_files = min_files
        self._index_path = f"{watch.location.git_dir}/index"
        self._map: tuple[IndexMap, tuple[int, ...]] | None = None
        self._mapped_at = 0

    def can_update(self, began: int) -> bool:
        """Return whether a status read at the logical time `began` may be partially updated."""
        is_mapped = self._map is not None and not self.needs_index_map
        return is_mapped and self._is_supported() and began > self._watch.last_full_invalidation()

    @property
    def needs_index_map(self) -> bool:
        return self._is_supported() and self._mapped_at < self._watch.last_index_change()

    def _is_supported(self) -> bool:
        config, tracked = self._watch.config, self._watch.dirs.tracked
        return (
            config is not None
            and tracked.file_count >= max(self._min_files, 1)
            and not tracked.skips_worktree
            and not config.is_true("core.ignoreCase")
            and not config.is_true("core.sparseCheckout")
        )

    async def map_index(self) -> None:
        assert self._watch.config
        began, self._map = logical_now(), None
        with contextlib.suppress(OSError, UnsupportedIndex), open_regular(self._index_path) as file:
            stamp = _stamp(file.fileno())
            index = IndexMap(self._watch.config.get("extensions.objectFormat") or "sha1")
            await index.load(file.fileno())
            self._map = index, stamp
        self._mapped_at = began

    async def status(self, git: Git, before: Status, began: int) -> Status | None:
        """Return `before` brought up to date, or None if a full status is needed.

        `began` is the logical time at which the read of `before` began. Call this method only while
        the watch is complete.
        """
        watch = self._watch
        if not self.can_update(began):
            return None
        touched = watch.dirs.touched_since(began)
        scopes = outermost({self._scope_of(path.rstrip("/")) for path in touched})
        if (
            len(scopes) > _MAX_SCOPES
            or ".gitmodules" in scopes
            or _may_affect_a_rename(before, scopes)
        ):
            return None
        if _may_have_hard_links(watch.location.require_root(), touched):
            watch.dirs.invalidate_all()
            return None
        try:
            part = await self._status_of(git, scopes)
        except (OSError, UnsupportedIndex, GitFailure, RecursionError):
            return None
        # Check that HEAD, the index and the rules did not change while git ran. Otherwise the
        # result would be a mixture of two states.
        watch.repo_watch.poll()
        if part.head != before.head or not self.can_update(began):
            return None
        kept, outdated = _split(before.entries, scopes)
        # Nothing has been staged, so a difference means that git did not read the excerpt.
        if _staged(outdated) != _staged(part.entries):
            return None
        for entry in part.entries:
            bisect.insort(kept, entry, key=_sort_key)
        return replace(part, entries=tuple(kept))

    def _scope_of(self, path: str) -> str:
        directories = self._watch.dirs.tracked.directories
        return min(
            (ancestor for ancestor in path_and_parents(path) if ancestor not in directories),
            key=len,
            default=path,
        )

    async def _status_of(self, git: Git, scopes: Collection[str]) -> Status:
        with anonymous_file() as excerpt:
            content, written_ns = self._excerpt(scopes)
            if excerpt.write(content) != len(content):
                raise UnsupportedIndex
            # git distrusts entries that are as new as the index, so the excerpt keeps its time.
            os.utime(fd := excerpt.fileno(), ns=(written_ns, written_ns))
            return await read_status(
                git,
                self._watch.location,
                "--no-renames",
                "--",
                *(f":(literal){scope}" for scope in scopes or [_MATCH_NOTHING]),
                config=_CONFIG,
                env={"GIT_INDEX_FILE": f"/proc/self/fd/{fd}"},
                pass_fds=[fd],
            )

    def _excerpt(self, scopes: Collection[str]) -> tuple[bytes, int]:
        """Return an index excerpt for the scopes, and the real index's mtime in nanoseconds."""
        assert self._map
        index, stamp = self._map
        with open_regular(self._index_path) as file:
            if _stamp(file.fileno()) != stamp:
                raise UnsupportedIndex

            def entries_with_prefix(prefix: str) -> Iterator[IndexEntry]:
                start = os.fsencode(prefix)
                following = index.starting_at(file.fileno(), start)
                return itertools.takewhile(lambda entry: entry.path.startswith(start), following)

            def entries_at(path: str) -> Iterator[IndexEntry]:
                return itertools.takewhile(
                    lambda e: e.path == os.fsencode(path), entries_with_prefix(path)
                )

            within = (
                e
                for scope in scopes
                for e in itertools.chain(entries_at(scope), entries_with_prefix(f"{scope}/"))
            )
            entries = set(itertools.islice(within, _MAX_ENTRIES))
            if len(entries) == _MAX_ENTRIES or not all(entry.is_plain for entry in entries):
                raise UnsupportedIndex
            # git reads these two files from the index when the working tree lacks them.
            entries.update(entries_at(".gitmodules"))
            ancestors = {
                path for scope in scopes for path in path_and_parents(os.path.dirname(scope))
            }
            for directory in {""} | ancestors:
                entries.update(entries_at(join_relative(directory, ".gitattributes")))
            if not all(entry.is_merged for entry in entries):
                raise UnsupportedIndex
        return index.build_excerpt(entries, set(map(os.fsencode, scopes))), stamp[0]


def _stamp(file: int) -> tuple[int, ...]:
    info = os.fstat(file)
    return info.st_mtime_ns, info.st_ctime_ns, info.st_ino, info.st_size


def _may_affect_a_rename(status: Status, scopes: Collection[str]) -> bool:
    for entry in status.renames_and_intents_to_add():
        # git pairs an intent-to-add file with whichever deleted file resembles it.
        if entry.unstaged_change in ("A", "R", "C"):
            return True
        ends = (entry.path, entry.origin) if entry.origin else ()
        if ends and any(ancestor in scopes for end in ends for ancestor in path_and_parents(end)):
            return True
    return False


def _may_have_hard_links(root: str, touched: set[str]) -> bool:
    """Return whether a changed file may have another hard link.

    A write raises an event only for the link that it went through, so a change under the other name
    would be missed.
    """
    paths = [f"{root}/{path}".rstrip("/") for path in touched]
    folders = {f"{root}/{path[:-1]}" for path in touched if path.endswith("/")}
    for path in paths:
        with contextlib.suppress(OSError):
            info = os.lstat(path)
            if stat.S_ISREG(info.st_mode) and info.st_nlink > 1:
                return True
            if stat.S_ISDIR(info.st_mode) and path in folders:
                with os.scandir(path) as entries:
                    inside = [entry.path for entry in itertools.islice(entries, _MAX_ENTRIES)]
                paths += inside
                folders.update(inside)
        if len(paths) - len(touched) >= _MAX_ENTRIES:
            return True
    return False


def _sort_key(entry: StatusEntry) -> tuple[int, bytes]:
    section = _UNTRACKED if entry.is_untracked else _CONFLICTS if entry.is_conflicted else _CHANGES
    return section, os.fsencode(entry.path)


def _split(
    entries: tuple[StatusEntry, ...], scopes: Collection[str]
) -> tuple[list[StatusEntry], list[StatusEntry]]:
    """Return the entries that are outside the scopes, and those that are inside."""
    outside, inside = list(entries), []
    for scope, section in itertools.product(map(os.fsencode, scopes), _SECTIONS):
        # The first range covers the path itself, because NUL sorts first. The second covers all
        # beneath it, because `0` is the byte after the slash.
        for low, high in ((scope, scope + b"\0"), (scope + b"/", scope + b"0")):
            start, end = (
                bisect.bisect_left(outside, (section, p), key=_sort_key) for p in (low, high)
            )
            inside += outside[start:end]
            del outside[start:end]
    return outside, inside


def _staged(entries: Collection[StatusEntry]) -> set[tuple[str, str]]:
    return {(entry.staged_change, entry.path) for entry in entries if entry.staged_change}
