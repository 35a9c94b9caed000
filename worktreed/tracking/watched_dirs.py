"""Keeps a watch on each directory of a working tree that git looks into, and on no other.

A directory is skipped only if a rule ignores it and the index has nothing beneath it, or if it is
another repository. git makes both decisions, and is asked again when the ignore rules or the index
change. Times of changes come from the logical clock in memo.py.
"""

import asyncio
import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterable
from enum import Enum, auto

from worktreed.base.logs import log
from worktreed.base.paths import join_relative
from worktreed.base.spelling import fold_name
from worktreed.base.tasks import finish_in_thread
from worktreed.git.discovery import git_dir_named_by, holds_repository
from worktreed.git.index import TrackedPaths, ignored_among
from worktreed.git.location import Location
from worktreed.git.runner import Git
from worktreed.tracking.memo import logical_now
from worktreed.tracking.other_spellings import count_spellings
from worktreed.tracking.watch_set import WatchSet
from worktreed.watch.mounts import Mounts
from worktreed.watch.stat_probe import Probe
from worktreed.watch.watcher import CannotWatch, FileEventKind, Watcher

# git looks at these names to decide whether a directory is a git directory.
_GIT_DIRECTORY_MARKERS = ("", "HEAD", "objects", "refs", "commondir")
_MAX_TOUCHED = 5000
# This many changes within this time are a flood. Following a flood costs more than asking git
# would, so watching pauses.
_FLOOD_CHANGES, _FLOOD_S = 5000, 1
# The pause for each watch is about twenty times as long as it takes to watch a directory again.
_PAUSE_PER_WATCH_S = 0.002
_MIN_PAUSE_S, _MAX_PAUSE_S = 1, 30


class _DirectoryKind(Enum):
    """How a directory is treated. NESTED is the root of another repository or of a submodule."""

    WATCHED = auto()
    IGNORED = auto()
    NESTED = auto()
    UNREADABLE = auto()


