"""Calls functions of the C library that Python does not wrap, and that only some systems have."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

from worktreed.base.late_imports import LateModule

if TYPE_CHECKING:
    import ctypes as ctypes
else:
    ctypes = LateModule("ctypes")

# This is the number of a `mallopt` parameter in glibc's malloc.h.
_M_ARENA_MAX = -8


@functools.cache
def c_function(name: str) -> Callable[..., int] | None:
    """Return the C library's function of this name, or None if the library has none."""
    return getattr(ctypes.CDLL(None), name, None)


def share_one_heap() -> None:
    """Make all threads share one heap, where the library would give each its own."""
    if mallopt := c_function("mallopt"):
        mallopt(_M_ARENA_MAX, 1)


def return_free_heap() -> None:
    """Return free heap memory to the system, where the library would keep it."""
    if malloc_trim := c_function("malloc_trim"):
        malloc_trim(0)
