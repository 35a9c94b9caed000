"""The systemd units, and the daemon under socket activation."""

import contextlib
import shutil
import socket
from pathlib import Path

import pytest

import worktreectl
from tests.support.processes import DEADLINE_S
from tests.support.sandbox import BIN, script
from tests.support.users import needs_program
from worktreed.cli.local import OTHER_BUILD, STOPPING


@pytest.fixture(autouse=True)
def systemctl(box):
    """No test may reach a real service manager."""
    script(box.root / "bin/systemctl", f'echo "$*" >> {box.root}/systemctl-calls')
    box.env["PATH"] = f"{box.root}/bin:{box.env['PATH']}"
    return box.root / "systemctl-calls"


@needs_program("systemd-analyze")
@pytest.mark.parametrize("folder", ["plain", "a b%h$x"])
def test_the_units_verify_and_are_taken_back(box, systemctl, folder):
    (programs := box.root / folder).mkdir()
    for name in ("worktreectl", "worktreed"):
        (programs / name).write_bytes((BIN / name).read_bytes())
        (programs / name).chmod(0o755)
    env = {"XDG_STATE_HOME": box.root / f"state {folder}"}
    for _ in range(2):
        box.run(programs / "worktreectl", "--no-daemon", "install", "service", env=env)
    units = sorted(box.home.glob("config/systemd/user/*"))
    assert [unit.suffix for unit in units] == [".service", ".socket"]
    verified = box.run("systemd-analyze", "--user", "verify", *units)
    assert verified.stdout + verified.stderr == ""
    assert "--user enable --now worktreed.socket" in systemctl.read_text()

    box.run("worktreectl", "uninstall", "service", env=env)
    assert "--user disable --now worktreed.socket" in systemctl.read_text()
    assert not (box.home / "config").exists()


def test_with_no_manager_it_gives_the_commands(box):
    script(box.root / "bin/systemctl", "echo no bus >&2; exit 1")
    ran = box.ctl(box.home, "install", "service")
    assert ran.status == 0
    assert "no bus. Where it works, run: systemctl --user daemon-reload &&" in ran.stderr


@needs_program("systemd-socket-activate")
def test_an_activated_daemon_answers_the_first_request_and_has_no_rival(box, repo):
    box.socket.parent.mkdir(mode=0o700)
    with contextlib.closing(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)) as notices:
        notices.bind(str(box.root / "notify"))
        notices.settimeout(DEADLINE_S)
        variables = {**box.env, "NOTIFY_SOCKET": box.root / "notify"}
        passed = [f"--setenv={name}={value}" for name, value in variables.items()]
        daemon = box.popen("systemd-socket-activate", "-l", box.socket, *passed, BIN / "worktreed")
        assert b"Listening on" in daemon.stderr.readline()

        assert box.ctl(repo, "precheck").json["state"] == "CLEAN"
        assert notices.recv(100) == b"READY=1"
        assert "already running" in box.run("worktreed", check=False).stderr
        client = box.connect()
        assert client.call("cli.run", build="another")["declined"]
        assert box.ctl(repo, "daemon", "start", "--json").json["activated"]
        assert [event["pid"] for event in box.log("daemon.started")] == [daemon.pid]

        script(
            repo / ".git/hooks/post-checkout",
            f"env > {box.root}/env; ls -l /proc/$$/fd >> {box.root}/env",
        )
        client.call("create", path=repo, branch="x")
        inherited = (box.root / "env").read_text()
        assert [word for word in ("LISTEN_", "NOTIFY_SOCKET", "socket:") if word in inherited] == []

        daemon.terminate()
        assert notices.recv(100) == b"STOPPING=1"
        assert daemon.wait(DEADLINE_S) == 0
        assert box.socket.is_socket()


@needs_program("systemd-socket-activate")
def test_an_activated_daemon_whose_files_are_gone_makes_way_for_another_build(box):
    """Reinstalling on a newer Python deletes the folder from which the daemon was loaded."""
    box.socket.parent.mkdir(mode=0o700)
    shutil.copytree(Path(worktreectl.__file__).parent, box.root / "old/worktreectl")
    variables = {**box.env, "PYTHONPATH": box.root / "old"}
    passed = [f"--setenv={name}={value}" for name, value in variables.items()]
    daemon = box.popen("systemd-socket-activate", "-l", box.socket, *passed, BIN / "worktreed")
    assert b"Listening on" in daemon.stderr.readline()
    client = box.connect()
    assert client.call("cli.run", build="another")["declined"] == OTHER_BUILD
    shutil.rmtree(box.root / "old")
    assert client.call("cli.run", build="another")["declined"] == STOPPING
    assert daemon.wait(DEADLINE_S) == 0
