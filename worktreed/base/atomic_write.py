"""Writes a file whole or not at all. Everything here does blocking I/O.

The new content is staged beside its destination and then renamed into place, so a reader or a
crash never sees half a file.
"""

import contextlib
import errno
import os
from collections.abc import Callable
from functools import partial

from worktreed.base.deleting import delete_own_file, require_own
from worktreed.base.paths import apply_umask, read_bytes

# The name of a staged file starts like this.
STAGING_PREFIX = ".worktreed-partial"


class ChangedMeanwhile(OSError):
    """Raised when another program changed a file after we had read it. The file is left alone."""

    def __init__(self, path: str) -> None:
        super().__init__(errno.EBUSY, "someone else has just changed it, so it was left", path)


def replace_atomically(
    path: str,
    create: Callable[[str], object],
    require_replaceable: Callable[[], None],
    *,
    staged: str | None = None,
) -> None:
    """Have `create` make a file or link at a staging path, and rename that to `path`.

    `require_replaceable` raises if what is at `path` must not be overwritten. It runs at the last
    moment, because staging a large file takes long enough for someone to edit the old one. Only
    the functions that docs/safety.md lists may call this one.
    """
    staged = staged or staging_path(path)
    if os.path.lexists(staged):
        delete_own_file(staged)
    try:
        create(staged)
        require_replaceable()
        os.replace(staged, path)
    finally:
        if os.path.lexists(staged):
            delete_own_file(staged)


def staging_path(path: str) -> str:
    """Where the next content of `path` is staged. A kill can leave a file there."""
    folder, name = os.path.split(path)
    # Fifty characters of any script still fit in a file name's 255 bytes.
    return f"{folder}/{STAGING_PREFIX}-{name[-50:]}"


def create_file(path: str, content: bytes, *, mode: int, durable: bool) -> None:
    """Make a file that must not exist yet. A durable file survives a power cut."""
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(content)
        if durable:
            file.flush()
            os.fsync(file.fileno())


def sync_to_disk(path: str) -> None:
    """Wait until a file, or the names in a folder, would survive a power cut."""
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    except OSError as error:
        # Some file systems, such as shared folders of virtual machines, cannot sync a folder.
        if error.errno != errno.EINVAL:
            raise
    finally:
        os.close(fd)


def write_own_file(path: str, content: bytes, *, mode: int = 0o666, durable: bool = True) -> None:
    """Write one of worktreed's own files. The caller holds a lock that keeps other writers out."""
    require_own(path)
    create = partial(create_file, content=content, mode=mode, durable=durable)
    replace_atomically(path, create, require_replaceable=lambda: None)


def content_of(path: str) -> bytes | None:
    """The content that `replace_if_unchanged` compares, or None if there is no such file."""
    try:
        return read_bytes(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def replace_if_unchanged(
    path: str, old: bytes | None, new: bytes | None, *, umask: int = -1, durable: bool = True
) -> None:
    """Change a file that is not ours, but only while it holds `old`. None stands for no file.

    The caller wrote `old` itself, carries it over into `new`, or has saved it. The file keeps its
    mode. A link is written through, because people keep settings in a repository of dotfiles.
    """

    def require_unchanged() -> None:
        if content_of(path) != old:
            raise ChangedMeanwhile(path)

    if new is None:
        require_unchanged()
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
        return
    real = os.path.realpath(path)

    def create(staged: str) -> None:
        if old is None:
            create_file(staged, new, mode=0o666, durable=durable)
            apply_umask(staged, 0o666, umask)
        else:
            # The file may hold a secret, so the copy is private until it has the old file's mode.
            create_file(staged, new, mode=0o600, durable=durable)
            # If the old file has gone meanwhile, `require_unchanged` reports that.
            with contextlib.suppress(FileNotFoundError):
                os.chmod(staged, os.stat(real).st_mode & 0o777)

    replace_atomically(real, create, require_unchanged)
