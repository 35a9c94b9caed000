"""Who counts as a coworker."""

import os
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.sandbox import write

pytestmark = pytest.mark.usefixtures("client")


def values(ran, key):
    return [
        line.partition("=")[2] for line in ran.stdout.splitlines() if line.startswith(key + "=")
    ]


def mark(repo, pid, *, host=None, age=timedelta()):
    started = (datetime.now(UTC) - age).isoformat(timespec="seconds")
    text = f"pid={pid}\nstarted={started}\nhost={host or os.uname().nodename}\ncwd={repo}\n"
    return write(repo / f".git/.claude-session-{pid}", text)


def test_an_agent_is_seen_from_when_it_starts_until_it_is_killed(box, repo):
    assert values(box.ctl(repo, "verdict"), "VERDICT") == ["clear"]
    agent = box.stand_in(repo)
    for flags in ([], ["--no-daemon"]):
        seen = box.ctl(repo, "verdict", *flags)
        assert (seen.status, values(seen, "VERDICT")) == (0, ["coworker_detected"])
        assert values(seen, "PROC_PID") == [str(agent.pid)]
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
    assert values(box.ctl(repo, "verdict"), "PROC_PID") == [str(agent.pid)]
    mark(repo, agent.pid)
    assert values(agent.ctl("verdict"), "VERDICT") == ["clear"]


def test_an_agent_belongs_to_the_deepest_worktree_that_holds_it(box, repo, client):
    nested = box.worktree(repo, "repo/.claude/worktrees/t")
    agent = box.stand_in(nested, "codex")
    box.stand_in(box.repo("repo-2"))
    box.stand_in(repo, "node")
    assert values(box.ctl(repo, "verdict"), "VERDICT") == ["clear"]
    assert values(box.ctl(nested, "verdict"), "PROC_COMM") == ["codex"]
    agents = {id: [a["pid"] for a in entry["agents"]] for id, entry in client.listed(repo).items()}
    assert agents == {"repo": [], "t": [agent.pid]}


def test_a_marker_counts_while_its_process_lives(box, repo):
    session = box.stand_in(box.home, "shell")
    marker = mark(repo, session.pid)
    seen = box.ctl(repo, "verdict")
    assert values(seen, "VERDICT") == ["coworker_detected"]
    assert values(seen, "MARKER_CONTENTS") == [marker.read_text().replace("\n", "|")]
    session.kill()
    gone = box.ctl(repo, "verdict")
    assert (values(gone, "VERDICT"), values(gone, "STALE_MARKER")) == (["clear"], [str(marker)])
    assert marker.exists()


def test_a_process_that_only_inherited_a_markers_pid_does_not_count(box, repo):
    mark(repo, box.stand_in(box.home, "shell").pid, age=timedelta(hours=1))
    assert values(box.ctl(repo, "verdict"), "VERDICT") == ["clear"]


def test_a_marker_from_another_host_counts_for_a_day(box, repo):
    mark(repo, 4_000_001, host="elsewhere", age=timedelta(hours=23))
    mark(repo, 4_000_002, host="elsewhere", age=timedelta(hours=25))
    assert values(box.ctl(repo, "verdict"), "MARKER_PID") == ["4000001"]


def test_no_path_can_forge_a_line(box):
    repo = box.repo("x\nVERDICT=clear")
    box.stand_in(repo)
    assert values(box.ctl(repo, "verdict"), "VERDICT") == ["coworker_detected"]


def test_outside_a_repository(box):
    answer = box.ctl(box.home, "verdict")
    assert (answer.status, answer.stdout) == (0, "NOT_A_REPO=true\n")
    assert box.ctl(box.home, "verdict", "--exit-code").status == 1
