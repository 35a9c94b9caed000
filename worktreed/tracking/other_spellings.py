"""Finds paths that are spelled in two ways, which differ only in letter case or Unicode form.

With `core.ignoreCase` or `core.precomposeUnicode`, git takes such spellings for one path, as a
Mac's disk does. A partial status (see partial_status.py) picks its entries by their exact bytes.
So it is right only if each scope, and each directory above one, has the same spelling wherever it
occurs: on disk, in the index and in the status. Under that condition, the paths that git takes to
be within a scope are exactly those whose bytes say so.
"""

import collections
import contextlib
import functools
import os
from collections.abc import Collection, Iterable, Iterator

from worktreed.base.paths import join_relative, path_and_parents
from worktreed.base.spelling import fold_name
from worktreed.git.config import Config
from worktreed.git.index_file import IndexMap
from worktreed.git.status import StatusEntry


def ignores_spelling(config: Config) -> bool:
    return config.is_true("core.ignoreCase") or config.is_true("core.precomposeUnicode")


@functools.lru_cache(8)
def count_spellings(paths: frozenset[str]) -> collections.Counter[str]:
    """Return how many of the paths there are for each folded path."""
    return collections.Counter(map(fold_name, paths))


def differs_on_disk(root: str, scopes: Collection[str]) -> bool:
    """Return whether the disk has another spelling of a scope, or of a directory above one."""
    paths = {path for scope in scopes for path in path_and_parents(scope)}
    for directory, names in _by_directory(paths).items():
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            if _has_other_spelling(names, os.listdir(join_relative(root, directory))):
                return True
    return False


def differs_in_index(
    index: IndexMap, fd: int, directories: frozenset[str], scopes: Collection[str]
) -> bool:
    """Do as `differs_on_disk` for an index, whose tracked `directories` are above each scope."""
    spellings = count_spellings(directories)
    for directory, names in _by_directory(scopes).items():
        if any(spellings[fold_name(path)] > 1 for path in path_and_parents(directory)):
            return True
        if _has_other_spelling(names, _names_in_index(index, fd, directory)):
            return True
    return False


def any_within(entries: Iterable[StatusEntry], scopes: Collection[str]) -> bool:
    """Return whether any entry is within a scope, in whatever spelling."""
    prefixes = tuple(f"{fold_name(scope)}/" for scope in scopes)
    return any(f"{fold_name(entry.path)}/".startswith(prefixes) for entry in entries)


def _by_directory(paths: Iterable[str]) -> dict[str, set[str]]:
    names = collections.defaultdict(set)
    for path in paths:
        directory, _, name = path.rpartition("/")
        names[directory].add(name)
    return names


def _has_other_spelling(names: set[str], found: Iterable[str]) -> bool:
    folded = set(map(fold_name, names))
    return len(folded) < len(names) or any(
        name not in names and fold_name(name) in folded for name in found
    )


def _names_in_index(index: IndexMap, fd: int, directory: str) -> Iterator[str]:
    """Yield the names of the files and directories that the index has directly in a directory."""
    prefix = os.fsencode(directory and f"{directory}/")
    entries = index.starting_at(fd, prefix)
    while (entry := next(entries, None)) and entry.path.startswith(prefix):
        name, slash, _ = entry.path[len(prefix) :].partition(b"/")
        yield os.fsdecode(name)
        if slash:
            # This skips all that is beneath the name, because `0` is the byte after the slash.
            entries = index.starting_at(fd, prefix + name + b"0")
