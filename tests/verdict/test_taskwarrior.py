"""Claims made in the real taskwarrior."""

import shutil

import pytest

from tests.support import oracle
from tests.support.sandbox import script, write
from tests.support.users import needs_program

pytestmark = needs_program("task")

UDAS = "".join(f"uda.{name}.type=string\n" for name in ("agent", "host", "branch", "worktree"))


@pytest.fixture
def task(box):
    write(box.home / ".taskrc", f"confirmation=no\n{UDAS}uda.pid.type=numeric\n")
    return lambda *words, **options: box.run("task", *words, **options).stdout


def start(task, *attributes, **options):
    task("add", "some work", *attributes, **options)
    task("+LATEST", "start", **options)


def test_an_active_claim_counts_until_it_is_stopped(box, repo, task):
    task("add", "not started", "project:repo", "agent:other")
    for project in ("repo-web", "repo.sub", "Repo"):
        start(task, f"project:{project}", "agent:other")
    assert box.ctl(repo, "verdict", "--exit-code").verdict == "clear"
    start(task, "project:repo", "agent:claude-12345678", "branch:t", "pid:4000001")
    ran = box.ctl(repo, "verdict")
    assert ran.verdict == "coworker_detected"
    fields = [ran.values(f"TW_CLAIM_{key}") for key in ("TASK", "AGENT", "BRANCH", "HOST", "PID")]
    assert fields == [["5"], ["claude-12345678"], ["t"], [""], ["4000001"]]
    assert "task 5 is active" in box.ctl(repo, "verdict", "--format", "summary").stdout
    task("5", "stop")
    assert box.ctl(repo, "verdict").verdict == "clear"


def test_the_callers_own_claim_does_not(box, repo, task):
    start(task, "project:repo", "agent:claude-12345678")
    named = box.ctl(repo, "verdict", "--self-agent", "claude-12345678")
    assert (named.verdict, named.values("OWN_CLAIM_TASK")) == ("clear", ["1"])
    assert (
        box.ctl(repo, "verdict", env={"CLAUDE_CODE_SESSION_ID": "12345678-ab"}).verdict == "clear"
    )


def test_a_claim_that_names_a_worktree_counts_only_there(box, repo, task):
    tree = box.worktree(repo, "repo/data/w")
    start(task, "project:repo", "agent:other", f"worktree:{tree}")
    assert [box.ctl(each, "verdict").verdict for each in (repo, tree)] == [
        "clear",
        "coworker_detected",
    ]


@pytest.mark.parametrize("how", ["TASKDATA", "include", "TASKRC"])
def test_changes_are_seen_wherever_the_data_is(box, repo, task, how):
    assert box.ctl(repo, "verdict", "--exit-code").verdict == "clear"
    other = write(box.home / "other.rc", f"{UDAS}data.location = ~/moved # a comment\n")
    env = {"TASKDATA": {how: box.root / "data"}, "TASKRC": {how: other}}.get(how)
    if how == "include":
        write(box.home / ".taskrc", "include ~/other.rc\n")
    assert box.ctl(repo, "verdict", env=env).verdict == "clear"
    start(task, "project:repo", env=env)
    assert box.ctl(repo, "verdict", env=env).verdict == "coworker_detected"


def test_a_claim_for_another_clone_of_the_same_name_does_not(box, repo, task):
    start(task, "project:repo", "agent:other", f"worktree:{box.repo('other/repo')}")
    assert box.ctl(repo, "verdict").verdict == "clear"


def test_a_relative_data_location_counts_from_the_caller(box, repo, task):
    namesake, env = box.repo("other/repo"), {"TASKDATA": "data"}
    start(task, "project:repo", env=env, cwd=repo)
    verdicts = [box.ctl(each, "verdict", env=env).verdict for each in (namesake, repo)]
    assert verdicts == ["clear", "coworker_detected"]


def test_a_control_character_in_a_task_stays_text(box, repo, task):
    start(task, "project:repo", "red\x1b[31m")
    shown = box.ctl(repo, "verdict", "--format", "summary").stdout
    assert "some work red\\x1b[31m" in shown


def test_reading_changes_nothing_and_runs_no_hook(box, repo, task):
    task("add", "done")
    start(task, "project:repo")
    task("add", "daily", "recur:daily", "due:yesterday")
    task("1", "done", "rc.gc=off", "rc.recurrence=off")
    script(box.home / ".task/hooks/on-launch", f"touch {box.home}/.task/hooked")
    before = oracle.contents(box.home / ".task")
    assert box.ctl(repo, "verdict").values("TW_CLAIM_TASK") == ["2"]
    assert oracle.contents(box.home / ".task") == before


def test_where_it_was_never_set_up_nothing_is_made_and_nothing_is_blind(box, repo):
    ran = box.ctl(repo, "verdict", "--exit-code")
    assert (ran.verdict, ran.values("TW_SCAN_METHOD")) == ("clear", ["unavailable"])
    write(box.home / ".taskrc", "")
    ran = box.ctl(repo, "verdict", "--exit-code")
    assert (ran.verdict, ran.values("TW_SCAN_METHOD")) == ("clear", ["task"])
    assert not (box.home / ".task").exists()


def wrap_task(box, body):
    script(box.root / "wrapped/task", body)
    box.env["PATH"] = f"{box.root / 'wrapped'}:{box.env['PATH']}"


def test_it_runs_again_only_when_its_data_has_changed(box, repo, task):
    start(task, "project:elsewhere")
    calls = write(box.root / "calls", "")
    wrap_task(
        box, f'case "$*" in *export) echo >> {calls};; esac; exec {shutil.which("task")} "$@"'
    )
    client = box.serve()
    for _ in range(3):
        assert client.call("verdict", path=repo)["verdict"] == "clear"
    assert calls.read_text() == "\n"
    start(task, "project:repo")
    client.call("daemon.settle")
    calls.write_text("")
    assert client.call("verdict", path=repo)["verdict"] == "coworker_detected"
    assert calls.read_text() == ""


@pytest.mark.parametrize(
    "body",
    ["sleep 600", "echo rubbish", "echo '[1]'", "echo '{}'", "printf '\\377'", "exit 3", ":"],
)
def test_a_task_that_hangs_or_prints_rubbish_is_blind(box, repo, task, body):
    wrap_task(box, body)
    agent = box.stand_in(repo)
    ran = box.ctl(repo, "verdict", env={"WORKTREED_TASK_TIMEOUT": "0.3"})
    assert (ran.verdict, ran.values("PROC_PID")) == ("coworker_detected", [str(agent.pid)])
    assert ran.values("BLIND_SIGNALS") == ["taskwarrior"]
