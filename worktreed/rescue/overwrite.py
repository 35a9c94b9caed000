"""Replaces or deletes a user's file whose content is in the snapshot store.

`rescue restore` and `rewind` change files only through this module. It does blocking I/O.
"""

import os
import stat
from collections.abc import Callable

from worktreed.base.atomic_write import create_file, replace_atomically
from worktreed.base.paths import apply_umask, path_and_parents
from worktreed.rescue.objects import Content, LooseObjects, Unsavable, read_content

# The name is like that of an editor's backup, so that no snapshot saves the file as work. The
# caller holds the lock of the worktree's snapshots, so one name is enough.
_STAGING_NAME = ".worktreed-restoring~"


def identity_of(content: Content | None) -> tuple[str, int] | None:
    """Return the blob id and the mode, which are enough to compare, and small enough to keep."""
    return (content.blob, content.mode) if content else None


def staging_file_of(root: str, path: str) -> str:
    """Return where the new content of `path` is staged. A kill can leave a file there."""
    return os.path.join(root, os.path.dirname(path), _STAGING_NAME)


def read_replaceable(root: str, path: str, max_bytes: int) -> Content | None:
    """Read what is at the path now. Raise `Unsavable` if it must not be replaced."""
    for folder in path_and_parents(os.path.dirname(path)):
        if os.path.islink(f"{root}/{folder}") or os.path.isfile(f"{root}/{folder}"):
            raise Unsavable(f"{folder} is now a link or a file")
    try:
        content = read_content(full := f"{root}/{path}", max_bytes)
    except Unsavable as unsavable:
        raise Unsavable(f"what is there now could not be saved first: {unsavable.reason}") from None
    if content is None and os.path.lexists(full) and not os.path.isfile(full):
        raise Unsavable("a folder or a special file is there now")
    return content


def create_with_content(file: str, data: bytes, mode: int) -> None:
    """Make a file with this mode, or a link to `data` if the mode is that of a link."""
    if stat.S_ISLNK(mode):
        os.symlink(os.fsdecode(data), file)
    else:
        create_file(file, data, mode=0o600, durable=False)
        os.chmod(file, mode & 0o777)


def replace_saved_file(
    objects: LooseObjects,
    root: str,
    path: str,
    saved: tuple[str, int] | None,
    create: Callable[[str], object] | None,
    *,
    max_bytes: int,
    umask: int,
) -> None:
    """Replace the file with the one that `create` makes, or delete it if `create` is None.

    `saved` is the `identity_of` what was saved from the path, or None if nothing was there. This
    raises `Unsavable` unless the path is still like that, and the store can read that content back.
    """

    def require_unchanged() -> None:
        if identity_of(read_replaceable(root, path, max_bytes)) != saved:
            raise Unsavable("someone is writing to it")

    if saved and objects.read(saved[0]) is None:
        raise Unsavable("what is there now could not be saved first: its copy does not read back")
    require_unchanged()
    if create is None:
        os.unlink(f"{root}/{path}")
        return
    _make_folder(os.path.dirname(f"{root}/{path}"), umask)
    replace_atomically(
        f"{root}/{path}", create, require_unchanged, staged=staging_file_of(root, path)
    )


def _make_folder(folder: str, umask: int) -> None:
    """The checkout itself may be gone, and so may the folders above it."""
    if not os.path.lexists(folder):
        _make_folder(os.path.dirname(folder), umask)
        os.mkdir(folder)
        apply_umask(folder, 0o777, umask)
