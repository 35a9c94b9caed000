"""Puts one file or link in place, whole or not at all. Blocks."""

import contextlib
import fcntl
import os
import shutil
import sys
from collections.abc import Callable

from worktreed.base.deleting import ChangedMeanwhile, delete_own_file, partial_path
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


def _cleared_stage(destination: str) -> str:
    delete_own_file(staged := partial_path(destination))
    return staged


def _replace_untouched(staged: str, destination: str, is_untouched: IsUntouched) -> None:
    """Asks at the last moment, since a large copy takes long enough for someone to edit."""
    if os.path.lexists(destination) and not is_untouched():
        delete_own_file(staged)
        raise ChangedMeanwhile(destination)
    os.replace(staged, destination)


def delete_link(destination: str, is_untouched: IsUntouched) -> None:
    if os.path.islink(destination) and is_untouched():
        os.unlink(destination)


def put_link(target: str, destination: str, is_untouched: IsUntouched) -> None:
    os.symlink(target, staged := _cleared_stage(destination))
    _replace_untouched(staged, destination, is_untouched)


def put_copy(source: str, destination: str, is_untouched: IsUntouched) -> None:
    """With the source's mode and times, and sharing its blocks where the file system can."""
    staged = _cleared_stage(destination)
    try:
        # Private until it has its mode: it may be a secret.
        with open(source, "rb") as old, open(staged, "xb", opener=_private) as new:
            seen, cloned = os.fstat(old.fileno()), _clone(old.fileno(), new.fileno())
        if not cloned:
            shutil.copyfile(source, staged)
        os.chmod(staged, seen.st_mode & 0o777)
        os.utime(staged, ns=(seen.st_atime_ns, seen.st_mtime_ns))
        _replace_untouched(staged, destination, is_untouched)
    except BaseException:
        _cleared_stage(destination)
        raise


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _clone(source: int, destination: int) -> bool:
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            fcntl.ioctl(destination, _FICLONE, source)
            return True
    return False
