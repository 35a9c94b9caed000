"""Keeps a watch on each directory of a working tree that git looks into, and on no other.

A directory is skipped only if a rule ignores it and the index has nothing beneath it, or if it
is another repository. Both are git's decisions, asked again when the rules or the index change.
"""

import asyncio
import contextlib
import os
import sys
import time
from collections.abc import Callable
from enum import Enum, auto

from worktreed.base.logs import log
from worktreed.base.paths import beneath
from worktreed.base.tasks import finish_in_thread
from worktreed.git.discovery import git_dir_named_by, holds_repository
from worktreed.git.index import TrackedPaths, ignored_among
from worktreed.git.location import Location
from worktreed.git.runner import Git
from worktreed.tracking.memo import now
from worktreed.tracking.watch_set import WatchSet
from worktreed.watch.mounts import Mounts
from worktreed.watch.probe import Probe
from worktreed.watch.watcher import CannotWatch, FileChange, Watcher

# What git looks at to decide whether a directory is a git directory.
_MAKES_A_REPOSITORY = ("", "HEAD", "objects", "refs", "commondir")
_MAX_TOUCHED = 5000
# Under this many changes in this long, following them costs more than asking git would.
_FLOOD_CHANGES, _FLOOD_S = 5000, 1
# Some twenty times as long as it takes to watch a directory again.
_PAUSE_S_A_WATCH = 0.002
_MIN_PAUSE_S, _MAX_PAUSE_S = 1, 30


class _Kind(Enum):
    WATCHED = auto()
    IGNORED = auto()
    NESTED = auto()
    UNREADABLE = auto()