class WatchedDirs:
    """Watches the directories of one working tree, and records which paths have changed."""

    def __init__(
        self,
        watcher: Watcher,
        mounts: Mounts,
        git: Git,
        location: Location,
        on_change: Callable[[], None],
    ) -> None:
        self.tracked = TrackedPaths()
        self.changes = 0
        # After a flood, background work leaves the tree unwatched until this monotonic time.
        self.paused_until = self._counted_at = 0.0
        self.changed_at = self.invalidated_at = self.rules_changed_at = logical_now()
        # This maps each path that has changed since `invalidated_at` to the time of its change. The
        # path of a directory ends in a slash.
        self.touched: dict[str, int] = {}
        self.watches = WatchSet(watcher, location.require_root(), self._on_event)
        self._root = location.require_root()
        self._mounts = mounts
        self._git = git
        self._location = location
        self._on_change = on_change
        self._kinds: dict[str, _DirectoryKind] = {}
        # This maps each directory that holds a `.git`, valid or not, to the path that it leads to.
        self._git_dirs: dict[str, str] = {}
        # Where that path cannot be watched, as when it does not exist, a probe checks it instead.
        self._dangling: dict[str, Probe] = {}

    def submodules(self) -> dict[str, str]:
        """Map the path of each populated submodule to its git directory."""
        return {
            path: self._git_dirs[path]
            for path in self.tracked.gitlinks
            if self._kinds.get(path) is _DirectoryKind.NESTED
        }

    def poll(self) -> None:
        if self.watches.root_replaced():
            self._schedule_rescan("")
        for directory, probe in list(self._dangling.items()):
            if probe.changed():
                self._schedule_rescan(directory)

    def touched_since(self, since: int) -> set[str]:
        return {path for path, at in self.touched.items() if at > since}

    def invalidate_all(self) -> None:
        """Record that anything may have changed, and not only the paths in `touched`."""
        self.touched.clear()
        self.changed_at = self.invalidated_at = logical_now()
        self._on_change()

    async def reclassify(self, tracked: TrackedPaths, *, has_same_rules: bool) -> None:
        """Decide again which directories to skip, after a change to the index or the rules."""
        before = self.tracked
        if has_same_rules and self._skips_the_same(tracked):
            self.tracked = tracked
            return
        ignored = await self._skipped_among(self._kinds, tracked)
        for directory, kind in self._kinds.items():
            special = kind is _DirectoryKind.UNREADABLE or directory in self._git_dirs
            if (directory in ignored) != (kind is _DirectoryKind.IGNORED) or (
                special and _index_role(before, directory) != _index_role(tracked, directory)
            ):
                self._schedule_rescan(directory)
        self.tracked = tracked

    async def _skipped_among(self, directories: Iterable[str], tracked: TrackedPaths) -> set[str]:
        """Return the directories that a rule ignores, and that have nothing tracked in them."""
        untracked = [directory for directory in directories if not tracked.holds(directory)]
        ignored = await ignored_among(self._git, self._location, untracked, tracked)
        return {directory for directory in ignored if not _holds_in_any_case(tracked, directory)}

    def _skips_the_same(self, tracked: TrackedPaths) -> bool:
        """Return whether the same rules would skip the same directories under this index."""
        before = self.tracked
        # With skip-worktree entries, git may read ignore rules from the index.
        if before.skips_worktree or tracked.skips_worktree or before.gitlinks != tracked.gitlinks:
            return False
        return (
            tracked.directories is before.directories or tracked.directories == before.directories
        )

    async def update(self) -> None:
        """Watch the directories that have appeared."""
        await self.watches.rescan(self._scan)

    def _touch(self, path: str) -> None:
        if len(self.touched) > _MAX_TOUCHED:
            self.invalidate_all()
        self.touched[path] = self.changed_at = logical_now()
        self._on_change()

    def _touch_directory(self, directory: str) -> None:
        if not directory or directory in self._git_dirs:
            self.invalidate_all()
        else:
            self._touch(f"{directory}/")

    def _schedule_rescan(self, directory: str) -> None:
        self.watches.schedule_rescan(directory)
        self._touch_directory(directory)

    def _on_event(self, directory: str, name: str, event_kind: FileEventKind) -> None:
        if not name or name.lower() == ".git":
            self._schedule_rescan(directory)
        elif self._kinds.get(directory) is _DirectoryKind.NESTED:
            return
        elif event_kind is FileEventKind.DIRECTORY:
            self._schedule_rescan(join_relative(directory, name))
        elif name.lower() in (".gitignore", ".gitattributes"):
            self.rules_changed_at = logical_now()
            self.invalidate_all()
        else:
            self._touch(join_relative(directory, name))
        self.changes += 1
        if self.changes % _FLOOD_CHANGES == 1:
            before, self._counted_at = self._counted_at, time.monotonic()
            if self._counted_at - before < _FLOOD_S:
                # The pause is deferred, because an event handler may not change the watches.
                asyncio.get_running_loop().call_soon(self._pause)

    def _pause(self) -> None:
        pause_s = min(max(len(self.watches) * _PAUSE_PER_WATCH_S, _MIN_PAUSE_S), _MAX_PAUSE_S)
        self.paused_until = max(self.paused_until, time.monotonic() + pause_s)
        log.info("watch.paused", path=self._root, seconds=round(pause_s))
        self._schedule_rescan("")
        self.watches.drop_all()

    def _on_nested_event(self, directory: str, name: str, event_kind: FileEventKind) -> None:
        if name in _GIT_DIRECTORY_MARKERS and event_kind is not FileEventKind.ENTRIES:
            self._schedule_rescan(directory)

    async def _scan(self, directories: set[str]) -> None:
        dropped = await self.watches.drop(directories)
        for table in (self._kinds, self._git_dirs, self._dangling):
            for directory in list(table) if "" in directories else dropped:
                table.pop(directory, None)
        level = await finish_in_thread(self._still_watchable, directories)
        watched = list(directories)
        while level:
            ignored = await self._skipped_among(level, self.tracked)
            found = await finish_in_thread(self._watch_level, level, ignored)
            watched += found
            level = []
            for directory, undecided in found.items():
                if self._may_be_nested(directory) and await holds_repository(
                    self._git, join_relative(self._root, directory)
                ):
                    if not self.tracked.holds(directory) and _holds_in_any_case(
                        self.tracked, directory
                    ):
                        raise CannotWatch(f"the index spells {directory} in another way")
                    self._kinds[directory] = _DirectoryKind.NESTED
                else:
                    level += undecided
        # Changes made in these directories before their watches were in place raised no event.
        for directory in [""] if "" in directories else watched:
            self._touch_directory(directory)

    def _still_watchable(self, directories: set[str]) -> list[str]:
        return [
            directory
            for directory in directories
            if not directory
            or (
                self._kinds.get(directory.rpartition("/")[0]) is _DirectoryKind.WATCHED
                and os.path.isdir(path := join_relative(self._root, directory))
                and not os.path.islink(path)
            )
        ]

    def _may_be_nested(self, directory: str) -> bool:
        return directory in self._git_dirs and directory not in self.tracked.directories

    def _watch_level(self, level: list[str], ignored: set[str]) -> dict[str, list[str]]:
        """Watch these directories and the tracked ones beneath them, except those in `ignored`.

        Map each newly watched directory to its untracked children, which git has yet to check
        against the ignore rules.
        """
        found = {}
        mounted = (
            set(self._mounts.points_inside(self._root)) if self.watches.watcher.exact else set()
        )
        queue = list(level)
        for directory in queue:
            self.watches.record(directory)
            if directory in ignored:
                self._kinds[directory] = _DirectoryKind.IGNORED
                continue
            children = self._watch_directory(directory, mounted)
            found[directory] = [c for c in children if c not in self.tracked.directories]
            queue += [child for child in children if child in self.tracked.directories]
        return found

    def _watch_directory(self, directory: str, mounted: set[str]) -> list[str]:
        path = join_relative(self._root, directory)
        if path in mounted and not self._mounts.is_local(path):
            raise CannotWatch(f"{path} is a network or FUSE mount")
        self._kinds[directory] = _DirectoryKind.WATCHED
        try:
            entries = self.watches.watch_and_list(directory) or []
        except PermissionError:
            # git cannot list it either, but it can still reach tracked files by name.
            if self.tracked.holds(directory):
                raise CannotWatch(f"{path} cannot be read") from None
            self._kinds[directory] = _DirectoryKind.UNREADABLE
            return []
        children = []
        for entry in entries:
            if entry.name == ".git":
                if directory:
                    self._watch_git_dir(directory)
            elif entry.is_dir(follow_symlinks=False):
                # The path is interned, since all worktrees of a repository have much the same
                # directories.
                children.append(sys.intern(join_relative(directory, entry.name)))
            elif mounted and entry.path in mounted:
                raise CannotWatch(f"{entry.path} is a mounted file")
        return children

    def _watch_git_dir(self, directory: str) -> None:
        root = join_relative(self._root, directory)
        git_dir = f"{root}/.git"
        with contextlib.suppress(OSError):
            git_dir = git_dir_named_by(root)
        self._git_dirs[directory] = git_dir
        probe = Probe(git_dir)
        try:
            self.watches.attach(directory, git_dir, self._on_nested_event)
        except OSError:
            self._dangling[directory] = probe


def _holds_in_any_case(tracked: TrackedPaths, directory: str) -> bool:
    """On a disk that ignores case, git finds tracked files through any spelling of a directory."""
    folded = fold_name(directory)
    return any(folded in count_spellings(each) for each in (tracked.directories, tracked.gitlinks))


def _index_role(tracked: TrackedPaths, directory: str) -> tuple[bool, ...]:
    is_held = _holds_in_any_case(tracked, directory)
    return directory in tracked.directories, directory in tracked.gitlinks, is_held
