"""The native client, built with the sanitizers, with the real daemon and the real Python client."""

import json
import shutil
import signal
from pathlib import Path

import psutil
import pytest

from tests.support.hooks import shell_event
from tests.support.processes import DEADLINE_S
from tests.support.sandbox import PYTHON_CLIENT, script, write
from worktreectl import VERSION

ODD_NAME = 'é😀 "\udcff'


@pytest.fixture
def native(box, sanitized_client):
    """The client of an installation that is first on PATH, and that notes each start of Python."""
    folder = box.root / "installed"
    script(folder / "worktreectl-python", f'echo >> {folder}/starts; exec {PYTHON_CLIENT} "$@"')
    write(folder / f"worktreed-{VERSION}.dist-info/RECORD", "./worktreectl,,\n")
    box.env |= {"PATH": f"{folder}:{box.env['PATH']}", "ASAN_OPTIONS": "detect_leaks=0"}
    return Path(shutil.copy(sanitized_client, folder))


@pytest.fixture
def daemon(box, native):
    process = box.popen("worktreed", env={"PYTHONPATH": native.parent})
    assert b"is listening" in process.stderr.readline()
    return process


def python_starts(native):
    starts = native.with_name("starts")
    return len(starts.read_text()) if starts.exists() else 0


def test_queries_start_no_python_and_answer_as_the_python_client_does(box, native, daemon):
    repo = box.repo(ODD_NAME)
    write(repo / ODD_NAME)
    event = json.dumps(shell_event("ls", repo))
    for command in ("precheck", "statusline --wait 60", "repos", "hook claude", "list -x", "-h"):
        ours, theirs = (
            box.run(program, *command.split(), cwd=repo, stdin=event, check=False)
            for program in (native, PYTHON_CLIENT)
        )
        assert ours == theirs
    assert (python_starts(native), daemon.poll()) == (0, None)


def test_only_a_switch_that_is_safe_to_repeat_starts_no_python(box, repo, native, daemon):
    tree = box.worktree(repo)
    assert box.run(native, "switch", "w", cwd=repo).stdout == f"{tree}\n"
    assert python_starts(native) == 0
    assert box.run(native, "switch", "-", cwd=tree).stdout == f"{repo}\n"
    box.run(native, "switch", "-c", "new", cwd=repo)
    assert python_starts(native) == 2


def test_a_change_is_made_once_by_the_daemon(box, repo, native, daemon):
    gate = box.gate()
    script(repo / ".git/hooks/post-checkout", gate.shell)
    event = {"hook_event_name": "WorktreeCreate", "name": "t", "cwd": str(repo), "session_id": "s"}
    with write(box.root / "event", json.dumps(event)).open() as stdin:
        hook = box.popen(native, "hook", "claude", cwd=repo, stdin=stdin)
    assert daemon.pid in [parent.pid for parent in psutil.Process(gate.wait()).parents()]
    gate.open()
    assert hook.communicate(timeout=DEADLINE_S)[0].decode() == f"{repo}/.claude/worktrees/t\n"
    assert (hook.returncode, python_starts(native)) == (0, 1)


@pytest.mark.parametrize("lang", ["C.UTF-8", None])
def test_a_program_gets_what_it_gets_from_the_python_client(box, repo, native, daemon, lang):
    native.with_name("worktreectl-python").unlink()
    native.with_name("worktreectl-python").symlink_to(PYTHON_CLIENT)
    tree = box.worktree(repo)
    report = "env | sort; grep -E 'Sig(Ign|Blk)' /proc/self/status; ls /proc/self/fd; cat; exit 7"
    env = {"LANG": lang, "ODD": ODD_NAME}
    ours, theirs = (
        box.run(program, "run", tree, "--", "sh", "-c", report, cwd=repo, env=env, stdin="unread",
                check=False)
        for program in (native, PYTHON_CLIENT)
    )  # fmt: skip
    assert ours == theirs
    assert (ours.status, ours.stdout.endswith("unread")) == (7, True)


def test_a_hook_keeps_its_input_when_the_daemon_dies(box, repo, native, daemon):
    write(repo / "f", "work\n")
    event = {**shell_event("git reset --hard", repo), "padding": "x" * 1_500_000}
    hook = box.popen(native, "hook", "claude", cwd=repo)
    # The pipe cannot hold this much, so the client is reading it for the daemon.
    hook.stdin.write(json.dumps(event).encode())
    hook.stdin.flush()
    daemon.send_signal(signal.SIGKILL)
    daemon.wait(DEADLINE_S)
    assert (hook.communicate(timeout=DEADLINE_S)[1], hook.returncode) == (b"", 0)
    assert box.ctl(repo, "rescue", "show", "f", "--no-daemon").stdout == "work\n"


def test_a_daemon_that_does_not_know_the_client_has_python_ask(box, repo, native, client):
    assert box.run(native, "precheck", cwd=repo).json["state"] == "CLEAN"
    assert (python_starts(native), bool(client.tree(repo))) == (1, True)


def test_a_daemon_that_does_not_use_utf_8_has_python_ask(box, repo, native):
    env = {"PYTHONPATH": native.parent, "LC_ALL": "C", "PYTHONUTF8": "0"}
    assert b"is listening" in box.popen("worktreed", env=env).stderr.readline()
    assert box.run(native, "precheck", cwd=repo).json["state"] == "CLEAN"
    assert python_starts(native) == 1
