"""Where worktreed keeps its own files, and small helpers for paths."""

import errno
import os
import stat
from collections.abc import Collection, Iterator
from io import BufferedReader

import platformdirs

MAX_TEXT_BYTES = 32 << 20


class UnsuitableFile(OSError):
    """The file is a pipe, a device or a socket, or is larger than its reader allows."""


def state_dir() -> str:
    return platformdirs.user_state_dir("worktreed")


def is_within(path: str, directory: str) -> bool:
    """By whole components, so /repo-2 is not within /repo. A directory is within itself."""
    return path == directory or path.startswith(directory.rstrip("/") + "/")


def is_real_folder(path: str) -> bool:
    """Not a link to one."""
    return os.path.isdir(path) and not os.path.islink(path)


def open_regular(path: str | os.PathLike[str]) -> BufferedReader:
    """Open a file for reading, or raise UnsuitableFile for one whose reads might never end.

    Use this for every file that a user can replace: a plain `open` of a pipe waits for a writer.
    """
    # Checked before the open too, because merely opening a pipe or a device has effects.
    _require_regular(path, os.stat(path))
    file = open(path, "rb", opener=open_without_waiting)  # noqa: SIM115
    try:
        _require_regular(path, os.fstat(file.fileno()))
    except OSError:
        file.close()
        raise
    return file


def open_without_waiting(path: str, flags: int) -> int:
    """An `opener` for `open` that does not wait for the other end of a pipe."""
    return os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY, 0o666)


def _require_regular(path: str | os.PathLike[str], seen: os.stat_result) -> None:
    if stat.S_ISDIR(seen.st_mode):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    # A link to /dev/null is a common way to turn a settings file off. It reads as empty.
    if not stat.S_ISREG(seen.st_mode) and not os.path.samestat(seen, os.stat(os.devnull)):
        raise UnsuitableFile(errno.EINVAL, "it is not a regular file", path)


def read_bytes(path: str | os.PathLike[str], max_bytes: int = MAX_TEXT_BYTES) -> bytes:
    """A regular file's content. Raises UnsuitableFile for any other, or for a larger one."""
    with open_regular(path) as file:
        if (size := os.fstat(file.fileno()).st_size) <= max_bytes:
            content = file.read(size + 1)
            # A file can grow meanwhile, and one under /proc reports no size at all.
            if len(content) > size:
                content += file.read(max_bytes + 1 - len(content))
            if len(content) <= max_bytes:
                return content
    limit = f"{max_bytes >> 20} MiB" if max_bytes % (1 << 20) == 0 else f"{max_bytes:,} bytes"
    raise UnsuitableFile(errno.EFBIG, f"it is larger than the limit of {limit}", path)


def read_text(path: str, max_bytes: int = MAX_TEXT_BYTES) -> str | None:
    """As `read_bytes`, decoded as file names are, or None if there is no such file."""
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
    """Those that lie beneath no other. The empty path is above all."""

    def covered(path: str) -> bool:
        while path:
            path = path.rpartition("/")[0]
            if path in paths:
                return True
        return False

    return {path for path in paths if not covered(path)}


def upward(path: str) -> Iterator[str]:
    """A relative path, and each folder above it."""
    while path:
        yield path
        path = path.rpartition("/")[0]


def beneath(directory: str, name: str) -> str:
    """Join relative paths, either of which may be empty."""
    return f"{directory}/{name}" if directory and name else directory or name


def apply_umask(path: str, mode: int, umask: int) -> None:
    """The caller's, where we have it, since the daemon's own is not theirs."""
    if umask >= 0:
        os.chmod(path, mode & ~umask | os.stat(path).st_mode & stat.S_ISGID)
