"""This module works out which files a `find` command would delete, without walking its folders.

The guard cares only about files with uncommitted work, so the expression is evaluated for those
files and the folders above them. A test that is not known here may be true for any file.
"""

import contextlib
import os
import re
import stat
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from worktreed.hooks.guard.shell.patterns import matches_pattern
from worktreed.hooks.guard.shell.words import UNKNOWN

_WITHOUT_VALUE = (
    "-print -print0 -ls -depth -d -xdev -mount -follow -daystart -noleaf -true -quit".split()
)
_UNKNOWN_WITHOUT_VALUE = "-readable -writable -executable -nouser -nogroup".split()
_RUNS_A_PROGRAM = ("-exec", "-execdir", "-ok", "-okdir")
_IS_OF_TYPE = {"f": stat.S_ISREG, "d": stat.S_ISDIR, "l": stat.S_ISLNK}
_SECONDS_BY_AGE_TEST = {"-mtime": 86400, "-mmin": 60}


@dataclass(slots=True)
class _Entry:
    """A file or folder that `find` visits, and what the expression has done to it."""

    path: str
    # This is the path as `find` prints it, which starts with the folder as the command gives it.
    shown: str
    # This is false while the expression is past a test whose result is unknown.
    is_surely_reached: bool = True
    is_pruned: bool = False
    is_deleted: bool = False
    is_deleted_with_contents: bool = False


# A test returns None if its result is unknown.
_Test = Callable[[_Entry], bool | None]


class FindCommand:
    """The parsed arguments of one `find`. A malformed expression is read as far as it goes."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self._words = [word for word in reversed(arguments) if word not in ("-H", "-L", "-P")]
        self.folders: list[str] = []
        while self._words and self._words[-1][:1] not in ("-", "(", "!"):
            self.folders.append(self._words.pop())
        self.folders = self.folders or ["."]
        self.deletes = False
        # These are the commands that it runs for the files that it finds, other than `rm`.
        self.commands: list[list[str]] = []
        self._min_depth, self._max_depth = 0, 1 << 30
        self._test = self._alternatives()

    def would_delete(self, folder: str, folder_path: str, path: str) -> bool:
        """Return whether the command would delete `path`. This does blocking I/O.

        `folder` is one of `self.folders`, `folder_path` is where it is, and `path` lies within it.
        """
        parts = [part for part in path[len(folder_path) :].split("/") if part]
        for depth in range(self._min_depth, min(len(parts), self._max_depth) + 1):
            entry = _Entry(
                os.path.join(folder_path, *parts[:depth]), os.path.join(folder, *parts[:depth])
            )
            self._test(entry)
            # `rm` refuses to delete `.` itself.
            if entry.is_deleted_with_contents and entry.shown != ".":
                return True
            if depth == len(parts) or entry.is_pruned:
                return entry.is_deleted and depth == len(parts)
        return False

    def _next(self) -> str:
        return self._words.pop() if self._words else ""

    def _alternatives(self) -> _Test:
        tests = [self._conditions()]
        while self._words[-1:] in (["-o"], ["-or"]):
            self._next()
            tests.append(self._conditions())
        return lambda entry: _first_result(tests, entry, True)

    def _conditions(self) -> _Test:
        tests = []
        while self._words and self._words[-1] not in ("-o", "-or", ")"):
            if (word := self._next()) not in ("-a", "-and"):
                tests.append(self._primary(word))
        return lambda entry: _first_result(tests, entry, False)

    def _primary(self, word: str) -> _Test:
        if word in ("!", "-not"):
            negated = self._primary(self._next())
            return lambda entry: None if (result := negated(entry)) is None else not result
        if word == "(":
            group = self._alternatives()
            self._next()
            return group
        if word in _RUNS_A_PROGRAM:
            return self._program()
        if word in ("-delete", "-prune"):
            self.deletes |= word == "-delete"
            return _delete if word == "-delete" else _prune
        if word == "-empty":
            return _is_empty
        if word in _WITHOUT_VALUE or word in _UNKNOWN_WITHOUT_VALUE:
            return lambda _: True if word in _WITHOUT_VALUE else None
        value = self._next()
        if word in ("-mindepth", "-maxdepth") and re.fullmatch("[0-9]{1,6}", value):
            if word == "-mindepth":
                self._min_depth = int(value)
            else:
                self._max_depth = int(value)
            return lambda _: True
        return lambda entry: _passes(word, value, entry)

    def _program(self) -> _Test:
        argv = []
        while self._words and (word := self._next()) not in (";", "+"):
            argv.append(word)
        if not argv or os.path.basename(argv[0]) != "rm" or {"{}", UNKNOWN}.isdisjoint(argv):
            self.commands.append(argv)
            return lambda _: None
        self.deletes = True
        is_recursive = any(re.fullmatch(r"-[a-zA-Z]*[rR][a-zA-Z]*|--recursive", w) for w in argv)
        return _delete_with_contents if is_recursive else _delete


def _first_result(tests: Sequence[_Test], entry: _Entry, stop_at: bool) -> bool | None:
    """Run the tests until one returns `stop_at`, as `-o` does for True and `-a` for False."""
    outcome: bool | None = not stop_at
    was_surely_reached = entry.is_surely_reached
    for test in tests:
        if (result := test(entry)) is stop_at:
            outcome = stop_at
            break
        if result is None:
            outcome, entry.is_surely_reached = None, False
    entry.is_surely_reached = was_surely_reached
    return outcome


def _delete(entry: _Entry) -> bool:
    entry.is_deleted = True
    return True


def _delete_with_contents(entry: _Entry) -> bool:
    entry.is_deleted = entry.is_deleted_with_contents = True
    return True


def _prune(entry: _Entry) -> bool:
    # A folder that only may be pruned may also be entered, so its files are still at risk.
    entry.is_pruned |= entry.is_surely_reached
    return True


def _is_empty(entry: _Entry) -> bool:
    # A folder that is asked about holds a file with uncommitted work, so it is never empty.
    with contextlib.suppress(OSError):
        info = os.lstat(entry.path)
        return stat.S_ISREG(info.st_mode) and not info.st_size
    return False


def _passes(test: str, value: str, entry: _Entry) -> bool | None:
    if UNKNOWN in value:
        return None
    if test in ("-name", "-iname", "-path", "-ipath", "-wholename"):
        is_of_name = test in ("-name", "-iname")
        text = os.path.basename(entry.shown.rstrip("/")) if is_of_name else entry.shown
        if test in ("-iname", "-ipath"):
            text, value = text.lower(), value.lower()
        return matches_pattern(text, value)
    try:
        info = os.lstat(entry.path)
    except OSError:
        return False
    if test == "-type":
        return any(_IS_OF_TYPE[kind](info.st_mode) for kind in value if kind in _IS_OF_TYPE)
    if test == "-size" and (size := re.fullmatch(r"\+([0-9]{1,15})([ckMG])", value)):
        return info.st_size > int(size[1]) << 10 * "ckMG".index(size[2])
    if test in _SECONDS_BY_AGE_TEST and re.fullmatch("[+-][0-9]{1,9}", value):
        age = (time.time() - info.st_mtime) / _SECONDS_BY_AGE_TEST[test]
        # `-mtime` counts only whole days, so `+0` means at least one day ago.
        age = int(age) if test == "-mtime" else age
        return age > int(value) if value[0] == "+" else age < -int(value)
    return None
