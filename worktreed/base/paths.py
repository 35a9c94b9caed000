"""Says where worktreed keeps its own files, and has helpers to handle paths and read files."""

import errno
import functools
import os
import stat
from collections.abc import Collection, Iterator
from io import BufferedReader

from worktreed.system.folders import user_state_folder

MAX_TEXT_BYTES = 32 << 20


class UnsuitableFile(OSError):
    """Raised for a pipe, a device or a socket, or a file larger than its reader allows."""


def state_dir() -> str:
    return _state_dir_for(os.environ.get("XDG_STATE_HOME"), os.environ.get("HOME"))


@functools.lru_cache(1)
def _state_dir_for(_xdg_state_home: str | None, _home: str | None) -> str:
    """A warm verdict needs the folder several times, and it depends only on these variables."""
    return user_state_folder("worktreed")


def is_within(path: str, directory: str) -> bool:
    """Return whether `path` is `directory` itself or lies beneath it.

    Whole components are compared, so /repo-2 is not within /repo.
    """
    return path == directory or path.startswith(directory.rstrip("/") + "/")


def is_real_folder(path: str) -> bool:
    """Return whether the path is a folder, and not a symbolic link to a folder."""
    return os.path.isdir(path) and not os.path.islink(path)


def is_file_in(root: str, path: str) -> bool:
    """Return whether the path under `root` has anything but a folder, and is not behind a link."""
    folder = os.path.dirname(full := f"{root}/{path}")
    is_behind_link = os.path.realpath(folder) != folder
    return os.path.lexists(full) and not is_real_folder(full) and not is_behind_link


def open_regular(path: str | os.PathLike[str]) -> BufferedReader:
    """Open a regular file for reading. Raise UnsuitableFile if reading it might never end.

    Use this for every file that a user can replace, because a plain `open` of a pipe waits for a
    writer.
    """
    # The type is also checked before the open, because merely opening a pipe or a device has side
    # effects.
    _require_regular(path, os.stat(path))
    file = open(path, "rb", opener=open_without_waiting)  # noqa: SIM115
    try:
        _require_regular(path, os.fstat(file.fileno()))
    except OSError:
        file.close()
        raise
    return file


def open_without_waiting(path: str, flags: int) -> int:
    """Serve as an `opener` for `open` that does not wait for the other end of a pipe."""
    return os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY, 0o666)


def _require_regular(path: str | os.PathLike[str], info: os.stat_result) -> None:
    if stat.S_ISDIR(info.st_mode):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    # A link to /dev/null is a common way to turn a settings file off. It reads as empty.
    if not stat.S_ISREG(info.st_mode) and not os.path.samestat(info, os.stat(os.devnull)):
        raise UnsuitableFile(errno.EINVAL, "it is not a regular file", path)


def read_bytes(path: str | os.PathLike[str], max_bytes: int = MAX_TEXT_BYTES) -> bytes:
    """Return a file's content. Raise UnsuitableFile if the file is not regular or is too large."""
    with open_regular(path) as file:
        if (size := os.fstat(file.fileno()).st_size) <= max_bytes:
            content = file.read(size + 1)
            # The size may be too low: a file can grow meanwhile, and a file under /proc reports no
            # size at all.
            if len(content) > size:
                content += file.read(max_bytes + 1 - len(content))
            if len(content) <= max_bytes:
                return content
    limit = f"{max_bytes >> 20} MiB" if max_bytes % (1 << 20) == 0 else f"{max_bytes:,} bytes"
    raise UnsuitableFile(errno.EFBIG, f"it is larger than the limit of {limit}", path)


def read_text(path: str, max_bytes: int = MAX_TEXT_BYTES) -> str | None:
    """Read a file as `read_bytes` does, and decode it as file names are decoded.

    Return None if there is no such file.
    """
    try:
        return os.fsdecode(read_bytes(path, max_bytes))
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None


def names_in(directory: str) -> list[str]:
    try:
        return sorted(os.listdir(directory))
    except (FileNotFoundError, NotADirectoryError):
        return []


def outermost(paths: Collection[str]) -> set[str]:
    """Return the paths that lie beneath none of the others. The empty path contains all paths."""

    def has_listed_ancestor(path: str) -> bool:
        while path:
            path = path.rpartition("/")[0]
            if path in paths:
                return True
        return False

    return {path for path in paths if not has_listed_ancestor(path)}


def path_and_parents(path: str) -> Iterator[str]:
    """Yield a relative path, and then each folder above it."""
    while path:
        yield path
        path = path.rpartition("/")[0]


def is_selected(path: str, selected: Collection[str]) -> bool:
    """Return whether a relative path, or a folder above it, is among the selected paths.

    The empty path selects everything.
    """
    return "" in selected or any(each in selected for each in path_and_parents(path))


def join_relative(directory: str, name: str) -> str:
    """Join relative paths, either of which may be empty."""
    return f"{directory}/{name}" if directory and name else directory or name


def apply_umask(path: str, mode: int, umask: int) -> None:
    """Set a file's mode as the caller's umask would, since the daemon's umask may differ.

    A negative `umask` means that the caller's is unknown, and leaves the file as it is.
    """
    if umask >= 0:
        os.chmod(path, mode & ~umask | os.stat(path).st_mode & stat.S_ISGID)
