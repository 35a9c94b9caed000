"""The shim: starting the daemon, doing without it, and never making a change twice."""

import os
import signal
import socket
import sys

import pytest

from tests.support import oracle
from tests.support.processes import DEADLINE_S, wait_for_exit
from tests.support.sandbox import PYTHON_CLIENT, script, write

pytestmark = pytest.mark.usefixtures("real_starts")

NO_SOCKETS = """
import runpy, sys
def deny(event, _args):
    if event == "socket.connect":
        raise PermissionError(1, "Operation not permitted")
sys.addaudithook(deny)
del sys.argv[0]
runpy.run_path(sys.argv[0])
"""


def test_racing_first_commands_start_one_daemon(box, repo):
    racers = [box.popen("worktreectl", "precheck", cwd=repo) for _ in range(32)]
    answers = {racer.communicate(timeout=DEADLINE_S) for racer in racers}
    assert answers == {(b'{"state":"CLEAN","dirtyCount":0,"ahead":0,"behind":0}\n', b"")}
    assert box.ctl(repo, "daemon", "status").status == 0
    assert len(box.log("daemon.started")) == 1


def test_it_imports_next_to_nothing(box, repo, client):
    def imported(*args):
        report = box.run(sys.executable, "-X", "importtime", *args, cwd=repo).stderr
        return {line.rpartition("|")[2].strip() for line in report.splitlines()}

    extra = imported(PYTHON_CLIENT, "precheck") - imported("-c", "pass")
    assert {name.partition(".")[0] for name in extra} == {"worktreectl", "_socket", "_json"}


@pytest.mark.parametrize(
    ("flags", "env"), [(["--no-daemon"], {}), ([], {"WORKTREED_NO_DAEMON": "1"})]
)
def test_it_can_be_told_to_start_none(box, repo, flags, env):
    assert box.ctl(repo, *flags, "precheck", env=env).json["state"] == "CLEAN"
    assert not box.socket.parent.exists()


def test_in_process_answers_are_the_daemons(box, repo, client):
    tree = box.worktree(repo)
    write(tree / "new")
    for command in ("precheck", "detect-context", "repos", "remove w", "list --bad", "--help"):
        assert box.ctl(tree, *command.split()) == box.ctl(tree, "--no-daemon", *command.split())
    listings = [box.ctl(tree, "list", "--json", *flags).json for flags in ([], ["--no-daemon"])]
    for entry in (entry for listing in listings for entry in listing["worktrees"]):
        del entry["ageSeconds"]
    assert listings[0] == listings[1]


def test_with_sockets_forbidden_it_answers_quietly_and_admits_it_cannot_see(box, repo):
    def sandboxed(*args):
        argv = [sys.executable, "-c", NO_SOCKETS, PYTHON_CLIENT, *args]
        return box.run(*argv, cwd=repo, check=False)

    answer = sandboxed("precheck")
    assert (answer.status, answer.json["state"], answer.stderr) == (0, "CLEAN", "")
    verdict = sandboxed("verdict", "--exit-code")
    assert verdict.status == 1
    assert "BLIND_SIGNALS=processes" in verdict.stdout.splitlines()
    assert not box.log("daemon.started")


def test_it_works_where_nothing_of_its_own_can_be_written(box, repo):
    nowhere = write(box.root / "a-file") / "below"
    env = dict.fromkeys(("XDG_STATE_HOME", "XDG_RUNTIME_DIR", "XDG_CACHE_HOME"), nowhere)
    answer = box.ctl(repo, "precheck", env=env)
    assert (answer.json["state"], answer.stderr) == ("CLEAN", "")


def test_a_stopped_daemon_costs_no_answer_and_does_not_repeat_a_change(box, repo):
    daemon = box.start_daemon()
    daemon.send_signal(signal.SIGSTOP)
    assert box.ctl(repo, "precheck").json["state"] == "CLEAN"
    assert box.ctl(repo, "create", "t").status == 0
    assert box.ctl(repo, "remove", "t", "--no-daemon").status == 0
    daemon.send_signal(signal.SIGCONT)
    assert box.ctl(repo, "daemon", "stop").status == 0
    assert len(oracle.worktrees(box, repo)) == 1


def test_a_daemon_that_dies_during_a_query_costs_no_answer(box, repo):
    box.socket.parent.mkdir()
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(box.socket))
        listener.listen()
        shim = box.popen("worktreectl", "precheck", cwd=repo)
        with listener.accept()[0] as connection:
            assert b"cli.run" in connection.recv(100)
            connection.sendall(b'{"jsonrpc":"2.0","res')
    assert b"CLEAN" in shim.communicate(timeout=DEADLINE_S)[0]


