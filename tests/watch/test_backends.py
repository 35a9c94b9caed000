"""The two backends behind their one interface, and the probe."""

import os

import anyio
import pytest

from tests.support.processes import DEADLINE_S
from tests.support.sandbox import write
from worktreed.watch.inotify import InotifyWatcher, WatchBudget
from worktreed.watch.stat_probe import Probe
from worktreed.watch.watcher import FileEventKind, OverBudget, Watch
from worktreed.watch.watchfiles_backend import PortableWatcher

BACKENDS = {
    "inotify": lambda: InotifyWatcher(WatchBudget(10)),
    "watchfiles": lambda: PortableWatcher(polling=False),
    "polling": lambda: PortableWatcher(polling=True),
}


@pytest.mark.anyio
@pytest.mark.parametrize("backend", BACKENDS)
async def test_new_files_and_folders_are_reported(box, backend):
    (folder := box.root / "watched").mkdir()
    watcher = BACKENDS[backend]()
    report, reports = anyio.create_memory_object_stream(100)

    async def heard(*expected):
        with anyio.fail_after(DEADLINE_S):
            while await reports.receive() != expected:
                pass

    with report, reports:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(watcher.run)
            watcher.watch(str(folder), Watch(lambda _, *event: report.send_nowait(event), ""))
            if not watcher.exact:
                # It asks for a rescan once it has caught up with a new watch.
                await heard("", FileEventKind.DIRECTORY)
            write(folder / "file")
            await heard("file", FileEventKind.FILE)
            (folder / "inner").mkdir()
            await heard("inner", FileEventKind.DIRECTORY)
            tasks.cancel_scope.cancel()


def test_a_drain_delivers_at_once_what_has_just_been_written(box):
    watcher, heard = InotifyWatcher(WatchBudget(10)), []
    watcher.watch(str(box.home), Watch(lambda _, name, _change: heard.append(name), ""))
    write(box.home / os.fsdecode(b"\xff.txt"))
    watcher.drain()
    assert set(heard) == {"\udcff.txt"}


def test_a_folder_watched_twice_costs_one_watch_and_outlasts_its_first_watcher(box):
    budget, heard = WatchBudget(2), []
    watcher = InotifyWatcher(budget)
    first, second = (Watch(lambda label, *_: heard.append(label), n) for n in ("first", "second"))
    watcher.watch(str(box.home), first)
    watcher.watch(str(box.home), second)
    assert budget.used == 1
    watcher.unwatch(first)
    (box.home / "new").mkdir()
    watcher.drain()
    assert heard == ["second"]
    watcher.watch(str(box.home / "new"), Watch(print, ""))
    with pytest.raises(OverBudget):
        watcher.watch(str(box.root), Watch(print, ""))


def test_a_probe_sees_every_rewrite_however_quick(box):
    file = box.root / "not/yet"
    probe = Probe(str(file))
    assert not probe.changed()
    for number in range(200):
        write(file, str(number % 10))
        assert probe.changed()
        assert not probe.changed()
    file.unlink()
    assert probe.changed()
