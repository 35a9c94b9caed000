"""Caches results that are cheap to recompute. The daemon empties these caches to free memory."""

import functools
import weakref
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., object])

_MAX_RESULTS = 4096
_caches: weakref.WeakSet[Any] = weakref.WeakSet()


def cached_while_busy(function: Function) -> Function:
    """Decorate a function with an LRU cache that `empty_caches` clears."""
    _caches.add(cached := functools.lru_cache(_MAX_RESULTS)(function))
    return cast(Function, cached)


def empty_caches() -> None:
    for cached in list(_caches):
        cached.cache_clear()
