"""The refresh of the changed paths alone, compared with git on a disk that ignores spelling."""

import contextlib
import random
import shutil
from pathlib import Path

import anyio
import pytest

from tests.support.hunt import HUNT, longer
from tests.support.sandbox import write
from tests.support.spelled_files import commit_files_to_respell
from worktreed.base.supervisor import Supervisor
from worktreed.base.tuning import Tuning
from worktreed.git.runner import Git
from worktreed.git.status import read_status
from worktreed.tracking.tracker import Tracker
from worktreed.watch.inotify import InotifyWatcher
from worktreed.watch.mounts import Mounts

NAMES = ["a", "a", "A", "b", "B", "c", "\u00e9", "e\u0301"]
COMMANDS = ["add -A", "commit -qam all", "reset -q --hard", "clean -fdq"]


@pytest.fixture
def events_from_the_backing_disk(box, disk, monkeypatch):
    """FUSE raises events under the spelling that was used, but a Mac under the one it stores."""
    watch, backing = InotifyWatcher.watch, box.private / "backing"

    def watch_stored(watcher, directory, *rest):
        stored = backing
        for name in Path(directory).relative_to(disk).parts:
            inode = (disk / stored.relative_to(backing) / name).lstat().st_ino
            stored /= next(each.name for each in stored.iterdir() if each.lstat().st_ino == inode)
        watch(watcher, str(stored), *rest)

    monkeypatch.setattr(InotifyWatcher, "watch", watch_stored)
    monkeypatch.setattr(Mounts, "is_local", lambda _mounts, _path: True)


@pytest.mark.anyio
@pytest.mark.usefixtures("events_from_the_backing_disk")
async def test_every_entry_equals_gits(box):
    rng, repo = random.Random(f"spelling{HUNT}"), box.repo()
    assert box.git(repo, "config", "core.ignoreCase") == "true"
    commit_files_to_respell(box, repo)
    git = await Git.checked(box.env)

    def change():
        path = repo.joinpath(*rng.choices(NAMES, k=rng.randint(1, 3)))
        actions = [
            lambda: write(path, "changed\n" * rng.randint(1, 9)),
            lambda: write(path, "tracked\n"),
            lambda: path.unlink(),
            lambda: shutil.rmtree(path),
            lambda: path.rename(path.with_name(path.name.swapcase())),
        ]
        with contextlib.suppress(OSError):
            rng.choice(actions)()

    async with anyio.create_task_group() as tasks:
        tracker = Tracker(Supervisor(tasks), Tuning(watcher="inotify", partial_files=0))
        for step in range(longer(60)):
            if step % 6 == 5:
                box.git(repo, *rng.choice(COMMANDS).split(), check=False)
            for _ in range(2):
                change()
            opened = await tracker.open(git, str(repo))
            assert await opened.status(opened.here) == await read_status(git, opened.here), step
            await tracker.settle()
        (tree,) = tracker.report()[0].worktrees
        tasks.cancel_scope.cancel()
    assert tree.partial_refreshes > longer(5)


@pytest.mark.anyio
@pytest.mark.usefixtures("events_from_the_backing_disk")
async def test_a_tracked_file_in_an_ignored_folder_that_is_spelled_otherwise(box, repo):
    box.commit(repo, "vendor/deep/lib")
    (repo / "vendor").rename(repo / "away")
    (repo / "away").rename(repo / "Vendor")
    git = await Git.checked(box.env)
    async with anyio.create_task_group() as tasks:
        tracker = Tracker(Supervisor(tasks), Tuning(watcher="inotify"))
        for dirty_count in (0, 0, 1):
            if dirty_count:
                assert tracker.report()[0].worktrees[0].cached
                write(repo / "Vendor/deep/lib", "edited\n")
            opened = await tracker.open(git, str(repo))
            assert (await opened.status(opened.here)).dirty_count == dirty_count
            await tracker.settle()
        tasks.cancel_scope.cancel()
