"""This module reads, writes and locks the indexes of a carry (see carry.py).

The source checkout's index is never edited in place. A copy is edited, and then renamed over the
index while we hold git's own lock on it, `index.lock`.
"""

import contextlib
import os
import shutil
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import anyio
import msgspec

from worktreed.base.atomic_write import content_of, create_file, sync_to_disk
from worktreed.base.errors import Code, Failure
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.git.location import Location
from worktreed.git.runner import ANY_STATUS, LONG_TIMEOUT_S, Git, split_nul

# An editor or a prompt holds the lock for a moment whenever it runs `git status`.
_LOCK_PAUSES_S = (0.02, 0.05, 0.1, 0.3, 0.5, 1, 0)
_INDEX_CONFIG = {"core.splitIndex": "false", "core.hooksPath": os.devnull}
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
        where, prefix = source, [f"--prefix={folder}/"]
        # git prefers the attributes on disk to those in the index. If those are being carried away,
        # git must not see the source's files.
        if any(os.path.basename(path) == ".gitattributes" for path in paths):
            where, prefix = msgspec.structs.replace(source, root=folder), []
        stdin = os.fsencode("".join(f"{path}\0" for path in paths if path in committed))
        await self._run(
            where, "checkout-index", *prefix, "-z", "--stdin", stdin=stdin, index=self._draft
        )
        return folder

    def install_draft(self, source: Location) -> None:
        """Replace the source's index with the draft. Call this only under `index_lock`."""
        sync_to_disk(self._draft)
        os.replace(self._draft, _index_of(source.git_dir))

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
            shutil.copy2(_index_of(source.git_dir), self._draft)

    async def _set_entries(
        self, checkout: Location, paths: Collection[str], entries: Entries, index: str | None = None
    ) -> None:
        """Give each path its entry, or take the path out of the index if it has none."""
        no_entry = IndexEntry("0", "0" * len(self.commit))
        # Removals come first, because a file and a folder of the same name cannot both be there.
        wanted = [(entries.get(p, no_entry), p) for p in sorted(paths, key=entries.__contains__)]
        stdin = os.fsencode("".join(f"{each.mode} {each.blob}\t{path}\0" for each, path in wanted))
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
            where, *args, stdin=stdin, config={**_INDEX_CONFIG, **config},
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


def _index_of(git_dir: str) -> str:
    """Like git, follow a link, so that the lock is the one that git would take."""
    return os.path.realpath(f"{git_dir}/index")


def _lock_text(token: str) -> bytes:
    return f"worktreed is carrying changes to a new worktree ({token})\n".encode()


async def wait_until_index_is_free(checkout: Location) -> None:
    await _retry_while_locked(checkout, lambda lock: not os.path.lexists(lock))


@contextlib.asynccontextmanager
async def index_lock(checkout: Location, token: str) -> AsyncIterator[None]:
    """Hold git's lock on the index, which keeps out every git that stages, commits or switches.

    The lock file holds the create's token, so that after a kill it can be told from another git's.
    """
    await _retry_while_locked(checkout, lambda lock: _try_to_lock(lock, token))
    try:
        yield
    finally:
        with anyio.CancelScope(shield=True):
            await finish_in_thread(unlock_index, checkout.git_dir, token)


async def _retry_while_locked(checkout: Location, attempt: Callable[[str], bool]) -> None:
    lock = await read_in_thread(_index_of, checkout.git_dir) + ".lock"
    for pause_s in _LOCK_PAUSES_S:
        if await finish_in_thread(attempt, lock):
            return
        await anyio.sleep(pause_s)
    raise Failure(
        Code.LOCKED,
        f"another git is at work in {checkout}: {lock} exists",
        "let that git finish; if none is running, delete that file",
    )


def _try_to_lock(lock: str, token: str) -> bool:
    try:
        fd = os.open(lock, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
    except FileExistsError:
        return False
    try:
        with open(fd, "wb") as file:
            file.write(_lock_text(token))
    except OSError:
        os.unlink(lock)
        raise
    return True


def unlock_index(git_dir: str, token: str) -> None:
    """Delete the lock on the index, but only if the create with this token took it."""
    lock, text = _index_of(git_dir) + ".lock", _lock_text(token)
    with contextlib.suppress(FileNotFoundError):
        if os.path.getsize(lock) == len(text) and content_of(lock) == text:
            os.unlink(lock)
