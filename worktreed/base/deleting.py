"""Deleting, overwriting and renaming files. Everything here blocks.

Each function checks, at the moment that it acts, that nobody's work can be lost by it. The few
others that may delete or overwrite are listed in docs/safety.md, and `make lint` refuses the rest.
"""

import contextlib
import errno
import os
import shutil
from collections.abc import Iterable, Iterator

from worktreed.base.paths import apply_umask, is_within, read_bytes, state_dir

# A file is written under a name that starts like this, and is then renamed into place.
PARTIAL = ".worktreed-partial"
_OWN_ANYWHERE = ".worktreed-"
_OWN_IN_A_GIT_DIRECTORY = ("worktreed", ".claude-")


class NotOursError(RuntimeError):
    """A bug in worktreed: it took someone's file for one of its own."""


class ChangedMeanwhile(OSError):
    def __init__(self, path: str) -> None:
        super().__init__(errno.EBUSY, "someone else has just changed it, so it was left", path)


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


def write_own_file(path: str, content: bytes, *, mode: int = 0o666, durable: bool = True) -> None:
    """Write all of it or none. The caller holds a lock that keeps other writers out."""
    require_own(path)
    with _staged(path, content, mode, durable) as staged:
        os.replace(staged, path)


def delete_own_file(path: str) -> None:
    require_own(path)
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


def delete_own_folder(path: str) -> None:
    require_own(path)
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(path)


def content_of(path: str) -> bytes | None:
    """What `replace_if_unchanged` compares. None means that there is no such file."""
    try:
        return read_bytes(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def replace_if_unchanged(
    path: str, old: bytes | None, new: bytes | None, *, umask: int = -1, durable: bool = True
) -> None:
    """Change a file that is not ours, but only while it holds `old`. None stands for no file.

    The caller wrote `old` itself, carries it over into `new`, or has saved it. The file keeps its
    mode, and a link is written through, as people keep settings in a repository of dotfiles.
    """
    if new is None:
        if content_of(path) != old:
            raise ChangedMeanwhile(path)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
        return
    real = os.path.realpath(path)
    # It is private until it has the old file's mode, since it may hold a secret.
    with _staged(real, new, 0o666 if old is None else 0o600, durable) as staged:
        if content_of(real) != old:
            raise ChangedMeanwhile(path)
        if old is None:
            apply_umask(staged, 0o666, umask)
        else:
            os.chmod(staged, os.stat(real).st_mode & 0o777)
        os.replace(staged, real)


def move_without_replacing(source: str, destination: str) -> None:
    if os.path.lexists(destination):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), destination)
    os.rename(source, destination)


def remove_empty_folders(folders: Iterable[str]) -> None:
    """The kernel refuses to remove a folder that holds anything."""
    for folder in folders:
        with contextlib.suppress(OSError):
            os.rmdir(folder)


def partial_path(path: str) -> str:
    """Where the next content of `path` is staged. A kill can leave a file there."""
    folder, name = os.path.split(path)
    # Fifty characters of any script still fit in a file name's 255 bytes.
    return f"{folder}/{PARTIAL}-{name[-50:]}"


@contextlib.contextmanager
def _staged(path: str, content: bytes, mode: int, durable: bool) -> Iterator[str]:
    staged = partial_path(path)
    if os.path.lexists(staged):
        delete_own_file(staged)
    try:
        with open(staged, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        yield staged
    finally:
        if os.path.lexists(staged):
            delete_own_file(staged)
