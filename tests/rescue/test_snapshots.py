"""What is saved, when, and within which bounds."""

import contextlib
import os
import random
import select
import shutil
import sqlite3

import inotify_simple
import pytest

from tests.support import oracle
from tests.support.hunt import HUNT, longer
from tests.support.processes import DEADLINE_S
from tests.support.sandbox import write
from tests.support.users import without_privileges


def history(client, tree):
    return client.call("rescue.list", path=tree)


def stored(box):
    """Every content in the store, as git reads it."""
    store = box.state / "snapshots"
    listed = box.git(store, "cat-file", "--batch-all-objects", "--batch-check=%(objectname)")
    return sorted(box.run("git", "cat-file", "blob", id, cwd=store).stdout for id in listed.split())


def test_changed_and_untracked_files_are_saved_and_ignored_ones_never(box, repo, client, settle):
    box.commit(repo, "forced.db", "tracked\n")
    settle()
    for name in ("f", "forced.db", "new/file", ".env", "data/big", ".f.swp"):
        write(repo / name, name)
        settle()
    assert stored(box) == ["f", "forced.db", "new/file"]
    assert (box.state / "snapshots").stat().st_mode & 0o777 == 0o700
    assert not (box.state / "snapshots/objects/info/alternates").exists()


def test_the_repository_is_untouched(box, repo, settle):
    def files():
        return oracle.contents(repo / ".git", times=True)

    before = files()
    write(repo / "f", "edited")
    settle()
    assert (stored(box), files()) == (["edited"], before)


@pytest.mark.parametrize("watcher", ["inotify", "watchfiles"])
@pytest.mark.parametrize("who", ["agent", "claim"])
def test_they_are_taken_with_nobody_asking(box, repo, watcher, who):
    client = box.serve(watcher=watcher)
    client.precheck(repo)
    if who == "agent":
        box.stand_in(repo)
    else:
        box.ctl(repo, "claim", "--no-daemon", "--pid", str(os.getpid()))
    (store := box.state / "snapshots").mkdir(exist_ok=True)
    with inotify_simple.INotify() as events:
        events.add_watch(store, inotify_simple.flags.DELETE)
        for count, content in enumerate(("first", "second"), 1):
            write(box.root / "staged", content).rename(repo / "new")
            # Each transaction ends by deleting its journal.
            while count > snapshots_in(store):
                assert select.select([events], [], [], DEADLINE_S)[0]
                events.read()
    assert stored(box) == ["first", "second"]


def snapshots_in(store):
    with contextlib.suppress(sqlite3.OperationalError):
        uri = f"file:{store}/index.db?mode=ro"
        with contextlib.closing(sqlite3.connect(uri, uri=True)) as index:
            return index.execute("SELECT COUNT(*) FROM snapshots").fetchone()[0]
    return 0


def test_none_is_taken_with_nobody_there_or_when_turned_off(box, repo, client):
    empty, off = box.worktree(repo, "empty"), box.repo("off")
    box.git(off, "config", "worktreed.snapshots", "false")
    box.stand_in(off).ctl("claim")
    for tree in (empty, off):
        write(tree / "new")
        client.call("verdict", path=tree)
        client.call("daemon.settle")
        assert history(client, tree)["snapshots"] == []
    assert not (box.state / "snapshots").exists()


def test_unchanged_content_costs_nothing(box, repo, client, settle):
    write(repo / "a", "same")
    settle()
    before = history(client, repo)
    write(repo / "a", "same")
    box.git(repo, "add", "a")
    settle()
    assert history(client, repo) == before
    write(repo / "b", "same")
    settle()
    after = history(client, repo)
    assert (after["snapshots"][0]["changed"], after["bytes"]) == (["b"], before["bytes"])


def test_what_is_skipped_is_named(box, repo, client, settle):
    (repo / "huge").write_bytes(bytes((10 << 20) + 1))
    box.repo("repo/nested")
    box.worktree(repo, "repo/worktree")
    settle()
    assert [each["path"] for each in history(client, repo)["skipped"]] == ["huge", "nested/"]
    assert (
        "huge: over worktreed.snapshotFileSize (10.5 MB)" in box.ctl(repo, "rescue", "list").stdout
    )
    box.git(repo, "config", "worktreed.snapshotFileSize", "11 MB")
    settle()
    assert [each["path"] for each in history(client, repo)["skipped"]] == ["nested/"]


@pytest.mark.needs_posix_disk
def test_an_unreadable_file_is_skipped_and_the_rest_saved(box, repo):
    box.stand_in(repo).ctl("claim", "--no-daemon")
    write(repo / "private").chmod(0)
    write(repo / "plain", "plain")
    said = box.run(*without_privileges("worktreectl", "rescue", "list", "--no-daemon"), cwd=repo)
    assert "private: cannot be read" in said.stdout
    assert stored(box) == ["plain"]


