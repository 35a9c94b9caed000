"""Deletes and renames files safely. Every function here does blocking I/O.

Each function checks, at the moment that it acts, that it cannot lose anybody's work. docs/safety.md
lists the few other functions that may delete or overwrite, and `make lint` rejects any function
that is not listed.
"""

import contextlib
import errno
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from worktreed.base.late_imports import LateModule
from worktreed.base.paths import is_within, state_dir

if TYPE_CHECKING:
    import shutil
else:
    shutil = LateModule("shutil")

OWN_PREFIX = ".worktreed-"
_OWN_PREFIXES_IN_GIT_DIRECTORY = ("worktreed", ".claude-")


class NotOursError(RuntimeError):
    """Raised when worktreed took someone else's file for one of its own, which is a bug."""


def require_own(path: str) -> None:
    """Raise NotOursError unless the path is in a place where only worktreed puts files."""
    path = os.path.normpath(path)
    if is_within(path, os.path.normpath(state_dir())):
        return
    folder, name = os.path.split(path)
    while name:
        if name.startswith(OWN_PREFIX):
            return
        if name.startswith(_OWN_PREFIXES_IN_GIT_DIRECTORY) and _is_git_directory(folder):
            return
        folder, name = os.path.split(folder)
    raise NotOursError(f"{path} is not one of worktreed's own files")


def _is_git_directory(folder: str) -> bool:
    """Recognise a repository's git directory by `objects`, and a worktree's by `commondir`."""
    return os.path.lexists(f"{folder}/HEAD") and (
        os.path.isdir(f"{folder}/objects") or os.path.isfile(f"{folder}/commondir")
    )


def delete_own_file(path: str) -> None:
    require_own(path)
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


def delete_own_folder(path: str) -> None:
    require_own(path)
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(path)


def require_absent(path: str) -> None:
    if os.path.lexists(path):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), path)


def move_without_replacing(source: str, destination: str) -> None:
    require_absent(destination)
    os.rename(source, destination)


def remove_empty_folders(folders: Iterable[str]) -> None:
    """Remove those folders that are empty. The kernel refuses to remove any other folder."""
    for folder in folders:
        with contextlib.suppress(OSError):
            os.rmdir(folder)
