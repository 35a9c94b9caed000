"""Carries out the plan of a rewind on a checkout's files and index.

Each file is saved in the snapshot store just before it is replaced or deleted. A file that is as
the plan wants it is passed over, so the plan can be carried out again after a kill.
"""

import os
import shutil
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import anyio

from worktreed.base.deleting import delete_own_file, remove_empty_folders
from worktreed.base.errors import describe
from worktreed.base.paths import is_file_in, is_real_folder
from worktreed.base.tasks import finish_in_thread
from worktreed.git.index import redirect_checkout
from worktreed.git.location import Location
from worktreed.git.runner import LONG_TIMEOUT_S, Git, join_nul
from worktreed.git.scratch_objects import SCRATCH_INDEX_CONFIG, folders_above
from worktreed.rescue.database import (
    PAUSE_BETWEEN_ROUNDS_S,
    GitState,
    open_snapshot_store,
    snapshot_store_dir,
)
from worktreed.rescue.limits import SnapshotLimits
from worktreed.rescue.objects import Content, LooseObjects, Unsavable, read_content
from worktreed.rescue.overwrite import (
    create_with_content,
    identity_of,
    read_replaceable,
    replace_saved_file,
    staging_file_of,
)
from worktreed.rescue.recording import Recorder
from worktreed.rewind.differences import git_mode_of
from worktreed.rewind.plan import NOT_IN_STORE
from worktreed.store.journal import RewoundFile

SNAPSHOT_REASON = "before rewind"
# Other checkouts wait for the store while files are saved, so it is released this often.
_MAX_SAVING_S = 0.5


async def check_out_committed(
    git: Git, checkout: Location, commit: str | None, files: Sequence[RewoundFile], scratch: str
) -> str:
    """Write the files that come from the commit under `scratch`, and return their folder.

    git writes them, so they get the user's line endings, filters and umask.
    """
    folder = f"{scratch}/files"
    await finish_in_thread(os.makedirs, folder)
    if not (commit and (paths := [each.path for each in files if each.is_committed])):
        return folder
    where, prefix = redirect_checkout(checkout, folder, (each.path for each in files))
    run = partial(
        git.run, where, config=SCRATCH_INDEX_CONFIG, env={"GIT_INDEX_FILE": f"{scratch}/index"},
        timeout=LONG_TIMEOUT_S,
    )  # fmt: skip
    await run("read-tree", commit)
    stdin = join_nul(paths)
    await run("checkout-index", *prefix, "-z", "--stdin", stdin=stdin)
    return folder


