"""`statusline`: its values, its template, and that it never holds up or disturbs a prompt."""

import fcntl
import json
import re

import pytest

from tests.support.client import RpcError
from tests.support.sandbox import spy_on_git, write
from tests.support.sessions import Session
from tests.support.waiting import wait_for_log


@pytest.fixture
def login(box, repo):
    """It has two changed files and one commit, and lacks two of main's."""
    tree = box.worktree(repo, "login", "fix/login")
    box.commit(tree, "own")
    box.commit(repo)
    box.commit(repo)
    write(tree / "f", "edited\n")
    write(tree / "sub/new")
    return tree


def line(box, cwd, *args):
    ran = box.ctl(cwd, "statusline", "--wait", "60", *args)
    assert (ran.status, ran.stderr) == (0, "")
    return ran.stdout


def prompted(box, cwd):
    session = Session(box, cwd)
    session.send("UserPromptSubmit", prompt="work")
    return session


def test_the_line_has_the_counts_of_git_and_the_sessions_that_need_the_person(box, repo, login):
    assert line(box, login / "sub") == "fix/login *2 +1 -2\n"
    assert line(box, repo) == "main\n"
    for cwd in (login, repo, box.repo("unrelated")):
        prompted(box, cwd).send("PermissionRequest", tool_name="Bash")
    prompted(box, repo).send("Stop")
    working = prompted(box, login)
    assert line(box, login) == "fix/login *2 +1 -2 | 2 waiting\n"
    assert box.ctl(login, "statusline", "--no-daemon").stdout == line(box, login)
    assert box.ctl(login, "statusline", "--fresh").stdout == line(box, login)
    everything = "{id} {target} {waiting} {failed} {done} {working}"
    assert line(box, login, "--format", everything) == "login main 2 0 1 1\n"
    working.send("StopFailure")
    assert line(box, repo) == "main | 2 waiting, 1 failed\n"
    working.host.kill()
    assert line(box, repo) == "main | 2 waiting\n"


def test_the_counts_are_those_of_status_before_and_after_a_parent_lands(box, repo, login, client):
    child = box.worktree(repo, "child", start="fix/login")
    box.commit(child, "childs")

    def counts():
        rows = client.call("status", path=str(child))["worktrees"]
        base = next(row["base"] for row in rows if row["current"])
        found = client.call("statusline", path=str(child), wait=60)
        assert (found["ahead"], found["behind"]) == (base["ahead"], base["behind"])
        return found["target"], found["ahead"]

    assert counts() == ("fix/login", 1)
    box.git(repo, "merge", "--squash", "fix/login")
    box.git(repo, "commit", "-qm", "squashed")
    assert counts() == ("main", 1)


def test_the_line_follows_a_switch_a_detached_head_and_odd_repositories(box, repo):
    assert line(box, repo) == "main\n"
    box.git(repo, "switch", "-qc", "other")
    assert line(box, repo) == line(box, repo / ".git") == "other\n"
    box.git(repo, "switch", "-q", "--detach")
    assert line(box, repo) == box.git(repo, "rev-parse", "HEAD")[:7] + "\n"
    assert line(box, repo, "--format", "{ahead}") == "0\n"
    commit = box.commit(repo)
    assert line(box, repo) == f"{commit[:7]} +1\n"
    box.git(box.root, "init", "-q", "empty")
    assert line(box, box.root / "empty") == line(box, box.clone()[1]) == "main\n"


def test_the_line_keeps_the_branch_during_a_rebase_and_says_that_one_is_paused(box, repo):
    tree = box.worktree(repo, "task")
    box.commit(tree)
    box.git(tree, "-c", "sequence.editor=sed -i s/^pick/edit/", "rebase", "-qi", "main")
    assert box.git(tree, "branch", "--show-current") == ""
    assert line(box, tree) == "task (rebase) +1\n"
    box.git(tree, "rebase", "--continue")
    assert line(box, tree) == "task +1\n"


def test_a_cold_cache_is_not_waited_for_and_is_warm_afterwards(box, login):
    gate = box.gate()
    held = box.root / "held"
    calls = spy_on_git(
        box, f'case "$*" in *" status "*) mkdir {held} && {{ {gate.shell}; }};; esac'
    )
    client = box.serve()
    cold = box.ctl(login, "statusline", "--format", "{branch}{dirty: *{}}{pending: {}}")
    assert (cold.status, cold.stdout, cold.stderr) == (0, "fix/login …\n", "")
    gate.wait()
    gate.open()
    client.call("daemon.settle")
    assert client.call("daemon.status")["repos"][0]["worktrees"][0]["cached"]
    write(calls, "")
    assert line(box, login) == "fix/login *2 +1 -2\n"
    assert " status " not in calls.read_text()


