"""Defines a view of a repository that asks git for each fact only once."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, TypeVarTuple

from worktreed.git.location import Location
from worktreed.git.runner import Git
from worktreed.tracking.cache_topics import Topics
from worktreed.tracking.memo import Memo
from worktreed.tracking.repo import DirectRepo

Value = TypeVar("Value")
Args = TypeVarTuple("Args")


class ReadOnceRepo(DirectRepo):
    """A Repo for planning one command on many worktrees, which share most of their facts.

    It never notices a change, so whatever acts on the plan must check that nothing has moved.
    """

    def __init__(self, git: Git, here: Location) -> None:
        super().__init__(git, here)
        self._memos: dict[tuple[object, ...], Memo[Any]] = {}

    async def cached_by_topics(
        self,
        depends_on: Topics,
        read: Callable[[Git, *Args], Awaitable[Value]],
        *args: *Args,
        only_latest: bool = False,
    ) -> Value:
        memo: Memo[Value] = self._memos.setdefault((read, *args), Memo())
        return await memo.get(lambda: 0, lambda: read(self.git, *args))
