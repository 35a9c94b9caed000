"""Holds the objects that the daemon shares between all requests, and that a command makes anew.

Each belongs to a feature that is slow to import, and that most commands do not use. So a command
that runs without the daemon imports and makes each one when it first needs it.
"""

from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from worktreed.forge.answer_cache import AnswerCache
    from worktreed.rescue.snapshots import Snapshots
    from worktreed.verdict.taskwarrior import TaskReader


class SharedState:
    """The daemon assigns its own object to each of these properties."""

    @cached_property
    def tasks(self) -> "TaskReader":
        """The reader of taskwarrior's active tasks."""
        from worktreed.verdict.taskwarrior import TaskReader

        return TaskReader()

    @cached_property
    def forge_answers(self) -> "AnswerCache":
        from worktreed.forge.answer_cache import AnswerCache

        return AnswerCache()

    @cached_property
    def snapshots(self) -> "Snapshots":
        from worktreed.rescue.snapshots import Snapshots

        return Snapshots()
