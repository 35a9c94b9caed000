"""Contents, as the loose blobs of a bare repository of our own. Blocks.

They are written here and not by git, which spares a process for each snapshot and passes the
bytes through no filter. `git cat-file` reads them.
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
from worktreed.base.file_age import is_settled
from worktreed.worktrees import settings

TOO_LARGE = f"over {settings.SNAPSHOT_FILE_SIZE.key}"
BLOCK_BYTES = 4096
_SHA256_DIGITS = 64


@dataclass(frozen=True, slots=True)
class Content:
    # For a link, its target.
    data: bytes
    mode: int
    blob: str
    # Empty if the file is too new for its timestamps to prove anything.
    stamp: str


class Unsavable(Exception):
    def __init__(self, reason: str, size: int | None = None) -> None:
        self.reason, self.size = reason, size


def stamp_of(seen: os.stat_result) -> str:
    return f"{seen.st_size} {seen.st_mtime_ns} {seen.st_ctime_ns}"


def _header(data: bytes) -> bytes:
    return b"blob %d\0" % len(data)


def hash_like(like: str, start: bytes) -> "hashlib._Hash":
    """A hash of the kind that made the object id `like`, which has been fed `start`."""
    digest = hashlib.sha256 if len(like) == _SHA256_DIGITS else hashlib.sha1
    return digest(start, usedforsecurity=False)


def blob_id(data: bytes, like: str = "") -> str:
    """In our store, or in the repository that the id `like` is from."""
    return hash_like(like, _header(data) + data).hexdigest()


def read_content(path: str, most_bytes: int) -> Content | None:
    """None if no file or link is there."""
    try:
        now_ns, seen = time.time_ns(), os.lstat(path)
        if stat.S_ISLNK(seen.st_mode):
            data = os.fsencode(os.readlink(path))
        elif not stat.S_ISREG(seen.st_mode):
            return None
        elif seen.st_size > most_bytes:
            raise Unsavable(TOO_LARGE, seen.st_size)
        else:
            with open(path, "rb", opener=_as_it_was_seen) as file:
                data = file.read()
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None
    except OSError as error:
        raise Unsavable(f"cannot be read: {error.strerror}") from None
    stamp = stamp_of(seen) if is_settled(seen, now_ns) else ""
    return Content(data, seen.st_mode, blob_id(data), stamp)


def is_on_disk(path: str, blob: str, size: int) -> bool:
    """Whether the file has exactly this content now."""
    with contextlib.suppress(Unsavable):
        content = read_content(path, size)
        return content is not None and content.blob == blob
    return False


def _as_it_was_seen(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)


class Objects:
    def __init__(self, directory: str) -> None:
        self._directory = directory

    def initialise(self) -> None:
        for folder in ("objects", "refs"):
            os.makedirs(f"{self._directory}/{folder}", exist_ok=True)
        write_own_file(f"{self._directory}/HEAD", b"ref: refs/heads/none\n", durable=False)
        # No ref leads to the blobs, so git must never prune them.
        settings = b"[core]\nrepositoryformatversion = 1\nbare = true\n"
        settings += b"[extensions]\npreciousObjects\n"
        write_own_file(f"{self._directory}/config", settings, durable=False)

    def _path(self, blob: str) -> Path:
        return Path(self._directory, "objects", blob[:2], blob[2:])

    @staticmethod
    def packed(data: bytes) -> tuple[bytes, int]:
        """As it is stored, and the disk that it takes."""
        packed = zlib.compress(_header(data) + data, 1)
        return packed, -(-len(packed) // BLOCK_BYTES) * BLOCK_BYTES

    def is_present(self, blob: str) -> bool:
        """A power cut can leave a new file empty."""
        with contextlib.suppress(OSError):
            return self._path(blob).stat().st_size > 0
        return False

    def write(self, blob: str, packed: bytes) -> None:
        """The caller holds the store's lock."""
        path = self._path(blob)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_own_file(str(path), packed, durable=False)

    def flush(self, blob: str) -> None:
        """Have it survive a power cut, before the only other copy is overwritten."""
        path = self._path(blob)
        for each in (path, path.parent, path.parent.parent):
            fd = os.open(each, os.O_RDONLY)
            try:
                os.fsync(fd)
            finally:
                os.close(fd)

    def read(self, blob: str) -> bytes | None:
        """None if it is missing or damaged."""
        with contextlib.suppress(OSError, zlib.error):
            data = zlib.decompress(self._path(blob).read_bytes()).partition(b"\0")[2]
            return data if blob_id(data) == blob else None
        return None

    def id_like(self, blob: str, like: str) -> str:
        return blob if len(like) != _SHA256_DIGITS else blob_id(self.read(blob) or b"", like)

    def delete(self, blob: str) -> None:
        """The caller holds the store's lock, and has seen that no committed row lists it."""
        delete_own_file(str(self._path(blob)))

    def every(self) -> Iterator[str]:
        return (path.parent.name + path.name for path in Path(self._directory).glob("objects/??/*"))
