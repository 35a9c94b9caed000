"""With no daemon running, a query is answered from git, and the daemon starts behind it."""

import fcntl
import os
import select
import sys

import pytest

from tests.support.processes import DEADLINE_S
from tests.support.sandbox import write
from tests.support.snapshots import saved
from tests.support.waiting import wait_for_log

pytestmark = pytest.mark.usefixtures("real_starts")

# The daemon's Python runs this as it starts, and waits there until the test lets go of the gate.
HOLD_THE_DAEMON = """
import fcntl, os, sys
if "--detach" in sys.orig_argv:
    with open(os.environ["GATE"]) as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)
"""
# This runs a command line, and prints a line each time that it finds a lock taken.
TELL_OF_WAITING = """
import sys
from worktreed.base import locks
from worktreed.cli.local import run_locally
def try_lock(path, real=locks.try_lock):
    if (fd := real(path)) is None:
        print("waiting", file=sys.stderr, flush=True)
    return fd
locks.try_lock = try_lock
sys.exit(run_locally(sys.argv[1:], "absent"))
"""


@pytest.fixture
def gate(box):
    """Until this is closed, a daemon that a command starts answers nothing."""
    box.env["PYTHONPATH"] = str(write(box.root / "site/sitecustomize.py", HOLD_THE_DAEMON).parent)
    box.env["GATE"] = str(box.root / "gate")
    with open(box.env["GATE"], "w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        yield held


@pytest.mark.parametrize(("action", "said"), [("status", b"is running"), ("stop", b"stopped")])
def test_queries_do_not_wait_for_the_start_but_daemon_commands_do(box, repo, gate, action, said):
    assert box.ctl(repo, "precheck").json["state"] == "CLEAN"
    asking = box.popen(sys.executable, "-c", TELL_OF_WAITING, "daemon", action)
    assert asking.stderr.readline() == b"waiting\n"
    assert box.log("daemon.started") == []
    gate.close()
    assert said in asking.communicate(timeout=DEADLINE_S)[0]
    assert len(box.log("daemon.started")) == 1
    assert box.socket.exists() == (action == "status")


def test_a_program_may_use_the_socket_as_soon_as_the_first_command_returns(box, repo, gate):
    assert box.ctl(repo, "precheck").json["state"] == "CLEAN"
    (early := box.connect()).begin("precheck", path=repo)
    gate.close()
    assert early.receive()["result"]["state"] == "CLEAN"
    pid = str(early.call("daemon.status")["pid"])
    assert box.socket.with_name("socket.lock").read_text() == f"{pid}\n"


def test_a_daemon_that_fails_to_start_takes_its_socket_away(box, repo):
    refusing = "import os, sys\nif '--detach' in sys.orig_argv: os.write(2, b'no'); os._exit(1)"
    box.env["PYTHONPATH"] = str(write(box.root / "site/sitecustomize.py", refusing).parent)
    assert box.ctl(repo, "precheck").json["state"] == "CLEAN"
    assert "did not start: no" in wait_for_log(box, "daemon.unavailable")["cause"]
    assert not box.socket.exists()


def test_the_start_holds_none_of_the_callers_pipes(box, repo, gate):
    reading, writing = os.pipe()
    with open(reading, "rb") as extra:
        first = box.popen("worktreectl", "precheck", cwd=repo, pass_fds=[writing])
        os.close(writing)
        assert b"CLEAN" in first.communicate(timeout=DEADLINE_S)[0]
        assert select.select([extra], [], [], DEADLINE_S)[0]
        assert extra.read() == b""


def test_the_daemon_then_takes_snapshots_of_a_claimed_checkout(box, repo):
    agent = box.stand_in(repo)
    agent.tell("worktreectl --no-daemon claim >/dev/null; echo $?")
    write(repo / "f", "edited\n")
    assert box.ctl(repo, "precheck").json["state"] == "DIRTY"
    wait_for_log(box, "daemon.started")
    box.connect().call("daemon.settle")
    assert saved(box, repo / "f") == "edited\n"


def test_the_daemon_then_watches_a_checkout_that_nobody_is_in(box, repo):
    assert box.ctl(repo, "precheck").json["state"] == "CLEAN"
    assert wait_for_log(box, "first_checkout.watched")["path"] == str(repo)
    assert box.connect().tree(repo)["fullRefreshes"] >= 1


def test_a_failure_to_start_is_logged_and_doctor_tells_of_it(box, repo):
    write(box.socket, "not a socket")
    answer = box.ctl(repo, "precheck")
    assert (answer.json["state"], answer.stderr) == ("CLEAN", "")
    assert "is not a socket of yours" in wait_for_log(box, "daemon.unavailable")["cause"]
    assert "is not a socket of yours" in box.ctl(repo, "doctor").stdout
