"""Defines the interface that every file-event backend implements."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Protocol


class FileEventKind(Enum):
    """What a file event reports."""

    FILE = auto()
    # A directory was created, removed or moved, or its owner or mode changed, so nothing known
    # about its contents is valid any more. With an empty name, the event is about the watched
    # directory itself. Lost events are reported in that way too.
    DIRECTORY = auto()
    # The watched directory may have had a file that came and went without an event of its own. Only
    # stat_backend.py reports this, always with an empty name.
    ENTRIES = auto()


# A handler receives the watch's label, the name of the changed entry in the watched directory, and
# the kind of change.
Handler = Callable[[str, str, FileEventKind], None]


@dataclass(slots=True, eq=False)
class Watch:
    """A subscription to the events of one directory.

    The class is kept small, because there is one instance for each directory of each worktree.
    """

    handler: Handler
    label: str
    # The backend stores its own id for the watch here.
    key: Any = None


class CannotWatch(Exception):
    """Raised when a directory cannot be watched, so changes would go unseen. Its text says why."""


class OverBudget(CannotWatch):
    """Raised when no more watches are available, under either our own limit or the kernel's."""


class Watcher(Protocol):
    """A backend that watches directories, without their subdirectories.

    Handlers run on the event loop, so they must do no blocking I/O.
    """

    name: str
    # A backend is exact if `drain` delivers every change that finished before the call. Without
    # that guarantee the cache cannot be trusted, and answers have to come from git. For git's
    # fsmonitor, which has to be waited for, `MonitorWatcher.collect` gives the guarantee.
    exact: bool

    def watch(self, directory: str, watch: Watch) -> None:
        """Start delivering the directory's events to `watch`. Any thread may call this method."""

    def unwatch(self, watch: Watch) -> None:
        """Stop delivering events to `watch`. Any thread may call this method."""

    def drain(self) -> None:
        """Deliver every event that has arrived."""

    async def run(self) -> None:
        """Deliver events as they arrive until cancelled, and then release every watch."""
