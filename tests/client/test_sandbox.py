"""Every command answers where `sendto` is denied, as it is in Codex's default sandbox."""

import json
import signal

import psutil
import pytest

from tests.support.hooks import shell_event
from tests.support.processes import DEADLINE_S
from tests.support.sandbox import script, write
from tests.support.users import needs_program

pytestmark = needs_program("strace")

WITHOUT_SENDTO = (
    *("strace", "--seccomp-bpf", "-f", "-qq", "-o", "/dev/null"),
    *("-e", "trace=sendto", "-e", "inject=sendto:error=EPERM"),
)
NO_DAEMON = {"WORKTREED_NO_DAEMON": "1"}


def sandboxed(box, cwd, *args, **options):
    ran = box.run(*WITHOUT_SENDTO, "worktreectl", *args, cwd=cwd, check=False, **options)
    assert "Traceback" not in ran.stderr, ran.stderr
    return ran


def test_queries_and_changes_answer_in_process(box, repo):
    def ctl(*args, **options):
        ran = sandboxed(box, repo, *args, env=NO_DAEMON, **options)
        assert ran.status == 0, ran
        return ran

    assert ctl("verdict").verdict == "clear"
    assert "git" in sandboxed(box, repo, "doctor", env=NO_DAEMON).stdout
    tree = repo / ".claude/worktrees/t"
    assert ctl("create", "t", "--setup").stdout == f"{tree}\n"
    write(tree / "f", "edited\n")
    assert [each["dirtyCount"] for each in ctl("list", "--json").json["worktrees"]] == [0, 1]
    ctl("hook", "claude", stdin=json.dumps(shell_event("git reset --hard", tree)))
    assert ctl("rescue", "show", "-C", tree, "f").stdout == "edited\n"
    ctl("remove", "t", "--force")
    assert not tree.exists()
    ctl("undo")
    assert (tree / "f").read_text() == "edited\n"


@pytest.mark.parametrize("running", [False, True], ids=["no daemon yet", "daemon running"])
def test_it_does_without_the_daemon_and_starts_none(box, repo, running):
    if running:
        box.serve()
    answer = sandboxed(box, repo, "precheck")
    assert (answer.json["state"], answer.stderr) == ("CLEAN", "")
    assert "BLIND_SIGNALS=processes" in sandboxed(box, repo, "verdict").stdout.splitlines()
    for command in ("daemon start", "watch"):
        refused = sandboxed(box, repo, *command.split())
        assert refused.status == 2
        assert f"this process may not use {box.socket}" in refused.stderr
    assert len(box.log("daemon.started")) == running


def test_the_daemon_refuses_to_start_where_it_could_never_reply(box):
    refused = box.run(*WITHOUT_SENDTO, "worktreed", check=False)
    assert refused.status == 2
    assert "may not send on a socket" in refused.stderr
    assert not box.socket.exists()


def test_ctrl_c_still_rolls_a_change_back(box, repo):
    gate = box.gate()
    script(repo / ".git/hooks/post-checkout", gate.shell)
    strace = box.popen(*WITHOUT_SENDTO, "worktreectl", "create", "t", cwd=repo, env=NO_DAEMON)
    gate.wait()
    (shim,) = psutil.Process(strace.pid).children()
    shim.send_signal(signal.SIGINT)
    assert strace.wait(DEADLINE_S) == 130
    assert box.git(repo, "branch", "--list", "t") == ""
