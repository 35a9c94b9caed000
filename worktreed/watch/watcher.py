"""The interface that both file-event backends implement."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Protocol


class FileChange(Enum):
    FILE = auto()
    # A directory came, went or changed hands: nothing known about its contents holds any more.
    # With an empty name it is the watched directory itself, and lost events are reported so too.
    DIRECTORY = auto()


# Is given the watch's label, and the name in its directory.
Handler = Callable[[str, str, FileChange], None]


@dataclass(slots=True, eq=False)
class Watch:
    """Kept small: there is one for each directory of each worktree."""

    handler: Handler
    label: str
    # What the watcher knows it by.
    key: Any = None


class CannotWatch(Exception):
    """Changes here would go unseen. The message says why."""


class OverBudget(CannotWatch):
    pass


class Watcher(Protocol):
    """Watches single directories. Handlers run on the event loop and must not block."""

    name: str
    # Whether `drain` is a true barrier. If not, answers have to come from git.
    exact: bool

    def watch(self, directory: str, watch: Watch) -> None:
        """Safe to call from any thread."""

    def unwatch(self, watch: Watch) -> None:
        """Safe to call from any thread."""

    def drain(self) -> None:
        """Deliver every event that has arrived."""

    async def run(self) -> None:
        """Deliver events as they come, until cancelled. Then free everything."""
