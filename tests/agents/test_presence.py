"""Who counts as a coworker."""

import fcntl
import json
import os
import sys
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.sandbox import write
from tests.support.users import needs_root, without_privileges
from worktreed.agents import process_cache
from worktreed.agents.catalog import KNOWN_AGENTS

pytestmark = pytest.mark.usefixtures("client")


def mark(repo, pid, *, host=None, age=timedelta()):
    started = (datetime.now(UTC) - age).isoformat(timespec="seconds")
    text = f"pid={pid}\nstarted={started}\nhost={host or os.uname().nodename}\ncwd={repo}\n"
    return write(repo / f".git/.claude-session-{pid}", text)


def test_an_agent_is_seen_from_when_it_starts_until_it_is_killed(box, repo):
    assert box.ctl(repo, "verdict").values("VERDICT") == ["clear"]
    agent = box.stand_in(repo)
    for flags in ([], ["--no-daemon"]):
        seen = box.ctl(repo, "verdict", *flags)
        assert (seen.status, seen.values("VERDICT")) == (0, ["coworker_detected"])
        assert seen.values("PROC_PID") == [str(agent.pid)]
    assert box.ctl(repo, "verdict", "--exit-code").status == 1
    assert f"claude (pid {agent.pid})" in box.ctl(repo, "verdict", "--format", "summary").stdout
    agent.kill()
    assert box.ctl(repo, "verdict", "--exit-code").status == 0


def test_an_old_agent_that_has_just_moved_in_is_seen(box, repo, client):
    agent = box.stand_in(box.home)
    assert client.call("verdict", path=repo)["verdict"] == "clear"
    agent.tell(f"cd {repo}; echo")
    assert client.call("verdict", path=repo)["verdict"] == "coworker_detected"
    assert client.call("verdict", path=repo, pid=agent.pid)["verdict"] == "clear"


def test_an_agent_with_children_is_one_and_never_its_own_coworker(box, repo):
    agent = box.stand_in(repo)
    agent.spawn()
    agent.spawn(box.root / "programs/claude")
    assert box.ctl(repo, "verdict").values("PROC_PID") == [str(agent.pid)]
    mark(repo, agent.pid)
    assert agent.ctl("verdict").values("VERDICT") == ["clear"]


def test_an_agent_belongs_to_the_deepest_worktree_that_holds_it(box, repo, client):
    nested = box.worktree(repo, "repo/.claude/worktrees/t")
    agent = box.stand_in(nested, "codex")
    box.stand_in(box.repo("repo-2"))
    box.stand_in(repo, "node")
    assert box.ctl(repo, "verdict").values("VERDICT") == ["clear"]
    assert box.ctl(nested, "verdict").values("PROC_COMM") == ["codex"]
    agents = {id: [a["pid"] for a in entry["agents"]] for id, entry in client.listed(repo).items()}
    assert agents == {"repo": [], "t": [agent.pid]}


def test_a_marker_counts_while_its_process_lives(box, repo):
    session = box.stand_in(box.home, "shell")
    marker = mark(repo, session.pid)
    seen = box.ctl(repo, "verdict")
    assert seen.values("VERDICT") == ["coworker_detected"]
    assert seen.values("MARKER_CONTENTS") == [marker.read_text().replace("\n", "|")]
    session.kill()
    gone = box.ctl(repo, "verdict")
    assert (gone.values("VERDICT"), gone.values("STALE_MARKER")) == (["clear"], [str(marker)])
    assert marker.exists()


def test_a_process_that_only_inherited_a_markers_pid_does_not_count(box, repo):
    mark(repo, box.stand_in(box.home, "shell").pid, age=timedelta(hours=1))
    assert box.ctl(repo, "verdict").values("VERDICT") == ["clear"]


def test_a_marker_from_another_host_counts_for_a_day(box, repo):
    mark(repo, 4_000_001, host="elsewhere", age=timedelta(hours=23))
    mark(repo, 4_000_002, host="elsewhere", age=timedelta(hours=25))
    assert box.ctl(repo, "verdict").values("MARKER_PID") == ["4000001"]


def test_no_path_can_forge_a_line(box):
    repo = box.repo("x\nVERDICT=clear")
    box.stand_in(repo)
    assert box.ctl(repo, "verdict").values("VERDICT") == ["coworker_detected"]


def test_outside_a_repository(box):
    answer = box.ctl(box.home, "verdict")
    assert (answer.status, answer.stdout) == (0, "NOT_A_REPO=true\n")
    assert box.ctl(box.home, "verdict", "--exit-code").status == 1


@pytest.mark.parametrize(
    "name",
    "claude codex gemini cursor-agent aider opencode goose amp copilot .claude-wrapped".split(),
)
def test_each_agent_is_seen_and_listed(box, repo, client, name):
    agent, shown = box.stand_in(repo, name), name.removeprefix(".").removesuffix("-wrapped")
    assert box.ctl(repo, "verdict").values("PROC_COMM") == [shown]
    no_state = {"state": "unknown", "stateSince": None, "detail": None, "task": None}
    assert client.listed(repo)["repo"]["agents"] == [
        {"name": shown, "pid": agent.pid, "cwd": str(repo), "session": None, **no_state}
    ]