def test_a_bad_setting_is_named_and_stops_no_snapshot(box, repo, settle):
    box.git(repo, "config", "worktreed.snapshotDays", "a week")
    write(repo / "new", "saved")
    settle()
    assert stored(box) == ["saved"]
    assert "worktreed.snapshotDays" in box.ctl(repo, "rescue", "list").stderr


@pytest.mark.parametrize("scope", ["--global", "--local"])
def test_a_full_store_drops_old_versions_and_never_lost_work(box, repo, client, settle, scope):
    box.git(repo, "config", scope, "worktreed.snapshotTotalSize", "12k")
    write(repo / "wiped", "lost")
    settle()
    (repo / "wiped").unlink()
    for number in range(5):
        write(repo / "busy", f"edit {number}")
        settle()
    assert stored(box) == ["edit 3", "edit 4", "lost"]
    write(repo / "a", "a")
    write(repo / "b", "bb")
    settle()
    assert stored(box) == ["a", "edit 4", "lost"]
    assert "snapshotTotalSize" in history(client, repo)["skipped"][0]["reason"]


def test_one_repositorys_limit_evicts_nothing_of_anothers(box, repo, client, settle):
    for content in ("old", "new"):
        write(repo / "f", content)
        settle()
    other = box.repo("other")
    box.git(other, "config", "worktreed.snapshotTotalSize", "4k")
    write(other / "f", "other")
    box.stand_in(other).ctl("rescue", "list")
    assert stored(box) == ["new", "old", "other"]


def test_versions_expire_by_when_they_were_last_seen(box, repo, client, settle):
    for content in ("eight days", "six days", "current"):
        write(repo / "f", content)
        settle()
    with contextlib.closing(sqlite3.connect(box.state / "snapshots/index.db")) as index, index:
        index.execute("UPDATE versions SET ended = ended - 86400 * (10 - 2 * id)")
    assert len(history(client, repo)["snapshots"]) == 2
    assert stored(box) == ["current", "six days"]
    box.git(repo, "config", "worktreed.snapshotDays", "5")
    assert len(history(client, repo)["snapshots"]) == 1


def test_a_store_from_a_newer_release_is_left_alone(box, repo, settle):
    with contextlib.closing(sqlite3.connect(box.state / "snapshots/index.db")) as index:
        index.execute("PRAGMA user_version = 99")
    write(repo / "new")
    settle()
    assert "newer worktreed" in box.ctl(repo, "rescue", "list").stderr
    assert stored(box) == []


@pytest.mark.parametrize("partial_files", [0, 2000])
def test_the_latest_snapshot_always_has_what_git_calls_uncommitted(box, repo, partial_files):
    rng, client = random.Random(HUNT), box.serve(partial_files=partial_files)
    box.stand_in(repo)
    names = ["f", "g", "d/a", "d/b", "d/e/c", "x.db", "data/x", "d"]

    def edit():
        write(repo / rng.choice(names), rng.choice(["one\n", "two\n", str(rng.random())]))

    def git(command):
        return lambda: box.git(repo, *command.split(), check=False)

    steps = [edit] * 8 + [
        lambda: (repo / rng.choice(names)).unlink(),
        lambda: (repo / rng.choice(names)).rename(repo / rng.choice(names)),
        lambda: (repo / rng.choice(names[:-1])).chmod(rng.choice([0o644, 0o755])),
        lambda: shutil.rmtree(repo / "d"),
        lambda: write(repo / ".gitignore", rng.choice(["*.db\n", "data/\ng\n"])),
        *map(git, ["add -A", "add -f x.db", "commit -qm c", "stash -u", "reset --soft HEAD~"]),
    ]
    for step in range(longer(70)):
        for _ in range(rng.randint(1, 2)):
            with contextlib.suppress(OSError):
                rng.choice(steps)()
        history(client, repo)
        status = box.git(repo, "--no-optional-locks", "status", "-z", "-uall", "--no-renames")
        dirty = {entry[3:] for entry in status.split("\0") if (repo / entry[3:]).is_file()}
        with contextlib.closing(sqlite3.connect(box.state / "snapshots/index.db")) as index:
            saved = index.execute(
                "SELECT path, blob FROM versions WHERE fate = 'current'"
            ).fetchall()
        expected = [
            (name.encode(), box.git(box.root, "hash-object", repo / name)) for name in dirty
        ]
        assert sorted(saved) == sorted(expected), step
