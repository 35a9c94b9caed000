"""This module deletes, measures and searches directory trees, and never follows a symbolic link.

The functions here do blocking I/O, so call them in a thread.
"""

import contextlib
import os
import shutil
import stat
from collections import Counter
from collections.abc import Iterable, Iterator

from worktreed.base.errors import operational_failure
from worktreed.base.paths import is_within
from worktreed.system.mounts import read_mounts


def mounts_within(root: str) -> list[str]:
    return [point for point in read_mounts() if is_within(point, root)]


def delete_tree(root: str) -> None:
    """Delete a directory tree, unless something is mounted inside it.

    This function does not check that the files are safe to delete. `make lint` therefore treats
    each call as a deletion, and the caller must be listed in docs/safety.md.
    """
    if mounted := mounts_within(root):
        raise operational_failure(
            f"kept {root}: something is mounted at {mounted[0]}", "unmount it first"
        )
    if os.path.islink(root):
        os.unlink(root)
        return
    shutil.rmtree(root, ignore_errors=True)
    if os.path.lexists(root):
        # Tools such as Go leave read-only folders. Make the folders writable, and try again.
        os.chmod(root, 0o700)
        for directory, folders, _files in os.walk(root):
            for path in (f"{directory}/{folder}" for folder in folders):
                if not os.path.islink(path):
                    with contextlib.suppress(OSError):
                        os.chmod(path, 0o700)
        shutil.rmtree(root)


def freeable_bytes(groups: Iterable[Iterable[str]]) -> Iterator[int]:
    """Yield the disk space that deleting each group of trees would free, if they went in order.

    A file with several hard links is freed with the last of them. Package managers link most of an
    install to their own cache, so deleting such an install frees next to nothing.
    """
    links_seen: Counter[tuple[int, int]] = Counter()
    for roots in groups:
        blocks = 0
        for info in (info for root in roots for info in _statuses_within(root)):
            if info.st_nlink > 1 and not stat.S_ISDIR(info.st_mode):
                links_seen[inode := (info.st_dev, info.st_ino)] += 1
                if links_seen[inode] != info.st_nlink:
                    continue
            blocks += info.st_blocks
        yield blocks * 512


def _statuses_within(root: str) -> Iterator[os.stat_result]:
    for directory, folders, files in os.walk(root):
        for name in folders + files:
            with contextlib.suppress(OSError):
                yield os.lstat(f"{directory}/{name}")


def is_git_dir(names: Iterable[str]) -> bool:
    """Return whether a folder that contains these names looks like a git directory."""
    return {"HEAD", "objects", "refs"}.issubset(names)


def module_git_dirs(git_dir: str) -> Iterator[str]:
    """Yield the git directories of a worktree's submodules, which are inside its own `git_dir`."""
    for directory, folders, files in os.walk(f"{git_dir}/modules"):
        if is_git_dir(folders + files):
            folders.clear()
            yield directory
            yield from module_git_dirs(directory)
