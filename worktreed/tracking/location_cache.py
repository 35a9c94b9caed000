"""Remembers which checkout a path belongs to, for as long as git's answer cannot have changed."""

import contextlib
import os
import re
from dataclasses import dataclass

from worktreed.base.paths import is_within, read_text
from worktreed.git import discovery
from worktreed.git.location import Location
from worktreed.tracking import cache_topics
from worktreed.tracking.cache_topics import Topics
from worktreed.tracking.memo import logical_now
from worktreed.tracking.repo_watch import RepoWatch
from worktreed.watch.mounts import Mounts
from worktreed.watch.stat_probe import directory_identity

_MAX_ENTRIES = 4096
_VALID_HEAD = re.compile(r"(ref: refs/\S+|[0-9a-f]{40}|[0-9a-f]{64})\n")


@dataclass(slots=True)
class _CachedLocation:
    """git's answer for one path, with what is needed to check that the answer still holds."""

    location: Location
    depends_on: Topics
    head_topics: Topics
    # This is the result of `_stamp` from just before git was asked, at the logical time `asked_at`.
    stamp: list[object] | None
    asked_at: int


class LocationCache:
    """Caches the result of `discovery.locate` for paths in one repository."""

    def __init__(self, repo_watch: RepoWatch, mounts: Mounts) -> None:
        self._repo_watch = repo_watch
        self._mounts = mounts
        self._entries: dict[str, _CachedLocation] = {}

    async def locate(self, path: str) -> Location:
        """Return the path's checkout. The caller has polled the repository for this request."""
        # Only a known path is examined here, because an unknown one might lead to a hung mount.
        entry = self._entries.get(path)
        stamp = _stamp(path, entry.location) if entry else None
        if (
            entry
            and stamp
            and stamp == entry.stamp
            and entry.asked_at > self._repo_watch.changed_at(entry.depends_on)
            and (
                entry.asked_at > self._repo_watch.changed_at(entry.head_topics)
                or self._is_valid_after_head_change(entry)
            )
        ):
            return entry.location
        # The outdated entry stays while git is asked, so that a request which comes meanwhile can
        # take a stamp too.
        asked_at, location = logical_now(), None
        try:
            location = await discovery.locate(self._repo_watch.git, path)
        finally:
            if (latest := self._entries.get(path)) and latest.location != location:
                del self._entries[path]
        self.add(path, location, stamp if entry and entry.location == location else None, asked_at)
        return location

    def _is_valid_after_head_change(self, entry: _CachedLocation) -> bool:
        """Return whether the entry is still valid although HEAD has changed.

        To git's discovery, one valid HEAD is as good as another, unless the configuration depends
        on the branch.
        """
        began, config = logical_now(), self._repo_watch.last_config(entry.location)
        if config is None or config.follows_branch:
            return False
        with contextlib.suppress(OSError):
            if _VALID_HEAD.fullmatch(read_text(f"{entry.location.git_dir}/HEAD") or ""):
                entry.asked_at = began
                return True
        return False

    def forget(self, location: Location) -> None:
        for path in [path for path, entry in self._entries.items() if entry.location == location]:
            del self._entries[path]

    def knows(self, path: str) -> bool:
        return path in self._entries

    def roots(self) -> set[str]:
        return {str(entry.location) for entry in self._entries.values()}

    def add(
        self, path: str, location: Location, stamp: list[object] | None = None, asked_at: int = 0
    ) -> None:
        # An answer without a stamp cannot be checked, so it must not replace one that can.
        if stamp is None and (known := self._entries.get(path)) and known.location == location:
            return
        if (
            self._repo_watch.watcher.exact
            and location.common_dir == self._repo_watch.common_dir
            and location.root
            and self._mounts.is_local(location.root)
            and self._mounts.is_local(path)
        ):
            if len(self._entries) >= _MAX_ENTRIES:
                del self._entries[next(iter(self._entries))]
            layout = cache_topics.of_admin(location, "commondir", "config.worktree")
            self._entries[path] = _CachedLocation(
                location, layout, cache_topics.of_head(location), stamp, asked_at
            )


def _stamp(path: str, location: Location) -> list[object] | None:
    """Return the state of all that git's discovery reads on its way up from `path`.

    Return None if the layout is not simple enough for that.
    """
    root = location.require_root()
    directory = _real_path(path)
    if not is_within(directory, root):
        return None
    stamp: list[object] = [directory, directory_identity(root), directory_identity(f"{root}/.git")]
    while directory != root:
        if os.path.lexists(f"{directory}/.git") or os.path.lexists(f"{directory}/HEAD"):
            return None
        stamp.append(directory_identity(directory))
        directory = os.path.dirname(directory)
    if location.git_dir != f"{root}/.git":
        try:
            pointer = read_text(f"{root}/.git")
        except OSError:
            return None
        if pointer is None:
            return None
        stamp += [pointer, _real_path(location.git_dir), directory_identity(location.git_dir)]
    return stamp


def _real_path(path: str) -> str:
    """Resolve a path as `realpath` does, but several times faster if it is already real."""
    ancestor = path
    while ancestor:
        parent, slash, name = ancestor.rpartition("/")
        if not slash or name in ("", ".", "..") or os.path.islink(ancestor):
            return os.path.realpath(path)
        ancestor = parent
    return path
