"""`path`, `run` and `create -- CMD`."""

import signal

import pytest

from tests.provision.projects import add, needs, provision
from tests.support.processes import DEADLINE_S
from tests.support.sandbox import write


def test_path_by_id_branch_or_nothing(box, repo):
    tree = box.worktree(repo, "w", "feat/x")
    for args, expected in (([], repo), (["w"], tree), (["feat/x"], tree), (["main"], repo)):
        assert box.ctl(tree, "path", *args).stdout == f"{expected}\n"
    for name in ("absent", ""):
        ran = box.ctl(repo, "path", name)
        assert (ran.status, ran.code, ran.stdout) == (1, "NOT_FOUND", "")
    tree.rename(box.root / "moved")
    assert box.ctl(repo, "path", "w").code == "NOT_FOUND"


@pytest.mark.parametrize("flags", [[], ["--no-daemon"]])
def test_run_becomes_the_command(box, repo, flags):
    made = box.ctl(repo, "create", "w", "--json").json
    tell = 'read line; echo "$$ $PWD $WORKTREE_PORT_OFFSET $line $*"'
    tell += "; git branch --show-current; exit 7"
    words = ["--json", "--", "-h", "a b"]
    argv = ["worktreectl", "run", *flags, "w", "--", "sh", "-c", tell, "sh", *words]
    process = box.popen(*argv, cwd=repo, env={"GIT_DIR": repo / ".git"})
    said, complaints = process.communicate(b"typed\n", DEADLINE_S)
    expected = f"{process.pid} {made['path']} {made['portOffset']} typed {' '.join(words)}\nw\n"
    assert (said.decode(), complaints, process.returncode) == (expected, b"", 7)


def test_the_command_does_not_inherit_pythons_ignored_signals(box, repo):
    ran = box.run(
        "worktreectl", "run", "main", "--", "sh", "-c", "kill -PIPE $$", cwd=repo, check=False
    )
    assert ran.status == -signal.SIGPIPE


@pytest.mark.parametrize(
    ("args", "status"),
    [
        ("main -- absent", 127),
        ("main -- ./f", 126),
        ("main", 2),
        ("main --", 2),
        ("main ls", 2),
        ("absent -- ls", 1),
    ],
)
def test_a_run_that_cannot_start(box, repo, args, status):
    ran = box.ctl(repo, "run", *args.split())
    assert (ran.status, ran.stdout) == (status, "")
    assert ran.code


@needs("direnv")
def test_one_line_from_a_name_to_an_agent_in_a_ready_worktree(box, repo):
    add(box, repo, {"go.mod": "module app\n"})
    write(repo / ".env", "SECRET=s3\n")
    box.git(repo, "config", "worktreed.postSetup", f"echo $SECRET > {box.root}/post")
    (agent := box.root / "claude").symlink_to("/bin/sh")
    argv = (
        "create",
        "fix-login",
        "--setup",
        "--no-install",
        "--",
        agent,
        "-c",
        "echo $SECRET; read _",
    )
    process = box.popen("worktreectl", *argv, cwd=repo)
    assert process.stdout.readline() == b"s3\n"
    assert (box.root / "post").read_text() == "s3\n"
    seen = box.ctl(repo / ".claude/worktrees/fix-login", "verdict")
    assert seen.values("PROC_PID") == [str(process.pid)]


@needs("direnv")
def test_a_nested_worktree_does_not_load_the_main_checkouts_envrc(box, repo):
    write(repo / ".envrc", "export LOADED=main\n")
    box.run("direnv", "allow", repo)
    assert box.ctl(repo, "create", "w", "--", "sh", "-c", "echo [$LOADED]").stdout == "[]\n"


def test_another_checkouts_virtual_environment_is_warned_of(box, repo):
    tree, _ = provision(box, repo)
    ran = box.ctl(repo, "run", tree, "--", "true", env={"PYTHONPATH": f"/lib:{repo}/src"})
    assert f"PYTHONPATH leads to {repo}/src" in ran.stderr
    for venv, warned in ((repo / ".venv", True), (tree / ".venv", False), (box.home, False)):
        ran = box.ctl(repo, "run", tree, "--", "true", env={"VIRTUAL_ENV": venv})
        assert ("another checkout's code" in ran.stderr) == warned


def test_nothing_runs_after_a_create_that_failed(box, repo):
    ran = box.ctl(repo, "create", "main", "--", "echo", "ran")
    assert (ran.code, ran.stdout) == ("PROTECTED_BRANCH", "")


def test_a_double_dash_before_the_name_only_ends_the_options(box, repo):
    assert box.ctl(repo, "create", "--", "a").stdout == f"{repo}/.claude/worktrees/a\n"
    assert box.ctl(repo, "create", "--", "b", "--", "echo", "hi").stdout == "hi\n"
    assert box.ctl(repo, "provision", "c", "--", "echo", "hi").stdout == "hi\n"