def test_a_setting_adds_an_agent(box, repo):
    box.stand_in(repo, "crush")
    assert box.ctl(repo, "verdict").verdict == "clear"
    box.git(repo, "config", "--add", "worktreed.agent", "crush")
    assert box.ctl(repo, "verdict").values("PROC_COMM") == ["crush"]


def test_a_process_that_becomes_an_agent_by_exec_is_seen(box, repo):
    box.stand_in(box.home)
    shell = box.stand_in(repo, "bash")
    assert box.ctl(repo, "verdict").verdict == "clear"
    shell.tell(f"exec {box.root}/programs/claude -c 'echo; read _'")
    assert box.ctl(repo, "verdict").values("PROC_PID") == [str(shell.pid)]


def test_the_background_sweep_hides_no_agent(box, repo, client):
    agent, shell = box.stand_in(box.home), box.stand_in(box.home, "bash")
    client.call("verdict", path=repo)
    client.call("daemon.settle")
    agent.tell(f"cd {repo}; echo")
    shell.tell(f"cd {repo}; exec {box.root}/programs/claude -c 'echo; read _'")
    newcomer = box.stand_in(repo, "codex")
    seen = client.call("verdict", path=repo)["signals"]["processes"]["others"]
    assert {each["pid"] for each in seen} == {agent.pid, shell.pid, newcomer.pid}


