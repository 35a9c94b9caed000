"""Where worktreed keeps its own files, and small helpers for paths."""

import os
import stat
from collections.abc import Collection, Iterator

import platformdirs


def state_dir() -> str:
    return platformdirs.user_state_dir("worktreed")


def is_within(path: str, directory: str) -> bool:
    """By whole components, so /repo-2 is not within /repo. A directory is within itself."""
    return path == directory or path.startswith(directory.rstrip("/") + "/")


def is_real_folder(path: str) -> bool:
    """Not a link to one."""
    return os.path.isdir(path) and not os.path.islink(path)


def read_text(path: str) -> str | None:
    """A small file's content, decoded as file names are, or None if there is no such file."""
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None


def names_in(directory: str) -> list[str]:
    try:
        return sorted(os.listdir(directory))
    except (FileNotFoundError, NotADirectoryError):
        return []


def replace_file(path: str, content: bytes) -> None:
    """Write all of it or none. The caller holds a lock that keeps other writers out."""
    staged = path + ".new"
    try:
        with open(staged, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(staged, path)
    finally:
        if os.path.lexists(staged):
            os.unlink(staged)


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
