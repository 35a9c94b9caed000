"""Deletes and renames files. Everything here blocks.

Each function checks, at the moment that it acts, that nobody's work can be lost by it. The few
others that may delete or overwrite are listed in docs/safety.md, and `make lint` refuses the rest.
"""

import contextlib
import errno
import os
import shutil
from collections.abc import Iterable

from worktreed.base.paths import is_within, state_dir

_OWN_ANYWHERE = ".worktreed-"
_OWN_IN_A_GIT_DIRECTORY = ("worktreed", ".claude-")


class NotOursError(RuntimeError):
    """A bug in worktreed: it took someone's file for one of its own."""


def require_own(path: str) -> None:
    """Raises unless the path is in one of the places where only worktreed puts files."""
    path = os.path.normpath(path)
    if is_within(path, state_dir()):
        return
    folder, name = os.path.split(path)
    while name:
        if name.startswith(_OWN_ANYWHERE):
            return
        if name.startswith(_OWN_IN_A_GIT_DIRECTORY) and _is_git_directory(folder):
            return
        folder, name = os.path.split(folder)
    raise NotOursError(f"{path} is not one of worktreed's own files")


def _is_git_directory(folder: str) -> bool:
    """A repository's own has `objects`, and a linked worktree's has `commondir`."""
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
    """The kernel refuses to remove a folder that holds anything."""
    for folder in folders:
        with contextlib.suppress(OSError):
            os.rmdir(folder)
