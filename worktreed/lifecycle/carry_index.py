"""This module reads and writes the indexes of a carry (see carry.py).

The source checkout's index is never edited in place. A copy is edited, and then renamed over the
index while we hold git's own lock on it, `index.lock`.
"""

import contextlib
import os
import shutil
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from worktreed.base.atomic_write import create_file, sync_to_disk
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.git.index import index_of, redirect_checkout
from worktreed.git.location import Location
from worktreed.git.runner import ANY_STATUS, LONG_TIMEOUT_S, Git, join_nul, split_nul
from worktreed.lifecycle.index_lock import DRAFT_CONFIG

_LINK_MODE, _EXECUTABLE_MODE = "120000", "100755"
# These are the starts of the empty blob's ids in SHA-1 and in SHA-256.
_EMPTY_BLOBS = ("e69de29bb2d1d6434b8b", "473a0f4c3be8a93681a2")


class IndexEntry(NamedTuple):
    """What an index or a commit holds for one path."""

    mode: str
    blob: str
    # This is true if the entry is assume-unchanged, skip-worktree or in conflict.
    is_marked: bool = False
    is_intent_to_add: bool = False


Entries = Mapping[str, IndexEntry]


async def read_entries(git: Git, checkout: Location) -> dict[str, IndexEntry]:
    """Return the checkout's whole index, by path."""
    listed = await git.read(checkout, "ls-files", "-z", "-v", "--stage")
    entries = await read_in_thread(_parse_entries, listed.stdout)
    if any(entry.blob.startswith(_EMPTY_BLOBS) for entry in entries.values()):
        # `ls-files` shows an intent to add as an empty file. A diff can tell the two apart.
        empty_tree = (await git.read(checkout, "hash-object", "-t", "tree", "--stdin")).text
        real = await git.read(
            checkout, "diff-index", "--cached", "-z", "--name-only", "--ita-invisible-in-index",
            "--ignore-submodules=none", empty_tree, "--",
        )  # fmt: skip
        for path in entries.keys() - split_nul(real.stdout):
            entries[path] = entries[path]._replace(is_intent_to_add=True)
    return entries


def _parse_entries(listing: bytes) -> dict[str, IndexEntry]:
    entries = {}
    for record in split_nul(listing):
        tag, mode, blob, rest = record.split(" ", 3)
        entries[rest[2:]] = IndexEntry(mode, blob, is_marked=tag != "H")
    return entries


async def read_committed(git: Git, checkout: Location, commit: str) -> dict[str, IndexEntry]:
    """Return the index entries that a clean checkout of the commit has."""
    listed = await git.read(checkout, "ls-tree", "-r", "-z", "--full-tree", commit)

    def parse() -> dict[str, IndexEntry]:
        records = (record.split("\t", 1) for record in split_nul(listed.stdout))
        return {path: IndexEntry(fields[:6], fields.split()[2]) for fields, path in records}

    return await read_in_thread(parse)


@dataclass(frozen=True, slots=True)
class IndexWriter:
    """This class runs the git commands with which one carry writes."""

    git: Git
    # This folder is the carry's own, and is on the file system of the git directory.
    scratch: str
    # git inherits the create's lock, so that crash recovery waits for as long as git runs.
    lock_fd: int
    # This is the commit that the carry starts from.
    commit: str

    async def copy_entries(
        self, worktree: Location, paths: Collection[str], entries: Entries
    ) -> None:
        """Give these paths in a new worktree's index their `entries`, and put the index on disk."""
        intents = {p: entries[p] for p in paths if p in entries and entries[p].is_intent_to_add}
        await self._set_entries(worktree, paths, {p: entries[p] for p in entries.keys() - intents})
        if intents:
            # Only `git add` can record an intent to add, and it needs a file, which may have been
            # deleted since. So git is shown a folder of empty files with the right modes.
            folder = f"{self.scratch}/intents"
            await finish_in_thread(_make_empty_files, folder, intents)
            await self._run(
                msgspec.structs.replace(worktree, root=folder),
                *("add", "--intent-to-add", "--force", "--sparse", "--ignore-removal", "."),
                config={"core.fileMode": "true", "core.symlinks": "true"},
            )
        await self.refresh(worktree)
        await finish_in_thread(sync_to_disk, f"{worktree.git_dir}/index")

    async def draft(self, source: Location, paths: Collection[str], committed: Entries) -> None:
        """Make the draft: a copy of the source's index, with these paths as they are committed."""
        await finish_in_thread(self._copy_index, source)
        await self._set_entries(source, paths, committed, self._draft)

    async def check_out_draft(
        self, source: Location, paths: Collection[str], committed: Entries
    ) -> str:
        """Write the committed ones of these files as git would in the source. Return the folder."""
        folder = f"{self.scratch}/committed"
        await finish_in_thread(os.mkdir, folder)
        where, prefix = redirect_checkout(source, folder, paths)
        stdin = join_nul(path for path in paths if path in committed)
        await self._run(
            where, "checkout-index", *prefix, "-z", "--stdin", stdin=stdin, index=self._draft
        )
        return folder

    def install_draft(self, source: Location) -> None:
        """Replace the source's index with the draft. Call this only under `index_lock`."""
        sync_to_disk(self._draft)
        os.replace(self._draft, index_of(source.git_dir))

    async def refresh(self, checkout: Location) -> None:
        """Record the files' sizes and times in the index. This only spares later gits that work."""
        await self.git.run(
            checkout, "update-index", "-q", "--refresh",
            ok=ANY_STATUS, timeout=LONG_TIMEOUT_S, pass_fds=[self.lock_fd],
        )  # fmt: skip

    @property
    def _draft(self) -> str:
        return f"{self.scratch}/index"

    def _copy_index(self, source: Location) -> None:
        # The copy keeps the index's time, by which git knows which entries it cannot yet trust.
        with contextlib.suppress(FileNotFoundError):
            shutil.copy2(index_of(source.git_dir), self._draft)

    async def _set_entries(
        self, checkout: Location, paths: Collection[str], entries: Entries, index: str | None = None
    ) -> None:
        """Give each path its entry, or take the path out of the index if it has none."""
        no_entry = IndexEntry("0", "0" * len(self.commit))
        # Removals come first, because a file and a folder of the same name cannot both be there.
        wanted = [(entries.get(p, no_entry), p) for p in sorted(paths, key=entries.__contains__)]
        stdin = join_nul(f"{each.mode} {each.blob}\t{path}" for each, path in wanted)
        await self._run(checkout, "update-index", "-z", "--index-info", stdin=stdin, index=index)

    async def _run(
        self,
        where: Location,
        *args: str,
        stdin: bytes = b"",
        index: str | None = None,
        config: Mapping[str, str] = {},
    ) -> None:
        await self.git.run(
            where, *args, stdin=stdin, config={**DRAFT_CONFIG, **config},
            env={"GIT_INDEX_FILE": index} if index else {},
            timeout=LONG_TIMEOUT_S, pass_fds=[self.lock_fd],
        )  # fmt: skip


def _make_empty_files(root: str, entries: Entries) -> None:
    for path, entry in entries.items():
        os.makedirs(os.path.dirname(file := f"{root}/{path}"), exist_ok=True)
        if entry.mode == _LINK_MODE:
            os.symlink("nowhere", file)
        else:
            mode = 0o700 if entry.mode == _EXECUTABLE_MODE else 0o600
            create_file(file, b"", mode=mode, durable=False)


def lock_text(token: str) -> bytes:
    """Return the content of `index.lock` while the create with this token holds it."""
    return f"worktreed is carrying changes to a new worktree ({token})\n".encode()
