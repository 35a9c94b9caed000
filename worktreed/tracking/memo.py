"""The logical clock, and values that know whether they are still current.

One rule keeps the cache exact: a value is current if the read that produced it *began* after
the last change to anything it depends on. A change is stamped when we learn of it, which is
never before it happened, so the rule can only err towards reading again.
"""

import itertools
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

import anyio

from worktreed.base.errors import Failure

Value = TypeVar("Value")

now = itertools.count(1).__next__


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
