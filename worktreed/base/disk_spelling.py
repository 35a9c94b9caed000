"""Gives each file one path, on a file system that takes several spellings for one name.

macOS ignores letter case by default, and takes the composed and decomposed forms of an accent for
the same name. `os.path.realpath` leaves the spelling as it was given. Paths are compared as
strings, so a path that a person or an agent has typed must first pass through this module.

Everything here does blocking I/O.
"""

import os
import unicodedata
from collections.abc import Iterable
from functools import cached_property

from worktreed.base.paths import path_and_parents
from worktreed.base.spelling import fold_name


def real_path(path: str) -> str:
    """Resolve the links in a path, and spell it as the disk does."""
    return stored_spelling(os.path.realpath(path))


def stored_spelling(path: str) -> str:
    """Spell an absolute path as the disk does, as far as the path exists. Links are kept."""
    return DiskSpellings().of(path)


def with_spelling_of(root: str, path: str) -> str:
    """If `path` starts with another spelling of `root`, replace that part and keep the rest."""
    start = "/".join(path.split("/")[: root.count("/") + 1])
    if start != root and fold_name(start) == fold_name(root) and stored_spelling(start) == root:
        return root + path[len(start) :]
    return path


def checkout_ignores_case(root: str) -> bool:
    return os.path.lexists(f"{root}/.GiT")


def repository_ignores_case(common_dir: str) -> bool:
    """The disk is tested, since `core.ignoreCase` can be wrong in a repository that was copied."""
    return os.path.lexists(f"{common_dir}/CoNfIg")


class DiskSpellings:
    """Spells many paths as the disk does, and lists each folder at most once."""

    def __init__(self) -> None:
        self._paths = {"": ""}
        self._listings: dict[str, tuple[set[str], dict[str, list[str]]]] = {}

    def of(self, path: str) -> str:
        given = stored = ""
        for name in path.split("/")[1:]:
            given += f"/{name}"
            if given not in self._paths:
                self._paths[given] = f"{stored}/{self._name_in(stored, name)}"
            stored = self._paths[given]
        return stored

    def _name_in(self, folder: str, name: str) -> str:
        # Where spelling matters, no other spelling exists, and the folder need not be listed.
        if not any(os.path.lexists(f"{folder}/{other}") for other in _other_spellings(name)):
            return name
        names, by_fold = self._listing(folder)
        if name in names or not os.path.lexists(f"{folder}/{name}"):
            return name
        # exFAT ignores only case, so it can hold both forms of an accent in one folder.
        alike = by_fold.get(fold_name(name), [name])
        return next((each for each in alike if each.casefold() == name.casefold()), alike[0])

    def _listing(self, folder: str) -> tuple[set[str], dict[str, list[str]]]:
        if folder not in self._listings:
            try:
                names = os.listdir(folder or "/")
            except OSError:
                names = []
            by_fold: dict[str, list[str]] = {}
            for name in names:
                by_fold.setdefault(fold_name(name), []).append(name)
            self._listings[folder] = set(names), by_fold
        return self._listings[folder]


def _other_spellings(name: str) -> set[str]:
    if name.isascii():
        return {name.swapcase()} - {name}
    # The capital of a letter such as ß is two letters, which a file system may not accept for it.
    swapped = "".join(each.swapcase() if len(each.swapcase()) == 1 else each for each in name)
    forms = unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)
    return {swapped, *forms} - {name}


class ListedSpellings:
    """Spells paths as a list of a checkout's files does, such as git's list of changed files.

    git's spelling need not be the disk's. It keeps the case that the index has after a file is
    renamed from `a` to `A`, and on macOS it composes accents. Paths start at the checkout's root.
    """

    def __init__(self, root: str, listed: Iterable[str]) -> None:
        self._root, self._listed = root, listed
        self._disk = DiskSpellings()

    @cached_property
    def _ignores_case(self) -> bool:
        return checkout_ignores_case(self._root)

    @cached_property
    def _by_fold(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for path in sorted({part for each in self._listed for part in path_and_parents(each)}):
            found.setdefault(fold_name(path), []).append(path)
        return found

    def all_of(self, path: str) -> list[str]:
        """Return each listed spelling of a file or folder, or `path` itself if there is none."""
        if path.isascii() and not self._ignores_case:
            return [path]
        alike = self._by_fold.get(fold_name(path), ())
        return [each for each in alike if each == path or self._is_same(each, path)] or [path]

    def of(self, path: str) -> str:
        return path if path in (found := self.all_of(path)) else found[0]

    def _is_same(self, one: str, other: str) -> bool:
        one, other = f"{self._root}/{one}", f"{self._root}/{other}"
        if os.path.lexists(one) or os.path.lexists(other):
            return self._disk.of(one) == self._disk.of(other)
        return self._ignores_case