def test_a_warm_line_starts_no_git_and_watches_no_other_worktree(box, repo, login):
    calls = spy_on_git(box)
    client = box.serve()
    for _ in range(2):
        line(box, login)
        status = client.call("daemon.settle")
    write(calls, "")
    assert line(box, login) == "fix/login *2 +1 -2\n"
    assert calls.read_text() == ""
    assert [tree["path"] for tree in status["repos"][0]["worktrees"]] == [str(login)]
    assert box.ctl(login, "repos", "--json").json["repos"] == []


def test_only_the_latest_repositories_that_a_prompt_passed_through_are_watched(box, repo, client):
    client.call("statusline", path=str(repo))
    client.call("precheck", path=str(repo))
    passed = [box.root / f"passed-{number}" for number in range(17)]
    for path in passed:
        box.git(box.root, "init", "-q", path)
        client.call("statusline", path=str(path))

    def watched():
        return {each["gitDir"] for each in client.call("daemon.settle")["repos"]}

    assert watched() == {f"{path}/.git" for path in (repo, *passed[1:])}
    write(passed[0] / "new")
    assert client.call("statusline", path=str(passed[0]), wait=60)["line"] == "main *1"
    assert watched() == {f"{path}/.git" for path in (repo, passed[0], *passed[2:])}


def test_a_prompt_does_not_wait_for_the_daemon_to_start(box, login, real_starts):
    box.socket.parent.mkdir(mode=0o700)
    # Whoever starts a daemon takes this lock first.
    with open(f"{box.socket}.start", "w") as start_lock:
        fcntl.flock(start_lock, fcntl.LOCK_EX)
        assert line(box, login) == "fix/login *2 +1 -2\n"
        assert not box.log("daemon.unavailable")
        assert not box.socket.exists()
    assert line(box, login) == "fix/login *2 +1 -2\n"
    wait_for_log(box, "daemon.started")


def test_a_failure_shows_nothing_unless_json_is_asked_for(box, repo):
    write(repo / ".git/index", "rubbish")
    for options in ([], ["--no-daemon"]):
        assert line(box, box.home, *options) == ""
        assert line(box, repo, *options) == ""
        assert line(box, box.home, "-C", "missing", *options) == ""
    ran = box.ctl(box.home, "statusline", "--json")
    assert (ran.status, ran.json["error"]["code"]) == (2, "NOT_A_REPO")


@pytest.mark.parametrize(
    ("template", "shown"),
    [
        ("[{id}]", "[login]"),
        ("{{{dirty}}}", "{2}"),
        ("{waiting}{waiting: ({} waiting)}", "0"),
        ("{dirty:%F{red}dirty%f}", "%F{red}dirty%f"),
        ("{ahead:{} ahead of }{target}", "1 ahead of main"),
    ],
)
def test_a_template_is_filled(box, login, template, shown):
    assert line(box, login, "--format", template) == shown + "\n"


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{brnach}", "no field {brnach}; did you mean {branch}?"),
        ("{}", "no field {}; use branch, id"),
        ("{id.__class__}", "no field {id.__class__}"),
        ("{id!r}", "no field {id!r}"),
        ("{branch", "unmatched brace"),
        ("a}", "unmatched brace"),
        ("a\nb", "must be one line"),
        pytest.param("x" * 1001, "over 1000 characters", id="long"),
    ],
)
def test_a_bad_template_is_an_error_even_outside_a_repository(box, repo, client, template, cause):
    ran = box.ctl(box.home, "statusline", "--format", template)
    assert (ran.status, ran.stdout, cause in ran.stderr) == (2, "", True)
    with pytest.raises(RpcError, match=re.escape(cause)):
        client.call("statusline", path=str(repo), format=template)


@pytest.mark.parametrize("seconds", ["-1", "nan", "soon", "61"])
def test_a_bad_time_to_wait_is_an_error(box, repo, seconds):
    ran = box.ctl(repo, "statusline", f"--wait={seconds}")
    assert (ran.status, "give a number from 0 to 60" in ran.stderr) == (2, True)


def test_a_name_is_neither_a_template_nor_a_control_sequence(box, repo):
    tree = box.worktree(repo, "a\x1b[2J\nb", "{id}{}\u202e")
    assert line(box, tree, "--format", "{branch:<{}>} {id}") == "<{id}{}\\u202e> a\\x1b[2J\\nb\n"


@pytest.mark.parametrize("options", [[], ["--no-daemon"]])
def test_only_the_form_for_claude_reads_stdin(box, repo, login, client, options):
    def run(stdin, *args):
        command = f"worktreectl statusline --wait 60 {' '.join([*args, *options])}; cat"
        return box.run("sh", "-c", command, cwd=repo, stdin=stdin).stdout

    session = json.dumps({"workspace": {"current_dir": str(login)}})
    assert run(session, "--claude") == "fix/login *2 +1 -2\n"
    assert run(session) == "main\n" + session
    for odd in ("", "{", "[]", '{"workspace": {"current_dir": 1}}'):
        assert run(odd, "--claude") == "main\n"
