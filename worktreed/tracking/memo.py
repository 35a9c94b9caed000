"""The logical clock, and values that know whether they are still current.

One rule keeps the cache exact: a value is current if the read that produced it *began* after
the last change to anything it depends on. A change is stamped when we learn of it, which is
never before it happened, so the rule can only err towards reading again.
"""

import itertools
from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar

import anyio

from worktreed.base.errors import Failure

Value = TypeVar("Value")

now = itertools.count(1).__next__

_MAX_MEMOS = 10_000


class Memo(Generic[Value]):
    value: Value

    def __init__(self) -> None:
        self.began = 0
        self._failed: tuple[int, Failure] | None = None
        self._lock = anyio.Lock(fast_acquire=True)

    async def get(
        self, changed_at: Callable[[], int], read: Callable[[], Awaitable[Value]]
    ) -> Value:
        """`changed_at` returns `now()` when it cannot know.

        Callers queue, and share any read that began after they arrived.
        """
        if self.began > changed_at():
            return self.value
        arrived = now()
        async with self._lock:
            if self.began > min(arrived, changed_at()):
                return self.value
            # A failure is shared like a value, but never kept for those who come later.
            if self._failed and self._failed[0] > arrived:
                raise self._failed[1]
            began = now()
            try:
                self.value = await read()
            except Failure as failure:
                self._failed = began, failure
                raise
            self.began, self._failed = began, None
            return self.value


class Memos:
    """By the read and its arguments. Most name a commit, so they stay true and fall out of use."""

    def __init__(self) -> None:
        # The first is the one longest unused.
        self._known: dict[tuple[object, ...], Memo[Any]] = {}
        self._latest: dict[object, tuple[object, Memo[Any]]] = {}

    def of(self, key: tuple[object, ...]) -> Memo[Any]:
        known = self._known.pop(key, None)
        memo = self._known[key] = known or Memo()
        if len(self._known) > _MAX_MEMOS:
            del self._known[next(iter(self._known))]
        return memo

    def latest_of(self, read: object, args: object) -> Memo[Any]:
        known = self._latest.get(read)
        if known is None or known[0] != args:
            known = self._latest[read] = args, Memo()
        return known[1]

    def exceed_the_needs_of(self, worktrees: int) -> bool:
        return len(self._known) > _needs_of(worktrees)

    def trim_to_the_needs_of(self, worktrees: int) -> None:
        if self.exceed_the_needs_of(worktrees):
            self._known = dict(list(self._known.items())[-_needs_of(worktrees) :])


def _needs_of(worktrees: int) -> int:
    """Some for the repository, a dozen or so for each worktree, and at most three for each pair."""
    return 64 + 20 * worktrees + 3 * worktrees * (worktrees - 1) // 2
