"""This module reads files, and stores their contents as loose git blobs.

The blobs live in the snapshot store, which is a bare repository that belongs to worktreed. They are
written by this code and not by git, which saves starting a process for each snapshot and keeps
git's filters from changing the bytes. `git cat-file` can read them. This code does blocking I/O.
"""

import contextlib
import hashlib
import os
import stat
import time
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from worktreed.base.atomic_write import write_own_file
from worktreed.base.deleting import delete_own_file
from worktreed.base.file_age import has_reliable_timestamps, size_and_times
from worktreed.tracking.dirty_files import stamp_text
from worktreed.worktrees import settings

TOO_LARGE = f"over {settings.SNAPSHOT_FILE_SIZE.key}"
BLOCK_BYTES = 4096
_SHA256_DIGITS = 64


@dataclass(frozen=True, slots=True)
class Content:
    """What was read from one file or symbolic link."""

    # For a symbolic link, the data is the link's target.
    data: bytes
    mode: int
    blob: str
    # The stamp holds the file's size and timestamps, so that a later scan can skip an unchanged
    # file. It is empty if the file is so new that another write might leave them the same.
    stamp: str


class Unsavable(Exception):
    """Raised when a file cannot be saved, or safely replaced. `reason` is shown to the user."""

    def __init__(self, reason: str, size: int | None = None) -> None:
        self.reason, self.size = reason, size


def stamp_of(file_stat: os.stat_result) -> str:
    return stamp_text(size_and_times(file_stat))


def _header(data: bytes) -> bytes:
    return b"blob %d\0" % len(data)


def start_hash(sample_id: str, start: bytes) -> "hashlib._Hash":
    """Start a hash of `start`, with the algorithm (SHA-1 or SHA-256) that made `sample_id`."""
    digest = hashlib.sha256 if len(sample_id) == _SHA256_DIGITS else hashlib.sha1
    return digest(start, usedforsecurity=False)


def blob_id(data: bytes, sample_id: str = "") -> str:
    """Return the blob id of `data` in our store, or in the repository that `sample_id` is from."""
    return start_hash(sample_id, _header(data) + data).hexdigest()


def read_content(path: str, max_bytes: int) -> Content | None:
    """Read a file or a symbolic link, or return None if neither is at `path`.

    Raise `Unsavable` if the file is unreadable or larger than `max_bytes`.
    """
    try:
        now_ns, file_stat = time.time_ns(), os.lstat(path)
        if stat.S_ISLNK(file_stat.st_mode):
            data = os.fsencode(os.readlink(path))
        elif not stat.S_ISREG(file_stat.st_mode):
            return None
        elif file_stat.st_size > max_bytes:
            raise Unsavable(TOO_LARGE, file_stat.st_size)
        else:
            with open(path, "rb", opener=_open_without_following) as file:
                data = file.read()
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None
    except OSError as error:
        raise Unsavable(f"cannot be read: {error.strerror}") from None
    stamp = stamp_of(file_stat) if has_reliable_timestamps(file_stat, now_ns) else ""
    return Content(data, file_stat.st_mode, blob_id(data), stamp)


def read_to_compare(path: str, saved_size: int) -> Content | None:
    """Read a file to compare it with a saved version. One that has grown a lot is Unsavable."""
    return read_content(path, 2 * saved_size + (1 << 20))


def is_on_disk(path: str, blob: str, size: int) -> bool:
    """Return whether the file has exactly this content now."""
    with contextlib.suppress(Unsavable):
        content = read_content(path, size)
        return content is not None and content.blob == blob
    return False


def _open_without_following(path: str, flags: int) -> int:
    """Open without following a link or waiting on a pipe, in case one has replaced the file."""
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)


class LooseObjects:
    """This class reads and writes the blobs in one snapshot store's `objects` folder."""

    def __init__(self, directory: str) -> None:
        self._directory = directory

    def initialise(self) -> None:
        """Create the files that make the directory a bare git repository."""
        for folder in ("objects", "refs"):
            os.makedirs(f"{self._directory}/{folder}", exist_ok=True)
        write_own_file(f"{self._directory}/HEAD", b"ref: refs/heads/none\n", durable=False)
        # No ref leads to the blobs, so git must never prune them.
        config = b"[core]\nrepositoryformatversion = 1\nbare = true\n"
        config += b"[extensions]\npreciousObjects\n"
        write_own_file(f"{self._directory}/config", config, durable=False)

    def _path(self, blob: str) -> Path:
        return Path(self._directory, "objects", blob[:2], blob[2:])

    @staticmethod
    def compress(data: bytes) -> tuple[bytes, int]:
        """Return the bytes to store for `data`, and their size rounded up to whole disk blocks."""
        compressed = zlib.compress(_header(data) + data, 1)
        return compressed, -(-len(compressed) // BLOCK_BYTES) * BLOCK_BYTES

    def is_present(self, blob: str) -> bool:
        """Return whether the blob's file exists and is not empty, as a power cut can leave it."""
        with contextlib.suppress(OSError):
            return self._path(blob).stat().st_size > 0
        return False

    def write(self, blob: str, compressed: bytes) -> None:
        """Store a blob. The caller must hold the store's write lock."""
        path = self._path(blob)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_own_file(str(path), compressed, durable=False)

    def flush(self, *blobs: str) -> None:
        """Make the blobs survive a power cut. Call this before overwriting the only other copy."""
        files = set(map(self._path, blobs))
        folders = {file.parent for file in files}
        for each in (*files, *folders, *{folder.parent for folder in folders}):
            fd = os.open(each, os.O_RDONLY)
            try:
                os.fsync(fd)
            finally:
                os.close(fd)

    def read(self, blob: str) -> bytes | None:
        """Return the blob's content, or None if the blob is missing or damaged."""
        with contextlib.suppress(OSError, zlib.error):
            data = zlib.decompress(self._path(blob).read_bytes()).partition(b"\0")[2]
            return data if blob_id(data) == blob else None
        return None

    def id_in_repository(self, blob: str, sample_id: str) -> str:
        """Return the id that a stored blob has in the repository that `sample_id` is from.

        A SHA-256 id needs the content. If the store lacks that, the result matches no such id.
        """
        if len(sample_id) != _SHA256_DIGITS or (data := self.read(blob)) is None:
            return blob
        return blob_id(data, sample_id)

    def delete(self, blob: str) -> None:
        """Delete a blob.

        The caller must hold the store's write lock, and have checked that no committed row refers
        to the blob.
        """
        delete_own_file(str(self._path(blob)))

    def all_ids(self) -> Iterator[str]:
        return (path.parent.name + path.name for path in Path(self._directory).glob("objects/??/*"))
