"""A snapshot that is partial, full, damaged or stopped says so, and saving goes on."""

import fcntl
import json
import os
import random
import resource
import shutil

import pytest

from tests.support.hooks import ask, shell_event
from tests.support.sandbox import damage_database, write
from tests.support.snapshots import doctor_findings, saved, verdict_warnings
from tests.support.users import needs_root

FULL = "the store is at worktreed.snapshotTotalSize"


def hook(client, command, tree):
    """Each checkout has a session of its own, which may therefore discard the work there."""
    return client.call("hook", agent="claude", event=shell_event(command, tree, session=tree.name))


@pytest.mark.needs_posix_disk
def test_an_edit_is_saved_ahead_of_thirty_thousand_new_files(box, repo):
    box.env["WORKTREED_NO_DAEMON"] = "1"
    agent = box.stand_in(repo)
    agent.ctl("claim")
    for number in range(30_000):
        write(repo / f"a{number:05}", str(number))
    write(repo / "f", "work\n" * 100)
    _, said = ask(box, agent, "git reset --hard", repo)
    box.git(repo, "reset", "--hard")
    # A machine that is quick enough to save them all has nothing to warn of.
    objects = len(list((box.state / "snapshots").glob("objects/??/*")))
    assert ("is not whole" in said) == (objects < 30_001), said
    verdict = agent.ctl("verdict")
    assert verdict.values("LOST_FILE") == ["f"]
    assert verdict.values("OMITTED") == ["NEW_STATUS_LINES:29900"]
    assert len(verdict.stdout) < 5000
    box.git(repo, "clean", "-fdq")
    assert len(agent.ctl("verdict").stdout) < 5000
    assert saved(box, repo / "f") == "work\n" * 100


def test_a_snapshot_that_runs_out_of_time_is_told(box, repo):
    client = box.serve(hook_timeout=4)
    box.stand_in(repo).ctl("claim", "--no-daemon")
    hook(client, "rm f", repo)
    write(repo / "f", "work\n")
    # Another process is in the middle of a snapshot of this checkout.
    (lock,) = (box.state / "snapshots/locks").iterdir()
    held = os.open(lock, os.O_RDONLY)
    fcntl.flock(held, fcntl.LOCK_EX)
    write(repo / "f", "more work\n")
    assert "is not whole: time ran out" in hook(client, "rm f", repo)["message"]
    assert "is not whole: time ran out" in verdict_warnings(box, repo)
    os.close(held)
    assert verdict_warnings(box, repo) == ""
    assert saved(box, repo / "f") == "more work\n"


def test_a_threatened_file_that_is_too_large_is_told(box, repo, client):
    box.git(repo, "config", "worktreed.snapshotFileSize", "1k")
    write(repo / "f", "x" * 2000)
    told = "f not saved (over worktreed.snapshotFileSize)"
    assert hook(client, "rm other", repo)["action"] == "none"
    assert told in hook(client, "git reset --hard", repo)["message"]
    assert told in verdict_warnings(box, repo)
    assert told in doctor_findings(box, repo)


def test_a_file_that_could_not_be_written_is_tried_again(box, repo):
    daemon, agent = box.start_daemon(), box.stand_in(repo)
    client = box.connect()
    agent.ctl("claim")
    usual = resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, (200_000, usual[1]))
    (repo / "f").write_bytes(work := random.Random(0).randbytes(800_000))
    client.call("daemon.settle")
    assert "f not saved (cannot be stored" in ask(box, agent, "git reset --hard", repo)[1]
    assert "f not saved (cannot be stored" in verdict_warnings(box, repo)
    assert "f not saved (cannot be stored" in doctor_findings(box, repo)
    resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, usual)
    assert ask(box, agent, "git reset --hard", repo) == ("none", "")
    box.git(repo, "reset", "--hard")
    assert os.fsencode(saved(box, repo / "f")) == work
    assert verdict_warnings(box, repo) == ""


@needs_root
def test_a_file_that_a_full_disk_refused_is_saved_once_there_is_room(box, repo):
    if box.run("unshare", "-m", "true", check=False).status:
        pytest.skip("this machine allows no private mounts")
    box.state.mkdir(parents=True)
    write(box.root / "event", json.dumps(shell_event("git reset --hard", repo)))
    steps = f"""
        set -e
        mount -t tmpfs -o size=2m none {box.state}
        trap 'worktreectl daemon stop > /dev/null' EXIT
        cd repo; worktreectl claim --pid $$ > /dev/null
        echo first > f; worktreectl rescue list > /dev/null
        free_kb=$(df -k --output=avail {box.state} | tail -1)
        head -c $((free_kb - 200))k /dev/zero > {box.state}/filler
        head -c 800k /dev/urandom >> f; cp f ../work
        worktreectl rescue list
        rm {box.state}/filler
        worktreectl hook claude < ../event > ../answer
        git reset -q --hard
        worktreectl rescue restore f
    """
    ran = box.run("unshare", "-m", "sh", "-c", steps)
    assert "f: cannot be stored: No space left on device" in ran.stdout
    assert (box.root / "answer").read_text() == ""
    assert (repo / "f").read_bytes() == (box.root / "work").read_bytes()


