"""Puts one file or symbolic link in place, completely or not at all.

An existing file is replaced only if an earlier setup put it there and nobody has edited it.
Everything here does blocking I/O, so async code calls it in a thread.
"""

import contextlib
import os
import shutil
from collections.abc import Callable
from functools import partial

from worktreed.base.atomic_write import ChangedMeanwhile, replace_atomically
from worktreed.base.paths import apply_umask
from worktreed.system.reflinks import create_reflink_or_empty

# This callback says whether the destination still holds what an earlier setup put there, unedited.
IsUntouched = Callable[[], bool]


def make_folders(root: str, directory: str, umask: int) -> None:
    """Create `directory`, and any missing folders above it, inside `root`.

    `root` itself is never created, because the worktree may have been removed in the meantime.
    """
    for name in filter(None, directory.split("/")):
        with contextlib.suppress(FileExistsError):
            os.mkdir(root := f"{root}/{name}")
            apply_umask(root, 0o777, umask)


def _replace_untouched(
    destination: str, create: Callable[[str], None], is_untouched: IsUntouched
) -> None:
    def require_untouched() -> None:
        if os.path.lexists(destination) and not is_untouched():
            raise ChangedMeanwhile(destination)

    replace_atomically(destination, create, require_untouched)


def delete_link(destination: str, is_untouched: IsUntouched) -> None:
    if os.path.islink(destination) and is_untouched():
        os.unlink(destination)


def put_link(target: str, destination: str, is_untouched: IsUntouched) -> None:
    _replace_untouched(destination, partial(os.symlink, target), is_untouched)


def put_copy(source: str, destination: str, is_untouched: IsUntouched) -> None:
    """Copy a file with its mode and times, as a reflink where the file system supports that."""

    def create(staged: str) -> None:
        # The file may hold a secret, so the copy is private until it has the source's mode.
        with open(source, "rb") as old:
            source_stat = os.fstat(old.fileno())
            reflinked = create_reflink_or_empty(old.fileno(), staged)
        if not reflinked:
            shutil.copyfile(source, staged)
        os.chmod(staged, source_stat.st_mode & 0o777)
        os.utime(staged, ns=(source_stat.st_atime_ns, source_stat.st_mtime_ns))

    _replace_untouched(destination, create, is_untouched)
