"""Provides the logical clock, and memos: cached values that know whether they are current.

The logical clock, `logical_now`, is a counter that rises with each call. One rule keeps the cache
exact: a value is current if the read that produced it *began* after the last change to anything
that it depends on. A change gets its time when we learn of it, which is never before it happened,
so the rule can only err towards reading again.
"""

import itertools
from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar

import anyio

from worktreed.base.errors import Failure

Value = TypeVar("Value")

logical_now = itertools.count(1).__next__

_MAX_MEMOS = 10_000


class Memo(Generic[Value]):
    """One cached value. `began` is the logical time at which its read began, or 0 before any."""

    value: Value

    def __init__(self) -> None:
        self.began = 0
        self._failed: tuple[int, Failure] | None = None
        self._lock = anyio.Lock(fast_acquire=True)

    async def get(
        self, changed_at: Callable[[], int], read: Callable[[], Awaitable[Value]]
    ) -> Value:
        """Return the value, and call `read` first unless the value is current.

        `changed_at` returns the time of the last change that matters, or `logical_now()` if it
        cannot know. Concurrent callers queue, and share any read that began after they arrived.
        """
        if self.began > changed_at():
            return self.value
        arrived = logical_now()
        async with self._lock:
            if self.began > min(arrived, changed_at()):
                return self.value
            # Queued callers share a failure as they would a value, but a later caller tries again.
            if self._failed and self._failed[0] > arrived:
                raise self._failed[1]
            began = logical_now()
            try:
                self.value = await read()
            except Failure as failure:
                self._failed = began, failure
                raise
            self.began, self._failed = began, None
            return self.value


class Memos:
    """An LRU cache of memos, keyed by the read function and its arguments.

    Most keys name a commit. Such a memo never becomes outdated, and only falls out of use.
    """

    def __init__(self) -> None:
        # The least recently used memo comes first.
        self._known: dict[tuple[object, ...], Memo[Any]] = {}
        self._latest: dict[object, tuple[object, Memo[Any]]] = {}

    def get_or_create(self, key: tuple[object, ...]) -> Memo[Any]:
        known = self._known.pop(key, None)
        memo = self._known[key] = known or Memo()
        if len(self._known) > _MAX_MEMOS:
            del self._known[next(iter(self._known))]
        return memo

    def get_or_replace(self, read: object, args: object) -> Memo[Any]:
        """Return the only memo kept for `read`, and replace it if the arguments have changed."""
        known = self._latest.get(read)
        if known is None or known[0] != args:
            known = self._latest[read] = args, Memo()
        return known[1]

    def exceeds_capacity(self, worktree_count: int) -> bool:
        return len(self._known) > _capacity(worktree_count)

    def trim_to_capacity(self, worktree_count: int) -> None:
        if self.exceeds_capacity(worktree_count):
            self._known = dict(list(self._known.items())[-_capacity(worktree_count) :])


def _capacity(worktree_count: int) -> int:
    """Return how many memos to keep for a repository with this many worktrees.

    The repository needs some, each worktree a dozen or so, and each pair of worktrees at most
    three.
    """
    return 64 + 20 * worktree_count + 3 * worktree_count * (worktree_count - 1) // 2