class WatchedDirs:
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
        # After a flood, the background leaves the tree unwatched until then.
        self.paused_until = self._counted_at = 0.0
        self.changed_at = self.reset_at = self.rules_changed_at = now()
        # Each path that has changed since `reset_at`, and when. A directory ends in a slash.
        self.touched: dict[str, int] = {}
        self.watches = WatchSet(watcher, location.require_root(), self._on_event)
        self._root = location.require_root()
        self._mounts = mounts
        self._git = git
        self._location = location
        self._on_change = on_change
        self._kinds: dict[str, _Kind] = {}
        # The directories that hold a `.git`, valid or not, and where it leads.
        self._git_dirs: dict[str, str] = {}
        self._dangling: dict[str, Probe] = {}

    def submodules(self) -> dict[str, str]:
        """The git directory of each populated one."""
        return {
            path: self._git_dirs[path]
            for path in self.tracked.gitlinks
            if self._kinds.get(path) is _Kind.NESTED
        }

    def poll(self) -> None:
        if self.watches.root_replaced():
            self._schedule("")
        for directory, probe in list(self._dangling.items()):
            if probe.changed():
                self._schedule(directory)

    def touched_since(self, since: int) -> set[str]:
        return {path for path, at in self.touched.items() if at > since}

    def reset(self) -> None:
        """Anything may have changed, not only the touched paths."""
        self.touched.clear()
        self.changed_at = self.reset_at = now()
        self._on_change()

    async def review(self, tracked: TrackedPaths) -> None:
        """Decide again what to skip, after a change to the index or the rules."""
        before = self.tracked
        untracked = [directory for directory in self._kinds if not tracked.holds(directory)]
        ignored = await ignored_among(self._git, self._location, untracked, tracked)
        for directory, kind in self._kinds.items():
            special = kind is _Kind.UNREADABLE or directory in self._git_dirs
            if (directory in ignored) != (kind is _Kind.IGNORED) or (
                special and _role(before, directory) != _role(tracked, directory)
            ):
                self._schedule(directory)
        self.tracked = tracked

    async def update(self) -> None:
        """Watch the directories that have appeared."""
        await self.watches.rescan(self._scan)

    def _touch(self, path: str) -> None:
        if len(self.touched) > _MAX_TOUCHED:
            self.reset()
        self.touched[path] = self.changed_at = now()
        self._on_change()

    def _touch_directory(self, directory: str) -> None:
        if not directory or directory in self._git_dirs:
            self.reset()
        else:
            self._touch(f"{directory}/")

    def _schedule(self, directory: str) -> None:
        self.watches.schedule(directory)
        self._touch_directory(directory)

    def _on_event(self, directory: str, name: str, change: FileChange) -> None:
        if not name or name == ".git":
            self._schedule(directory)
        elif self._kinds.get(directory) is _Kind.NESTED:
            return
        elif change is FileChange.DIRECTORY:
            self._schedule(beneath(directory, name))
        elif name in (".gitignore", ".gitattributes"):
            self.rules_changed_at = now()
            self.reset()
        else:
            self._touch(beneath(directory, name))
        self.changes += 1
        if self.changes % _FLOOD_CHANGES == 1:
            before, self._counted_at = self._counted_at, time.monotonic()
            if self._counted_at - before < _FLOOD_S:
                # A handler may not change the watches.
                asyncio.get_running_loop().call_soon(self._pause)

    def _pause(self) -> None:
        pause = min(max(len(self.watches) * _PAUSE_S_A_WATCH, _MIN_PAUSE_S), _MAX_PAUSE_S)
        self.paused_until = max(self.paused_until, time.monotonic() + pause)
        log.info("watch.paused", path=self._root, seconds=round(pause))
        self._schedule("")
        self.watches.drop_all()

    def _on_nested_event(self, directory: str, name: str, _change: FileChange) -> None:
        if name in _MAKES_A_REPOSITORY:
            self._schedule(directory)

    async def _scan(self, directories: set[str]) -> None:
        dropped = await self.watches.drop(directories)
        for table in (self._kinds, self._git_dirs, self._dangling):
            for directory in list(table) if "" in directories else dropped:
                table.pop(directory, None)
        level = await finish_in_thread(self._still_there, directories)
        entered = list(directories)
        while level:
            untracked = [directory for directory in level if not self.tracked.holds(directory)]
            ignored = await ignored_among(self._git, self._location, untracked, self.tracked)
            found = await finish_in_thread(self._enter_all, level, ignored)
            entered += found
            level = []
            for directory, undecided in found.items():
                if self._may_be_nested(directory) and await holds_repository(
                    self._git, beneath(self._root, directory)
                ):
                    self._kinds[directory] = _Kind.NESTED
                else:
                    level += undecided
        # Whatever happened there before the watches were in place raised no event.
        for directory in [""] if "" in directories else entered:
            self._touch_directory(directory)

    def _still_there(self, directories: set[str]) -> list[str]:
        return [
            directory
            for directory in directories
            if not directory
            or (
                self._kinds.get(directory.rpartition("/")[0]) is _Kind.WATCHED
                and os.path.isdir(path := beneath(self._root, directory))
                and not os.path.islink(path)
            )
        ]

    def _may_be_nested(self, directory: str) -> bool:
        return directory in self._git_dirs and directory not in self.tracked.directories

    def _enter_all(self, level: list[str], ignored: set[str]) -> dict[str, list[str]]:
        """Each directory entered, with those of its children that git has yet to rule on."""
        found = {}
        mounted = set(self._mounts.inside(self._root)) if self.watches.watcher.exact else set()
        queue = list(level)
        for directory in queue:
            self.watches.note(directory)
            if directory in ignored:
                self._kinds[directory] = _Kind.IGNORED
                continue
            children = self._enter(directory, mounted)
            found[directory] = [c for c in children if c not in self.tracked.directories]
            queue += [child for child in children if child in self.tracked.directories]
        return found

    def _enter(self, directory: str, mounted: set[str]) -> list[str]:
        path = beneath(self._root, directory)
        if path in mounted and not self._mounts.is_local(path):
            raise CannotWatch(f"{path} is a network or FUSE mount")
        self._kinds[directory] = _Kind.WATCHED
        try:
            entries = self.watches.enter(directory) or []
        except PermissionError:
            # git cannot list it either, but it can still reach tracked files by name.
            if self.tracked.holds(directory):
                raise CannotWatch(f"{path} cannot be read") from None
            self._kinds[directory] = _Kind.UNREADABLE
            return []
        children = []
        for entry in entries:
            if entry.name == ".git":
                if directory:
                    self._watch_git_dir(directory)
            elif entry.is_dir(follow_symlinks=False):
                # Interned, since all worktrees of a repository have much the same ones.
                children.append(sys.intern(beneath(directory, entry.name)))
            elif mounted and entry.path in mounted:
                raise CannotWatch(f"{entry.path} is a mounted file")
        return children

    def _watch_git_dir(self, directory: str) -> None:
        root = beneath(self._root, directory)
        git_dir = f"{root}/.git"
        with contextlib.suppress(OSError):
            git_dir = git_dir_named_by(root)
        self._git_dirs[directory] = git_dir
        probe = Probe(git_dir)
        try:
            self.watches.attach(directory, git_dir, self._on_nested_event)
        except OSError:
            self._dangling[directory] = probe


def _role(tracked: TrackedPaths, directory: str) -> tuple[bool, bool]:
    return directory in tracked.directories, directory in tracked.gitlinks