@dataclass(slots=True)
class FileWriter:
    """Changes the files of one checkout. Hold the lock of its snapshots while you use this."""

    root: str
    # This is the result of `check_out_committed`.
    committed_folder: str
    # The store gets this state if it has none of the checkout.
    git_state: GitState
    limits: SnapshotLimits
    umask: int
    # These paths are as they were, although they should have changed. Each has the reason.
    failed: dict[str, str] = field(default_factory=dict)

    async def write(self, files: Sequence[RewoundFile]) -> None:
        """The deletions come first, because a file may be where a folder was, or the reverse."""
        await finish_in_thread(delete_staging_files, self.root, files)
        deletions = [each for each in files if each.after is None]
        await self._save_and_change(deletions)
        emptied = folders_above(each.path for each in deletions)
        await finish_in_thread(self._remove_empty_folders, emptied)
        await self._save_and_change([each for each in files if each.after])

    async def _save_and_change(self, files: list[RewoundFile]) -> None:
        remaining, reached = iter(files), 0
        while reached < len(files):
            await anyio.sleep(PAUSE_BETWEEN_ROUNDS_S if reached else 0)
            count, saved = await finish_in_thread(self._save_some, remaining)
            await finish_in_thread(self._change_all, saved)
            reached += count

    def _save_some(self, remaining: Iterator[RewoundFile]) -> tuple[int, list[RewoundFile]]:
        """Return how many files were looked at, and those of them that may now be changed."""
        count, saved, deadline = 0, [], time.monotonic() + _MAX_SAVING_S
        with open_snapshot_store(snapshot_store_dir(), write=True) as store:
            # The new time makes the daemon scan the checkout again, and so save any file that
            # stays after all.
            last = store.git_state(store.worktree_id(self.root)) or self.git_state
            recorder = Recorder(store, self.root, replace(last, time=time.time()), self.limits)
            for file in remaining:
                count += 1
                try:
                    if self._save(recorder, file):
                        saved.append(file)
                except Unsavable as unsavable:
                    self.failed[file.path] = unsavable.reason
                if time.monotonic() > deadline:
                    break
        # Waiting for the disk is most of the work, so it is done for many files at once, and after
        # the store has been released.
        store.objects.flush(*(file.before[0] for file in saved if file.before))
        return count, saved

    def _save(self, recorder: Recorder, file: RewoundFile) -> bool:
        """Save what is at the file's path, and return whether it still has to change."""
        # After a kill, the path of a deleted file may lead to a folder, or through a link.
        if file.after is None and not is_file_in(self.root, file.path):
            return False
        if file.after and is_real_folder(folder := f"{self.root}/{file.path}"):
            remove_empty_folders(each for each, _, _ in os.walk(folder, topdown=False))
        content = read_replaceable(self.root, file.path, self._max_bytes(file))
        if content and self._is_as_wanted(file, content):
            return False
        if identity_of(content) != file.before:
            raise Unsavable("someone has changed it meanwhile")
        if content:
            recorder.save_before_overwrite(file.path, content, SNAPSHOT_REASON, caller_flushes=True)
        return True

    def _max_bytes(self, file: RewoundFile) -> int:
        """A file that came from a commit can be larger than any that is saved."""
        size = os.lstat(self._committed_file(file)).st_size if file.is_committed else 0
        return max(self.limits.file_bytes, size)

    def _committed_file(self, file: RewoundFile) -> str:
        return f"{self.committed_folder}/{file.path}"

    def _is_as_wanted(self, file: RewoundFile, content: Content) -> bool:
        if not file.is_committed:
            return identity_of(content) == file.after
        source = self._committed_file(file)
        if os.lstat(source).st_size != len(content.data):
            return False
        wanted = read_content(source, len(content.data))
        return wanted is not None and (
            (wanted.blob, git_mode_of(wanted.mode)) == (content.blob, git_mode_of(content.mode))
        )

    def _change_all(self, files: list[RewoundFile]) -> None:
        objects = LooseObjects(snapshot_store_dir())
        for file in files:
            try:
                replace_saved_file(
                    objects, self.root, file.path, file.before,
                    file.after and partial(self._create, objects, file, file.after),
                    max_bytes=self.limits.file_bytes, umask=self.umask,
                )  # fmt: skip
            except OSError as error:
                self.failed[file.path] = describe(error)
            except Unsavable as unsavable:
                self.failed[file.path] = unsavable.reason

    def _create(
        self, objects: LooseObjects, file: RewoundFile, wanted: tuple[str, int], staged: str
    ) -> None:
        if file.is_committed:
            shutil.copy(self._committed_file(file), staged, follow_symlinks=False)
            # git records no permissions, so a file that only its owner can read stays that way.
            if file.before and not file.before[1] & 0o077 and not os.path.islink(staged):
                os.chmod(staged, os.stat(staged).st_mode & 0o700)
        elif (data := objects.read(wanted[0])) is None:
            raise Unsavable(NOT_IN_STORE)
        else:
            create_with_content(staged, data, wanted[1])

    def _remove_empty_folders(self, folders: set[str]) -> None:
        full = (f"{self.root}/{folder}" for folder in sorted(folders, reverse=True))
        remove_empty_folders(each for each in full if os.path.realpath(each) == each)


def delete_staging_files(root: str, files: Sequence[RewoundFile]) -> None:
    """Delete what a killed rewind left beside the files. This does blocking I/O."""
    for staged in filter(os.path.lexists, {staging_file_of(root, each.path) for each in files}):
        delete_own_file(staged)
