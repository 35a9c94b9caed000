"""Caches of what is cheap to work out again, which the daemon empties now and then."""

import functools
import weakref
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., object])

_MAX_RESULTS = 4096
_caches: weakref.WeakSet[Any] = weakref.WeakSet()


def cached_while_busy(function: Function) -> Function:
    _caches.add(cached := functools.lru_cache(_MAX_RESULTS)(function))
    return cast(Function, cached)


def empty_caches() -> None:
    for cached in list(_caches):
        cached.cache_clear()