def test_a_bystander_is_old_and_neither_an_agent_nor_a_shell(box, repo, monkeypatch):
    lock = os.open(write(box.root / "lock"), os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    # Like direnv: a compiled program that waits in the checkout, and then execs an agent.
    waits = ("flock", "--no-fork", box.root / "lock")
    wrapper = box.popen(*waits, box.root / "programs/claude", "-c", "echo; read _", cwd=repo)
    pids = {
        "elsewhere": box.popen("sleep", "600").pid,
        "wrapper": wrapper.pid,
        "shell": box.stand_in(box.home, "bash").pid,
        "agent": box.stand_in(box.home).pid,
    }
    processes = process_cache.ProcessCache(KNOWN_AGENTS)

    def passed_over(young_s):
        monkeypatch.setattr(process_cache, "_YOUNG_S", young_s)
        processes.sweep()
        skipped = processes.bystanders(lambda cwd: cwd == str(repo))
        return [name for name, pid in pids.items() if str(pid) in skipped]

    assert passed_over(young_s=3600) == []
    assert passed_over(young_s=-3600) == ["elsewhere", "wrapper"]
    os.close(lock)
    wrapper.stdout.readline()
    assert str(wrapper.pid) not in processes.bystanders(lambda cwd: cwd == str(repo))
    processes.swept_at -= 3600
    assert processes.bystanders(lambda cwd: False) == set()


def test_two_agents_under_one_shell_see_each_other(box, repo):
    box.stand_in(box.home)
    terminal, claude = box.stand_in(repo, "tmux"), box.root / "programs/claude"
    first = terminal.spawn(claude)
    seen = terminal.tell(f"{claude} -c 'worktreectl verdict | grep ^PROC_PID | paste -s'")
    assert seen == f"PROC_PID={first}"


def test_the_sessions_that_an_agent_starts_are_each_their_own(box, repo):
    tree, orchestrator = box.worktree(repo), box.stand_in(repo)
    claude = box.root / "programs/claude"
    first = orchestrator.spawn(claude, tree)
    second = f"(cd {tree}; exec {claude} -c 'worktreectl verdict | grep ^PROC_PID | paste -s')"
    assert orchestrator.tell(second) == f"PROC_PID={first}"
    assert orchestrator.ctl("verdict", "-C", tree).verdict == "clear"
    box.ctl(tree, "claim", "--pid", str(first))
    assert orchestrator.ctl("verdict", "-C", tree).values("MARKER_PID") == [str(first)]


def test_a_launcher_and_its_child_are_one_from_inside_too(box, repo):
    box.stand_in(box.home, "codex")
    runs = f"subprocess.run(['{box.root}/programs/codex', '-c', 'worktreectl list --json; true'])"
    launcher = box.popen(
        sys.executable, write(box.root / "codex", f"import subprocess; {runs}"), cwd=repo
    )
    (agent,) = json.loads(launcher.communicate()[0])["worktrees"][0]["agents"]
    assert agent["pid"] == launcher.pid


@pytest.mark.parametrize("remover", ["git worktree", "worktreectl"])
def test_an_agent_left_in_a_removed_worktree_is_not_in_the_main_one(box, repo, remover):
    box.stand_in(tree := box.worktree(repo, "repo/.claude/worktrees/t"))
    box.run(*remover.split(), "remove", "--force", tree, cwd=repo)
    assert box.ctl(repo, "verdict").verdict == "clear"


def test_a_zombie_is_neither_an_agent_nor_a_claim(box, repo):
    box.stand_in(box.home)
    agent = box.popen(box.root / "programs/claude", "-c", "echo; read _", cwd=repo)
    agent.stdout.readline()
    box.ctl(repo, "claim", "--pid", str(agent.pid))
    seen = box.ctl(repo, "verdict")
    assert seen.values("PROC_PID") == seen.values("MARKER_PID") == [str(agent.pid)]
    agent.kill()
    os.waitid(os.P_PID, agent.pid, os.WEXITED | os.WNOWAIT)
    os.kill(agent.pid, 0)
    assert box.ctl(repo, "verdict").verdict == "clear"


@pytest.mark.parametrize("part", [0, 1], ids=["boot", "start"])
def test_our_claim_is_tied_to_one_boot_and_start_of_its_process(box, repo, part):
    session = box.stand_in(box.home, "odd) Z (name")
    box.ctl(repo, "claim", "--pid", str(session.pid))
    assert box.ctl(repo, "verdict").verdict == "coworker_detected"
    file = repo / f".git/.worktreed-claim-{session.pid}"
    identity = json.loads(file.read_text())
    birth = identity["birth"].split("/")
    birth[part] += "0"
    file.write_text(json.dumps({**identity, "birth": "/".join(birth)}))
    assert box.ctl(repo, "verdict").verdict == "clear"


@pytest.mark.parametrize(
    "content", ["", "pid=1\nstar", "\udcff\0\udcfe", "started=9999999999\n", "x" * 100_000, None]
)
def test_a_torn_or_foreign_marker_is_judged_by_the_pid_in_its_name(box, repo, content):
    live = box.stand_in(box.home, "shell").pid
    for name in (live, 4_000_001, 0, "notes", "12.tmp"):
        path = repo / f".git/.claude-session-{name}"
        os.mkfifo(path) if content is None else write(path, content)
    seen = box.ctl(repo, "verdict")
    assert (seen.verdict, seen.values("MARKER_PID")) == ("coworker_detected", [str(live)])
    assert len(seen.values("STALE_MARKER")) == 2


def test_processes_that_come_and_go_never_fail_it(box, repo, client):
    box.popen("sh", "-c", "while :; do /bin/true; done", cwd=repo)
    assert {client.call("verdict", path=repo)["verdict"] for _ in range(100)} == {"clear"}


HIDES = "import ctypes; ctypes.CDLL(None).prctl(4, 0); print(flush=True); input()"


def test_an_agent_that_denies_access_makes_the_scan_blind(box, repo):
    # The agents of other tests are hidden from this caller too, and only the first few are named.
    box.git(repo, "config", "worktreed.agent", "a-secretive")
    agent = box.popen(sys.executable, write(box.root / "a-secretive", HIDES), cwd=repo)
    agent.stdout.readline()
    argv = without_privileges("worktreectl", "verdict", "--no-daemon", "--exit-code")
    ran = box.run(*argv, cwd=repo, check=False)
    assert (ran.status, ran.values("BLIND_SIGNALS")) == (1, ["processes"])
    assert f"a-secretive (pid {agent.pid})" in ran.values("BLIND_REASON")[0]


IN_A_NAMESPACE = ("unshare", "--pid", "--fork", "--mount-proc")


@needs_root
def test_from_a_pid_namespace_the_daemon_still_sees_everyone(box, repo):
    agent = box.stand_in(repo)
    seen = box.run(*IN_A_NAMESPACE, "worktreectl", "verdict", cwd=repo)
    assert (seen.values("PROC_PID"), seen.values("BLIND_SIGNALS")) == ([str(agent.pid)], [""])
    assert seen.values("SELF_PID") != ["1"]
    assert agent.tell(f"{' '.join(IN_A_NAMESPACE)} worktreectl verdict | grep ^VERDICT=") == (
        "VERDICT=clear"
    )


@needs_root
def test_inside_a_pid_namespace_the_scan_is_blind_and_claims_still_count(box, repo):
    def inside(*words, env=None):
        return box.run(*IN_A_NAMESPACE, "worktreectl", "--no-daemon", *words, cwd=repo, env=env)

    agent = box.stand_in(repo)
    seen = inside("verdict")
    assert (seen.verdict, seen.values("BLIND_SIGNALS")) == ("clear", ["processes"])
    inside("claim", env={"CLAUDE_PID": agent.pid})
    assert inside("verdict").values("MARKER_PID") == [str(agent.pid)]
    own = inside("verdict", env={"CLAUDE_PID": agent.pid})
    assert (own.verdict, own.values("DRIFT_FILES")) == ("clear", ["false"])
    agent.kill()
    assert box.ctl(repo, "verdict").verdict == "clear"
    inside("claim")
    assert box.ctl(repo, "verdict").values("MARKER_PID") == ["1"]
