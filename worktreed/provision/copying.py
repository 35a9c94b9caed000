"""Puts one file or link in place, whole or not at all. Blocks."""

import contextlib
import fcntl
import os
import shutil
import sys

from worktreed.base.paths import apply_umask

# A copy is made under this name and then renamed. It is excluded, since a kill could leave it.
PARTIAL = ".worktreed-partial"
_FICLONE = 0x40049409


def make_folders(root: str, directory: str, umask: int) -> None:
    """Never the root itself: the worktree may have been removed meanwhile."""
    for name in filter(None, directory.split("/")):
        with contextlib.suppress(FileExistsError):
            os.mkdir(root := f"{root}/{name}")
            apply_umask(root, 0o777, umask)


def _cleared_stage(destination: str) -> str:
    staged = f"{os.path.dirname(destination)}/{PARTIAL}"
    with contextlib.suppress(FileNotFoundError):
        os.unlink(staged)
    return staged


def put_link(target: str, destination: str) -> None:
    os.symlink(target, staged := _cleared_stage(destination))
    os.replace(staged, destination)


def put_copy(source: str, destination: str) -> None:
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
        os.replace(staged, destination)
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
