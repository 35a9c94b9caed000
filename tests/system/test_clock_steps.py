"""Setting the clock shifts psutil's start times on macOS, and must end no claim and no session."""

import sys

import pytest

from tests.agents.recorded_session import RecordedSession
from tests.support.processes import is_running
from tests.support.sandbox import write

pytestmark = pytest.mark.usefixtures("like_macos")


def set_clock(box, seconds):
    write(box.private / "new-step", str(seconds)).rename(box.env["MACOS_CLOCK_STEP_FILE"])


def test_claims_sessions_and_owners_outlast_a_clock_step(box, repo):
    box.start_daemon()
    client = box.connect()
    session = RecordedSession(box, repo, "claude")
    session.send("prompt")
    claimant = box.stand_in(box.home, "shell")
    client.call("claim", path=repo, pid=claimant.pid)
    assert session.host.ctl("create", "t").status == 0

    set_clock(box, 3600)
    for flags in ([], ["--no-daemon"]):
        claims = box.ctl(repo, "verdict", *flags).values("MARKER_PID")
        assert set(map(int, claims)) == {claimant.pid, session.host.pid}
    assert session.state == "working"
    assert client.listed(repo)["t"]["owner"] == f"claude (pid {session.host.pid})"

    claimant.kill()
    assert box.ctl(repo, "verdict").values("MARKER_PID") == [str(session.host.pid)]


def test_stop_ends_a_server_after_a_clock_step(box, repo):
    box.start_daemon()
    server = box.popen("sleep", "600", cwd=box.worktree(repo))
    set_clock(box, -3600)
    assert box.ctl(repo, "remove", "w", "--stop").status == 0
    assert not is_running(server.pid)


def test_a_start_id_is_the_one_that_earlier_releases_stored_on_macos(box):
    script = (
        "import os, psutil; from worktreed.system.processes import process_start_id\n"
        "print(process_start_id(os.getpid()), repr(psutil.Process().create_time()))"
    )
    ours, released = box.run(sys.executable, "-c", script).stdout.split()
    assert ours == released
