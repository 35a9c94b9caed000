"""This module finds edits that `git status` does not show.

git does not check a file that is marked assume-unchanged or skip-worktree in the index, but a
command can still destroy the edits in that file. Snapshots therefore compare such files themselves.
"""

import contextlib
import hashlib
import os
import re
import stat
import time
from dataclasses import dataclass

from worktreed.base.caches import cached_while_busy
from worktreed.base.file_age import has_reliable_timestamps, size_and_times
from worktreed.base.tasks import read_in_thread
from worktreed.git.index import gitlinks_in
from worktreed.git.location import Location
from worktreed.git.runner import Git
from worktreed.rescue.objects import blob_id, start_hash
from worktreed.tracking import cache_topics
from worktreed.tracking.dirty_files import Stamp
from worktreed.tracking.repo import Repo

# This matches entries of `git ls-files -v --stage`: NUL, tag, mode, object id, stage, tab, path.
_MARKED_FILE = re.compile(rb"\0([a-zS]) 1[02]0... (\w+) 0\t([^\0]*)")


@dataclass(frozen=True, slots=True)
class IndexMarks:
    """The entries of the index whose contents `git status` may not check.

    Each dictionary maps a path to its blob id in the index.
    """

    assume_unchanged: dict[str, str]
    skip_worktree: dict[str, str]
    submodules: list[str]


async def index_marks(repo: Repo, location: Location) -> IndexMarks:
    return await repo.cached_by_topics(
        cache_topics.of_admin(location, "index"), _read_marks, location
    )


async def _read_marks(git: Git, location: Location) -> IndexMarks:
    listed = await git.read(location, "ls-files", "-z", "-v", "--stage", "--sparse")
    return await read_in_thread(_parse_marks, b"\0" + listed.stdout)


def _parse_marks(listing: bytes) -> IndexMarks:
    marks = IndexMarks({}, {}, gitlinks_in(listing))
    for tag, blob, path in _MARKED_FILE.findall(listing):
        marked = marks.skip_worktree if tag in b"Ss" else marks.assume_unchanged
        marked[os.fsdecode(path)] = blob.decode()
    return marks


async def unchecked_files(repo: Repo, location: Location) -> dict[str, str]:
    """Return the blob id of each file that belongs on disk, but that git does not check."""
    marks = await index_marks(repo, location)
    # In a sparse checkout, git itself disregards the mark of any file that is present.
    is_sparse = (await repo.config()).is_true("core.sparseCheckout")
    return marks.assume_unchanged | ({} if is_sparse else marks.skip_worktree)


async def hidden_edits(repo: Repo, location: Location) -> dict[str, Stamp]:
    """Return the size and timestamps of each marked file whose bytes differ from the index.

    The comparison runs none of git's filters.
    """
    blobs = await unchecked_files(repo, location)
    return await read_in_thread(_edited_files, location.require_root(), blobs) if blobs else {}


def _edited_files(root: str, blobs: dict[str, str]) -> dict[str, Stamp]:
    edited = {}
    for path, blob in blobs.items():
        with contextlib.suppress(OSError):
            now_ns, file_stat = time.time_ns(), os.lstat(file := f"{root}/{path}")
            stamp = size_and_times(file_stat)
            if stat.S_ISLNK(file_stat.st_mode):
                differs = blob_id(os.fsencode(os.readlink(file)), blob) != blob
            else:
                compare = (
                    _settled_file_differs
                    if has_reliable_timestamps(file_stat, now_ns)
                    else _file_differs
                )
                differs = stat.S_ISREG(file_stat.st_mode) and compare(file, stamp, blob)
            if differs:
                edited[path] = stamp
    return edited


def _file_differs(path: str, stamp: Stamp, blob: str) -> bool:
    """Return whether the file differs from the blob. It is read in pieces, since it may be huge."""
    digest = start_hash(blob, b"blob %d\0" % stamp[0])
    with contextlib.suppress(PermissionError), open(path, "rb") as file:
        hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest() != blob


_settled_file_differs = cached_while_busy(_file_differs)
