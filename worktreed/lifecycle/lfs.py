"""This module keeps the git-lfs objects that a removed worktree needs, and restores them.

Once the worktree is gone, `git lfs prune` would delete those objects from the repository. So they
are linked or copied into the worktree's trash entry.
"""

import os
import re
import shutil
from collections.abc import Collection
from functools import partial

from worktreed.base.atomic_write import STAGING_PREFIX, replace_atomically
from worktreed.base.deleting import require_absent
from worktreed.base.paths import names_in
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.git.config import Config
from worktreed.git.location import Location
from worktreed.git.runner import Git, join_lines

# git-lfs commits a small pointer file in place of each large file, and sets this limit on its size.
_MAX_POINTER_BYTES = 1024
_POINTER_LINE = re.compile(rb"^oid sha256:([0-9a-f]{64})\r?$", re.MULTILINE)
_BLOBS_PER_READ = 20_000


async def keep_lfs_objects(
    git: Git, admin: Location, config: Config, objects: bytes, directory: str
) -> None:
    """Save in the trash entry `directory` each git-lfs object that one of `objects` points to.

    `objects` lists the ids of the git objects that are packed in that entry, one to a line.
    """
    if not await read_in_thread(os.path.isdir, storage := _storage_dir(admin, config)):
        return
    described = await git.read(admin, "cat-file", "--batch-check", "--buffer", stdin=objects)
    small_blobs = [
        fields[0]
        for fields in map(bytes.split, described.stdout.splitlines())
        if fields[1] == b"blob" and int(fields[2]) < _MAX_POINTER_BYTES
    ]
    for start in range(0, len(small_blobs), _BLOBS_PER_READ):
        batch = b"\n".join(small_blobs[start : start + _BLOBS_PER_READ]) + b"\n"
        blobs = await git.read(admin, "cat-file", "--batch", "--buffer", stdin=batch)
        ids = set(map(os.fsdecode, _POINTER_LINE.findall(blobs.stdout)))
        pairs = [(_object_path(storage, id), f"{directory}/lfs/{id}") for id in ids]
        await finish_in_thread(_link_missing, pairs)


async def keep_lfs_objects_of(
    git: Git, repo_location: Location, config: Config, revisions: Collection[str], directory: str
) -> None:
    """Save in `directory` the git-lfs objects of `revisions`, which `git rev-list` is given."""
    if os.path.isdir(_storage_dir(repo_location, config)):
        listed = await git.read(
            repo_location, "rev-list", "--objects", "--no-object-names", "--missing=allow-promisor",
            "--stdin", stdin=join_lines(revisions),
        )  # fmt: skip
        await keep_lfs_objects(git, repo_location, config, listed.stdout, directory)


async def return_lfs_objects(repo_location: Location, config: Config, directory: str) -> None:
    """Put the git-lfs objects of the trash entry `directory` back in the repository's storage."""
    storage, names = (
        _storage_dir(repo_location, config),
        await read_in_thread(names_in, f"{directory}/lfs"),
    )
    ids = [name for name in names if not name.startswith(STAGING_PREFIX)]
    await finish_in_thread(
        _link_missing, [(f"{directory}/lfs/{id}", _object_path(storage, id)) for id in ids]
    )


def _storage_dir(location: Location, config: Config) -> str:
    return os.path.join(location.common_dir, config.get("lfs.storage") or "lfs", "objects")


def _object_path(storage: str, id: str) -> str:
    return f"{storage}/{id[:2]}/{id[2:4]}/{id}"


def _link_missing(pairs: list[tuple[str, str]]) -> None:
    """Hard-link or copy each source to its destination, unless the destination exists.

    A hard link takes no space, and is safe because a git-lfs object never changes.
    """
    for source, destination in pairs:
        if os.path.isfile(source) and not os.path.lexists(destination):
            os.makedirs(os.path.dirname(destination), exist_ok=True)
            try:
                os.link(source, destination)
            except OSError:
                # The storage is on another file system, or on one without hard links.
                replace_atomically(
                    destination,
                    partial(shutil.copyfile, source),
                    partial(require_absent, destination),
                )
