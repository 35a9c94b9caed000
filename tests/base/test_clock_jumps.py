"""The wall clock is set under a running daemon. libfaketime does that for its process alone."""

import os

import pytest

from tests.support import oracle
from tests.support.sandbox import write
from tests.support.users import needs_program

pytestmark = needs_program("faketime")
JUMPS = ["+400d", "-400d"]


@pytest.fixture
def set_clock(box):
    """Of every program that is started from now on."""
    setting = write(box.root / "clock", "+0\n")
    box.forks = False
    box.env |= {
        "LD_PRELOAD": box.run("faketime", "-m", "now", "printenv", "LD_PRELOAD").stdout.strip(),
        "FAKETIME_TIMESTAMP_FILE": setting,
        "FAKETIME_NO_CACHE": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        "NO_FAKE_STAT": "1",
        "FAKETIME_FORCE_MONOTONIC_FIX": "0",
    }
    return lambda offset: os.replace(write(box.root / "next", f"{offset}\n"), setting)


@pytest.fixture
def client(box, set_clock):
    box.start_daemon(partial_files=0)
    return box.connect()


@pytest.mark.parametrize("jump", JUMPS)
def test_answers_stay_right_and_a_live_claim_stays_live(box, repo, client, set_clock, jump):
    client.call("claim", path=repo, pid=box.stand_in(box.root).pid)
    client.warm(repo)
    before = client.call("verdict", path=repo)
    set_clock(jump)
    write(repo / "f", "two\n")
    assert client.precheck(repo) == oracle.precheck(box, repo)
    after = client.call("verdict", path=repo)
    assert before["timestamp"][:4] != after["timestamp"][:4], "the clock did not jump"
    assert before["verdict"] == after["verdict"] == "coworker_detected"
    assert client.listed(repo)["repo"]["ageSeconds"] >= 0


@pytest.mark.parametrize(("was", "now"), [("+0", "+400d"), ("-400d", "+0")])
def test_nothing_expires_early(box, repo, client, set_clock, was, now):
    set_clock(was)
    for name in ("old", "new"):
        client.call("create", path=repo, branch=name)
    client.call("remove", path=repo, id="old")
    client.call("claim", path=repo, pid=box.stand_in(box.root).pid)
    for change in (lambda path: write(path, "precious\n"), os.unlink):
        change(repo / "notes")
        client.call("daemon.settle")

    set_clock(now)
    client.call("remove", path=repo, id="new")
    write(repo / "later")
    client.call("daemon.settle")
    assert client.call("undo", path=repo, id="old")["restored"]
    client.call("rescue.restore", path=repo, files=["notes"])
    assert (repo / "notes").read_text() == "precious\n"


def test_a_jump_makes_cleanup_take_no_uncommitted_work(box, repo, client, set_clock):
    tree = client.call("create", path=repo, branch="t")["path"]
    notes = write(box.root / tree / "notes")
    set_clock("+400d")
    assert [kept["id"] for kept in client.call("cleanup", path=repo)["kept"]] == ["t"]
    assert notes.exists()
