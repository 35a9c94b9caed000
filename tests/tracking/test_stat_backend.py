"""The check of git directories by `stat`, where timestamps alone would miss a change."""

import os
import time
from types import SimpleNamespace

import pytest

from tests.support.sandbox import write
from worktreed.git.runner import Git
from worktreed.tracking import cache_topics
from worktreed.tracking.memo import logical_now
from worktreed.tracking.repo_watch import RepoWatch
from worktreed.watch import stat_backend
from worktreed.watch.stat_backend import StatWatcher
from worktreed.watch.watcher import Watch

pytestmark = pytest.mark.anyio


@pytest.fixture
def one_tick(monkeypatch):
    """All that the test does falls within one tick of a coarse file system's clock."""
    now_ns, lstat = time.time_ns() // 10**9 * 10**9, os.lstat

    def coarse_lstat(path):
        info = lstat(path)
        kept = {name: getattr(info, name) for name in ("st_dev", "st_uid", "st_mode", "st_size")}
        return SimpleNamespace(**kept, st_ino=1, st_mtime_ns=now_ns, st_ctime_ns=now_ns)

    monkeypatch.setattr(stat_backend, "os", SimpleNamespace(**{**vars(os), "lstat": coarse_lstat}))
    monkeypatch.setattr(stat_backend, "time", SimpleNamespace(time_ns=lambda: now_ns))


@pytest.mark.usefixtures("one_tick")
async def test_changes_that_leave_every_stamp_as_it_was(box):
    folder, events = box.root / "git", []
    write(folder / "HEAD", "one\n")
    write(folder / "index", "entries" * 20_000 + "checksum 1")
    watcher = StatWatcher()
    watcher.watch(str(folder), Watch(lambda _label, name, _kind: events.append(name), ""))

    def changed():
        events.clear()
        watcher.drain()
        return events

    assert changed() == []
    for name, content in [
        ("HEAD", "two\n"),
        ("index", "entries" * 20_000 + "checksum 2"),
        ("MERGE_HEAD", "new\n"),
    ]:
        write(folder / name, content)
        assert changed() == [name]
        assert changed() == []
    (folder / "MERGE_HEAD").unlink()
    assert changed() == ["MERGE_HEAD"]
    write(folder / "index", "entries" * 20_000 + "\0" * 20)
    assert changed() == ["index"]
    assert changed() == ["index"], "an index without a checksum cannot be known to be the same"


@pytest.mark.parametrize(
    ("path", "topics"),
    [
        ("refs/heads/brief", cache_topics.REFS),
        ("refs/heads/brief", cache_topics.of_refs("refs/heads/brief")),
        ("MERGE_HEAD", cache_topics.WORKTREES),
    ],
)
async def test_a_file_that_comes_and_goes_during_a_read_outdates_it(box, repo, path, topics):
    os.utime((file := repo / ".git" / path).parent, (1, 1))
    git = await Git.checked(box.env)
    watch = RepoWatch(StatWatcher(), git, str(repo / ".git"), lambda: None)
    await watch.update()
    began = logical_now()
    with watch.reading(topics):
        pass
    assert watch.changed_at(topics) < began
    with watch.reading(topics):
        write(file).unlink()
    assert watch.changed_at(topics) > began
    assert watch.changed_at(cache_topics.of_refs("refs/heads/main")) < began
