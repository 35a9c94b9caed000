"""Remembers which checkout a path belongs to, for as long as git's answer cannot differ."""

import contextlib
import os
import re
from dataclasses import dataclass

from worktreed.base.paths import is_within, read_text
from worktreed.git import discovery
from worktreed.git.location import Location
from worktreed.tracking import topics
from worktreed.tracking.memo import now
from worktreed.tracking.repo_watch import RepoWatch
from worktreed.tracking.topics import Topics
from worktreed.watch.mounts import Mounts
from worktreed.watch.probe import identity

_MAX_PLACES = 4096
_VALID_HEAD = re.compile(r"(ref: refs/\S+|[0-9a-f]{40}|[0-9a-f]{64})\n")


@dataclass(slots=True)
class _Place:
    location: Location
    depends_on: Topics
    head: Topics
    # Taken before git was asked, at `asked_at`.
    stamp: list[object] | None
    asked_at: int


class LocationCache:
    def __init__(self, repo: RepoWatch, mounts: Mounts) -> None:
        self._repo = repo
        self._mounts = mounts
        self._known: dict[str, _Place] = {}

    async def locate(self, path: str) -> Location:
        """The repository has been polled since the request arrived."""
        # Only a known path is touched here: an unknown one might lead to a hung mount.
        place = self._known.get(path)
        stamp = _stamp(path, place.location) if place else None
        if (
            place
            and stamp
            and stamp == place.stamp
            and place.asked_at > self._repo.changed_at(place.depends_on)
            and (place.asked_at > self._repo.changed_at(place.head) or self._survives_head(place))
        ):
            return place.location
        self._known.pop(path, None)
        asked_at = now()
        location = await discovery.locate(self._repo.git, path)
        self.note(path, location, stamp if place and place.location == location else None, asked_at)
        return location

    def _survives_head(self, place: _Place) -> bool:
        """To git's discovery one valid HEAD is as good as another, unless config follows it."""
        began, config = now(), self._repo.last_config(place.location)
        if config is None or config.follows_branch:
            return False
        with contextlib.suppress(OSError):
            if _VALID_HEAD.fullmatch(read_text(f"{place.location.git_dir}/HEAD") or ""):
                place.asked_at = began
                return True
        return False

    def forget(self, location: Location) -> None:
        for path in [path for path, place in self._known.items() if place.location == location]:
            del self._known[path]

    def knows(self, path: str) -> bool:
        return path in self._known

    def roots(self) -> set[str]:
        return {str(place.location) for place in self._known.values()}

    def note(
        self, path: str, location: Location, stamp: list[object] | None = None, asked_at: int = 0
    ) -> None:
        if (
            self._repo.watcher.exact
            and location.common_dir == self._repo.common_dir
            and location.root
            and self._mounts.is_local(location.root)
            and self._mounts.is_local(path)
        ):
            if len(self._known) >= _MAX_PLACES:
                del self._known[next(iter(self._known))]
            layout = topics.of_admin(location, "commondir", "config.worktree")
            self._known[path] = _Place(location, layout, topics.of_head(location), stamp, asked_at)


def _stamp(path: str, location: Location) -> list[object] | None:
    """All that git's discovery reads on its way up from `path`. None if that is not simple."""
    root = location.require_root()
    directory = _real_path(path)
    if not is_within(directory, root):
        return None
    stamp: list[object] = [directory, identity(root), identity(f"{root}/.git")]
    while directory != root:
        if os.path.lexists(f"{directory}/.git") or os.path.lexists(f"{directory}/HEAD"):
            return None
        stamp.append(identity(directory))
        directory = os.path.dirname(directory)
    if location.git_dir != f"{root}/.git":
        try:
            pointer = read_text(f"{root}/.git")
        except OSError:
            return None
        if pointer is None:
            return None
        stamp += [pointer, _real_path(location.git_dir), identity(location.git_dir)]
    return stamp


def _real_path(path: str) -> str:
    """Several times quicker than `realpath` for one that is real already."""
    up = path
    while up:
        parent, slash, name = up.rpartition("/")
        if not slash or name in ("", ".", "..") or os.path.islink(up):
            return os.path.realpath(path)
        up = parent
    return path
