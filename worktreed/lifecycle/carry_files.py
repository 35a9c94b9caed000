"""This module compares, copies and deletes the files of a carry (see carry.py).

A file is given as a root folder and a path from there. Files are copied byte for byte, without
git's filters, and no symbolic link is ever followed. Every function here does blocking I/O.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Collection, Iterable
from functools import partial
from shutil import copyfileobj

from worktreed.base.atomic_write import (
    ChangedMeanwhile,
    replace_atomically,
    staging_path,
    sync_to_disk,
)
from worktreed.base.deleting import delete_own_file, remove_empty_folders
from worktreed.base.disk_spelling import DiskSpellings, checkout_ignores_case
from worktreed.base.errors import describe
from worktreed.base.file_age import file_stamp
from worktreed.base.paths import is_real_folder, open_regular, path_and_parents

_CHUNK_BYTES = 1 << 20


def file_at(root: str, path: str) -> os.stat_result | None:
    """Return the status of what git would see at the path, or None if git would see no file.

    To git, a folder is not a file, and nothing lies beneath a symbolic link.
    """
    if not all(is_real_folder(f"{root}/{folder}") for folder in _folders_above(path)):
        return None
    try:
        info = os.lstat(f"{root}/{path}")
    except FileNotFoundError:
        return None
    return None if stat.S_ISDIR(info.st_mode) else info


def is_same(root: str, other_root: str, path: str) -> bool:
    """Return whether both roots have the same file at the path, or both have none."""
    info, other = file_at(root, path), file_at(other_root, path)
    if info is None or other is None:
        return info is other
    if stat.S_ISLNK(info.st_mode) and stat.S_ISLNK(other.st_mode):
        return os.readlink(f"{root}/{path}") == os.readlink(f"{other_root}/{path}")
    if not (stat.S_ISREG(info.st_mode) and stat.S_ISREG(other.st_mode)):
        return False
    if info.st_size != other.st_size or (info.st_mode ^ other.st_mode) & stat.S_IXUSR:
        return False
    with open_regular(f"{root}/{path}") as file, open_regular(f"{other_root}/{path}") as other_file:
        while (chunk := file.read(_CHUNK_BYTES)) == other_file.read(_CHUNK_BYTES):
            if not chunk:
                # A write to the part that was already compared shows only in the file's status.
                return file_stamp(info) == file_stamp(os.lstat(f"{root}/{path}"))
    return False


def copy_files(source: str, worktree: str, paths: Collection[str], deleted: Iterable[str]) -> None:
    """Make these paths in a new worktree the same as in the source, and remove `deleted` there.

    When this returns, the copies are on disk, so a power cut cannot take both them and the
    originals.
    """
    present = [path for path in paths if file_at(source, path)]
    absent = {*paths, *deleted}.difference(present)
    for path in absent:
        if file_at(worktree, path):
            os.unlink(f"{worktree}/{path}")
    _remove_emptied_folders(worktree, absent)
    for path in present:
        _put_copy(source, worktree, path, 0o777, lambda: None)
    _copy_spellings(source, worktree, present)
    folders = {folder for path in present for folder in ("", *_folders_above(path))}
    for path in (*present, *folders):
        if not os.path.islink(f"{worktree}/{path}"):
            sync_to_disk(f"{worktree}/{path}")


def revert_files(
    source: str, worktree: str, committed: str, paths: Collection[str], kept_folder: str
) -> dict[str, str]:
    """Give these paths in the source their versions in `committed`, or delete those it lacks.

    A file is changed only if, at that moment, the worktree has an exact copy of it. Return the
    paths that were left as they are, each with the reason.
    """
    left = {}

    def require_copy(path: str) -> None:
        if not is_same(source, worktree, path):
            raise ChangedMeanwhile(path)

    def revert(path: str) -> None:
        try:
            if is_same(source, committed, path):
                return
            if file_at(committed, path):
                allowed_mode = _allowed_mode(file_at(source, path))
                _put_copy(committed, source, path, allowed_mode, partial(require_copy, path))
            else:
                require_copy(path)
                os.unlink(f"{source}/{path}")
        except OSError as error:
            left[path] = error.strerror or describe(error)

    # New files go first, because one may stand where a committed folder belongs, or in a folder
    # that stands where a committed file belongs.
    new = {path for path in paths if not file_at(committed, path)}
    for path in sorted(new):
        revert(path)
    _remove_emptied_folders(source, new, kept_folder)
    for path in sorted(set(paths) - new):
        revert(path)
    _copy_spellings(committed, source, set(paths) - new - left.keys())
    return left


def _copy_spellings(origin: str, root: str, paths: Iterable[str]) -> None:
    """Where `root` ignores case, spell these files and their folders as `origin` does.

    Writing over a file keeps its old spelling, so a rename from `a` to `A` needs this step. A name
    that cannot be changed still leads to the file, so a failure is ignored.
    """
    if not checkout_ignores_case(root):
        return
    wanted_names, present_names = DiskSpellings(), DiskSpellings()
    # A folder comes after its files, so that no rename outdates a path that is still needed.
    for path in sorted({part for each in paths for part in path_and_parents(each)}, reverse=True):
        wanted = os.path.basename(wanted_names.of(f"{origin}/{path}"))
        folder, name = os.path.split(present := present_names.of(f"{root}/{path}"))
        if name != wanted and present_names.of(f"{folder}/{wanted}") == present:
            with contextlib.suppress(OSError):
                os.rename(present, f"{folder}/{wanted}")


def delete_half_written(root: str, paths: Iterable[str]) -> None:
    """Delete the half-written copies that a killed carry may have left beside these paths."""
    for path in paths:
        if file_at(root, staged := staging_path(f"/{path}")[1:]):
            delete_own_file(f"{root}/{staged}")


def _put_copy(
    origin: str, root: str, path: str, allowed_mode: int, require_replaceable: Callable[[], None]
) -> None:
    """Copy the path from `origin` to `root`, with no permission that is not in `allowed_mode`."""
    for folder in reversed(_folders_above(path)):
        if not is_real_folder(made := f"{root}/{folder}"):
            if os.path.lexists(made):
                raise NotADirectoryError(errno.ENOTDIR, "a file is in place of its folder", made)
            os.mkdir(made, 0o700)
            os.chmod(made, stat.S_IMODE(os.stat(f"{origin}/{folder}").st_mode) | 0o700)
    original, target = f"{origin}/{path}", f"{root}/{path}"
    if is_real_folder(target):
        inside = list(os.walk(target, topdown=False))
        if not any(files for _, _, files in inside):
            remove_empty_folders(folder for folder, _, _ in inside)

    def create(staged: str) -> None:
        if os.path.islink(original):
            os.symlink(os.readlink(original), staged)
            return
        # The file may hold a secret, so the copy is private until it has the original's mode.
        private = partial(os.open, mode=0o600)
        with open_regular(original) as file, open(staged, "xb", opener=private) as copy:
            copyfileobj(file, copy, _CHUNK_BYTES)
            os.fchmod(copy.fileno(), os.fstat(file.fileno()).st_mode & allowed_mode)

    replace_atomically(target, create, require_replaceable)


def _allowed_mode(replaced: os.stat_result | None) -> int:
    """Return the permissions that keep a file as private as the one that it replaces."""
    if replaced is None:
        return 0o777
    return 0o700 | replaced.st_mode & 0o066 | (replaced.st_mode & 0o044) >> 2


def _remove_emptied_folders(root: str, deleted: Iterable[str], kept_folder: str = "") -> None:
    folders = {folder for path in deleted for folder in _folders_above(path)} - {kept_folder}
    remove_empty_folders(
        f"{root}/{folder}"
        for folder in sorted(folders, reverse=True)
        if all(is_real_folder(f"{root}/{each}") for each in _folders_above(folder))
    )


def _folders_above(path: str) -> list[str]:
    """Return the folders that contain the path, deepest first, without the root."""
    return list(path_and_parents(path))[1:]