def test_a_build_folder_blocks_no_other_work(box, repo, client, settle):
    box.git(repo, "config", "--global", "worktreed.snapshotTotalSize", "2m")
    other, rng = box.repo("other"), random.Random(0)
    (repo / "build").mkdir()
    for number in range(1000):
        (repo / f"build/{number}.o").write_bytes(rng.randbytes(4000))
    settle()
    work = {tree / name: rng.randbytes(20_000) for tree in (other, repo) for name in ("f", "d/new")}
    for path, content in work.items():
        write(path).write_bytes(content)
    wipe = "git reset --hard; rm -r d"
    assert hook(client, wipe, other)["action"] == "none"
    assert FULL in hook(client, wipe, repo)["message"]
    for tree in (other, repo):
        box.run("sh", "-c", wipe, cwd=tree)
    settle()
    assert {path: os.fsencode(saved(box, path)) for path in work} == work
    assert client.call("rescue.list", path=repo)["bytes"] <= 2 << 20
    assert FULL in verdict_warnings(box, repo)
    assert FULL in doctor_findings(box, repo)
    assert verdict_warnings(box, other) == ""


def test_a_growing_log_evicts_only_its_own_history(box, repo, client):
    box.git(repo, "config", "--global", "worktreed.snapshotTotalSize", "20m")
    other, rng = box.repo("other"), random.Random(0)
    for content in ("old", "newer", "newest"):
        for tree in (other, repo):
            write(tree / "f", f"{content} in {tree.name}")
            hook(client, "rm f", tree)
    log = rng.randbytes(8_000_000)
    for _ in range(6):
        (repo / "log").write_bytes(log := log + rng.randbytes(1000))
        assert hook(client, "git clean -f", repo)["action"] == "none"
    for tree in (other, repo):
        history = client.call("rescue.list", path=tree, files=["f"])
        oldest = history["snapshots"][-1]["id"]
        shown = client.call("rescue.show", path=tree, files=["f"], at=oldest)
        assert (len(history["snapshots"]), shown["content"]) == (3, f"old in {tree.name}")
        assert history["bytes"] <= 20 << 20
    (repo / "log").unlink()
    client.call("rescue.restore", path=repo, files=["log"])
    assert (repo / "log").read_bytes() == log


def overwrite_middle(index):
    with index.open("r+b") as file:
        file.seek(4096)
        file.write(b"\xff" * (index.stat().st_size - 4096))


def overwrite_objects(store):
    for path in store.glob("objects/??/*"):
        path.write_text("rubbish")


DAMAGE = {
    "index is rubbish": lambda store: damage_database(store / "index.db"),
    "index has bad pages": lambda store: overwrite_middle(store / "index.db"),
    "index is empty": lambda store: (store / "index.db").write_text(""),
    "index is deleted": lambda store: (store / "index.db").unlink(),
    "contents are rubbish": overwrite_objects,
    "contents are deleted": lambda store: shutil.rmtree(store / "objects"),
    "store is deleted": shutil.rmtree,
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("first", ["hook", "doctor"])
def test_saving_goes_on_after_damage_which_is_told(box, repo, client, damage, first):
    # The work is a person's, so the command is denied and the session does not move there. With
    # nobody there, no background snapshot runs while the damage is done.
    def hook(command):
        event = {**shell_event(command, repo), "cwd": str(box.root)}
        event["tool_input"]["workdir"] = str(repo)
        decided = client.call("hook", agent="claude", event=event)
        assert decided["action"] == "deny"
        return decided["message"].partition("worktreed warns: ")[2]

    write(repo / "f", "work\n")
    assert hook("git reset --hard") == ""
    DAMAGE[damage](box.state / "snapshots")
    if first == "doctor":
        assert "snapshot store" in doctor_findings(box, repo)
    assert "snapshot store" in hook("git reset --hard")
    assert hook("git reset --hard") == ""
    box.git(repo, "reset", "--hard")
    assert "snapshot store" in verdict_warnings(box, repo)
    assert "snapshot store" in doctor_findings(box, repo)
    assert saved(box, repo / "f") == "work\n"


def test_a_store_that_was_set_aside_keeps_its_contents(box, repo, settle):
    write(repo / "secret", "earlier work\n")
    settle()
    damage_database(box.state / "snapshots/index.db")
    settle()
    (aside,) = box.state.glob("snapshots-damaged-*")
    assert "earlier work" in box.git(aside, "cat-file", "--batch-all-objects", "--batch")
    assert str(aside) in doctor_findings(box, repo)
    assert str(aside) in box.ctl(repo, "rescue", "forget", "secret").stderr


def test_saving_that_has_stopped_is_told_and_starts_again(box, repo, client, settle):
    store = box.state / "snapshots"
    client.call("daemon.settle")
    store.rename(box.private / "away")
    write(store, "in the way")
    write(repo / "f", "work\n")
    settle()
    assert "new work is not being saved" in hook(client, "git reset --hard", repo)["message"]
    assert "new work is not being saved" in verdict_warnings(box, repo)
    assert "saving may have stopped" in doctor_findings(box, repo)
    assert box.log("snapshot.failed")
    store.unlink()
    settle()
    box.git(repo, "reset", "--hard")
    assert saved(box, repo / "f") == "work\n"
    assert "not being saved" not in verdict_warnings(box, repo)


def test_snapshots_that_are_turned_off_say_so(box, repo):
    box.git(repo, "config", "worktreed.snapshots", "false")
    assert "worktreed.snapshots is false" in doctor_findings(box, repo)
