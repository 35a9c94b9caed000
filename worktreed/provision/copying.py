"""Puts one file or link in place, whole or not at all. Blocks."""

import contextlib
import fcntl
import os
import shutil
import sys
from collections.abc import Callable
from functools import partial

from worktreed.base.atomic_write import ChangedMeanwhile, replace_atomically
from worktreed.base.paths import apply_umask

# Whether what is at the destination is what an earlier setup put there, unedited.
IsUntouched = Callable[[], bool]

_FICLONE = 0x40049409


def make_folders(root: str, directory: str, umask: int) -> None:
    """Never the root itself: the worktree may have been removed meanwhile."""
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
    """The copy has the source's mode and times, and shares its blocks where the disk allows."""

    def create(staged: str) -> None:
        # The file may hold a secret, so the copy is private until it has the source's mode.
        with open(source, "rb") as old, open(staged, "xb", opener=_private) as new:
            seen, cloned = os.fstat(old.fileno()), _clone(old.fileno(), new.fileno())
        if not cloned:
            shutil.copyfile(source, staged)
        os.chmod(staged, seen.st_mode & 0o777)
        os.utime(staged, ns=(seen.st_atime_ns, seen.st_mtime_ns))

    _replace_untouched(destination, create, is_untouched)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _clone(source: int, destination: int) -> bool:
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            fcntl.ioctl(destination, _FICLONE, source)
            return True
    return False
