"""Starting, stopping, privacy and the log."""

import os
import signal
import stat

import psutil
import pytest

from tests.support.client import RpcError
from tests.support.processes import DEADLINE_S, is_running, wait_for_exit
from tests.support.sandbox import script, write
from tests.support.users import NOBODY, as_nobody, needs_root

pytestmark = pytest.mark.usefixtures("real_starts")


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_the_socket_and_the_state_are_private(box, repo):
    box.socket.parent.mkdir(mode=0o755)
    box.serve().precheck(repo)
    assert (mode(box.socket.parent), mode(box.socket), mode(box.state)) == (0o700, 0o600, 0o700)


@pytest.mark.parametrize("watcher", ["inotify", "watchfiles"])
@pytest.mark.parametrize("signum", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_it_cleanly(box, repo, signum, watcher):
    daemon = box.start_daemon(watcher=watcher)
    client = box.connect()
    client.precheck(repo)
    client.call("daemon.settle")
    children = psutil.Process(daemon.pid).children()
    daemon.send_signal(signum)
    assert (daemon.wait(DEADLINE_S), daemon.stderr.read()) == (0, b"")
    assert client.receive() is None
    assert not box.socket.exists()
    assert not any(is_running(child.pid) for child in children)
    assert box.log()[-1]["event"] == "daemon.stopped"


def test_a_stop_lets_a_running_change_finish_and_starts_no_other(box, repo):
    gate = box.gate()
    script(repo / ".git/hooks/post-checkout", gate.shell)
    daemon = box.start_daemon()
    creating, late = box.connect(), box.connect()
    creating.begin("create", path=repo, branch="t")
    gate.wait()
    late.call("daemon.stop")
    with pytest.raises(RpcError, match="stopping"):
        late.call("create", path=repo, branch="u")
    gate.open()
    assert creating.receive()["result"]["id"] == "t"
    assert daemon.wait(DEADLINE_S) == 0


def test_a_second_daemon_refuses_to_start(box, client):
    refused = box.run("worktreed", check=False)
    assert (refused.status, refused.code) == (2, "OPERATIONAL_ERROR")
    assert "already running" in refused.stderr
    assert box.connect().call("daemon.status")["version"]


def test_a_killed_daemons_socket_is_no_obstacle(box, repo):
    daemon = box.start_daemon()
    box.connect().warm(repo)
    daemon.kill()
    daemon.wait()
    assert box.socket.exists()
    assert box.ctl(repo, "precheck").status == 0
    assert box.connect().call("daemon.status")["pid"] != daemon.pid


def test_it_leaves_when_its_socket_is_deleted(box, repo):
    daemon = box.start_daemon()
    box.socket.unlink()
    assert box.ctl(repo, "precheck").json["state"] == "CLEAN"
    assert daemon.wait(DEADLINE_S) == 0


def test_a_file_at_the_sockets_path_is_never_deleted(box, repo):
    env = {"WORKTREED_SOCKET": write(box.root / "notes.txt", "precious")}
    assert "not a socket" in box.ctl(repo, "daemon", "start", env=env).stderr
    assert box.ctl(repo, "precheck", env=env).json["state"] == "CLEAN"
    assert (box.root / "notes.txt").read_text() == "precious"


@pytest.mark.parametrize("variable", ["WORKTREED_SOCKET", "XDG_RUNTIME_DIR", "unset"])
def test_a_socket_path_that_is_too_long_or_unset_becomes_a_short_private_one(box, repo, variable):
    env = {"XDG_RUNTIME_DIR": None, variable: box.root / ("x" * 120)}
    assert box.ctl(repo, "precheck", env=env).status == 0
    path = box.root / box.ctl(repo, "daemon", "status", "--json", env=env).json["socket"]
    assert path.parent == box.root / f"tmp/worktreed-{os.geteuid()}"
    assert (mode(path.parent), mode(path)) == (0o700, 0o600)


@needs_root
def test_another_user_is_turned_away_even_if_the_modes_let_them_in(box, client):
    for path in (box.root, box.socket.parent, box.socket):
        path.chmod(0o777)
    code = "s = socket.socket(socket.AF_UNIX); s.connect(sys.argv[1]); print(s.recv(9))"
    assert as_nobody(code, box.socket).communicate(timeout=DEADLINE_S)[0] == b"b''\n"
    assert box.log("connection.refused")[0]["uid"] == NOBODY


@needs_root
def test_nothing_is_sent_to_another_users_socket(box, repo):
    box.root.chmod(0o755)
    box.socket.parent.mkdir()
    os.chown(box.socket.parent, NOBODY, NOBODY)
    assert "belongs to another user" in box.run("worktreed", check=False).stderr
    code = (
        "s = socket.socket(socket.AF_UNIX); s.bind(sys.argv[1]); s.listen(); print(flush=True); "
        "print(s.accept()[0].recv(9))"
    )
    with as_nobody(code, box.socket) as impostor:
        box.defer(impostor.kill)
        impostor.stdout.readline()
        answer = box.ctl(repo, "precheck")
        assert impostor.stdout.read() == b"b''\n"
    assert answer.json["state"] == "CLEAN"
    assert "another user is listening" in answer.stderr


def test_the_daemon_command(box):
    assert box.ctl(box.root, "daemon", "status").status == 1
    assert box.ctl(box.root, "daemon", "stop").stdout == "worktreed is not running\n"
    pid = box.ctl(box.root, "daemon", "start", "--json").json["pid"]
    assert box.ctl(box.root, "daemon", "start").stdout == f"worktreed is running (pid {pid})\n"
    assert f"(pid {pid})" in box.ctl(box.root, "daemon", "status").stdout
    assert box.ctl(box.root, "daemon", "stop").status == 0
    assert not is_running(pid)
    wait_for_exit(pid)
    assert '"daemon.stopped"' in box.ctl(box.root, "daemon", "log", "-n", "1").stdout
    assert '"daemon.stopped"' in box.ctl(box.root, "daemon", "log", "-n", "9" * 20).stdout


def test_the_log_rotates_and_keeps_a_bounded_history(box, repo):
    client = box.serve(log_bytes=4000)
    for _ in range(120):
        client.precheck(repo)
    client.call("daemon.settle")
    files = sorted(box.state.glob("worktreed.log*"))
    assert [file.name.removeprefix("worktreed.log") for file in files] == ["", ".1", ".2", ".3"]
    assert all(file.stat().st_size < 8000 for file in files)
    assert box.log()[-1]["event"] == "phase.end"


def test_no_environment_reaches_the_disk(box, repo):
    for command in (["precheck"], ["create", "t"], ["remove", "t"], ["list", "--no-daemon"]):
        assert box.ctl(repo, *command, env={"API_KEY": "hunter2"}).status == 0
    assert box.run("grep", "-r", "hunter2", box.home, repo, check=False).status == 1