def held_create(box, repo, *flags):
    gate = box.gate()
    script(repo / ".git/hooks/post-checkout", gate.shell)
    shim = box.popen(
        "worktreectl",
        "create",
        "t",
        *flags,
        cwd=repo,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    return shim, gate, gate.wait()


def test_a_daemon_that_dies_during_a_change_is_reported_and_not_retried(box, repo):
    daemon = box.start_daemon()
    shim, gate, _ = held_create(box, repo)
    daemon.kill()
    stdout, stderr = shim.communicate(timeout=DEADLINE_S)
    gate.open()
    assert (shim.returncode, stdout) == (2, b"")
    assert b"the daemon stopped before it reported" in stderr


@pytest.mark.parametrize("flags", [[], ["--no-daemon"]])
def test_ctrl_c_cancels_a_change_and_rolls_it_back(box, repo, flags):
    box.start_daemon()
    shim, _, hook = held_create(box, repo, *flags)
    shim.send_signal(signal.SIGINT)
    stdout, stderr = shim.communicate(timeout=DEADLINE_S)
    assert (stdout, shim.returncode) == (b"", 130)
    assert stderr.endswith(b"in the trash; to bring it back: worktreectl undo t@1\n")
    wait_for_exit(hook)
    assert len(oracle.worktrees(box, repo)) == 1
    assert box.git(repo, "branch", "--list", "t") == ""
    assert not (repo / ".claude").exists()


def test_a_slow_command_keeps_hearing_from_the_daemon(box, repo, client):
    gate = box.gate()
    script(repo / ".git/hooks/post-checkout", gate.shell)
    client.begin("cli.run", argv=["create", "t"], cwd=repo, env=box.env)
    question = client.receive()
    assert question["method"] == "cli.confirm"
    assert client.receive()["method"] == "cli.alive"
    assert not (repo / ".claude").exists()
    client.send({"jsonrpc": "2.0", "id": question["id"], "result": True})
    gate.open()
    while "method" in (reply := client.receive()):
        pass
    assert reply["result"]["stdout"] == f"{repo}/.claude/worktrees/t\n"


def test_files_are_made_with_the_callers_umask(box, repo, client):
    box.run("sh", "-c", "umask 077; worktreectl create t", cwd=repo)
    assert (repo / ".claude/worktrees/t/f").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("flags", ["", "--no-daemon"])
def test_a_deleted_working_directory(box, repo, client, flags):
    def from_nowhere(command):
        line = f"mkdir gone; cd gone; rmdir ../gone; worktreectl {flags} {command}"
        return box.run("sh", "-c", line, check=False)

    refused = from_nowhere("precheck")
    assert refused.status == 2
    assert refused.stderr.startswith("OPERATIONAL_ERROR: the current directory no longer exists")
    assert from_nowhere("detect-context").stderr == '{"error":"NOT_A_REPO"}\n'
    assert from_nowhere(f"precheck -C {repo}").json["state"] == "CLEAN"


def test_a_reader_that_has_gone_is_no_error(box, repo, client):
    reading, writing = os.pipe()
    os.close(reading)
    shim = box.popen("worktreectl", "list", cwd=repo, stdout=writing)
    os.close(writing)
    assert (shim.wait(DEADLINE_S), shim.stderr.read()) == (0, b"")


@pytest.mark.parametrize("flags", ["", "--no-daemon"])
@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full"])
def test_a_stderr_that_cannot_be_written_changes_no_outcome(box, repo, client, flags, redirection):
    tip = box.commit(box.worktree(repo), "new")
    box.git(repo, "config", "worktreed.check", "true")
    ran = box.run("sh", "-c", f"worktreectl {flags} land w {redirection}", cwd=repo, check=False)
    assert (ran.status, box.git(repo, "rev-parse", "main")) == (0, tip)


@pytest.mark.parametrize("folder", ["home//state", "home/./state", "home/../state"])
def test_the_state_folder_may_be_spelled_in_any_way(box, repo, folder):
    env = {"XDG_STATE_HOME": f"{box.root}/{folder}"}
    for command in ("create t", "claim", "remove t"):
        ran = box.ctl(repo, "--no-daemon", *command.split(), env=env)
        assert ran.status == 0, ran.stderr
