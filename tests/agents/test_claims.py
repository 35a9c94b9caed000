"""`claim` and `release`, and the files that they share with shell scripts."""

import os
import re

import pytest

from tests.support import oracle
from tests.support.sandbox import write

pytestmark = pytest.mark.usefixtures("client")


def claim_files(git_dir):
    return sorted(path.name for path in git_dir.glob(".*"))


def test_the_files_are_those_that_a_script_would_write(box, repo):
    tree = box.worktree(repo)
    write(tree / "f", "stashed\n")
    box.git(tree, "stash")
    write(tree / "deep/größe")
    agent, git_dir = box.stand_in(tree / "deep"), repo / ".git/worktrees/w"
    marker, status, stash = (
        git_dir / name.format(agent.pid)
        for name in (
            ".claude-session-{}",
            ".claude-baseline-{}.status",
            ".claude-baseline-{}.stash",
        )
    )
    index = (git_dir / "index").read_bytes()
    printed = f"MARKER={marker}\nBASELINE_STATUS={status}\nBASELINE_STASH={stash}\n"
    assert agent.ctl("claim").stdout == printed
    assert (git_dir / "index").read_bytes() == index
    started = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\+00:00"
    lines = f"pid={agent.pid}\nstarted={started}\nhost={os.uname().nodename}\ncwd={tree}\n"
    assert re.fullmatch(lines, marker.read_text())
    assert status.read_text() == box.git(tree, "status", "--porcelain=v2", "--branch") + "\n"
    assert stash.read_text() == box.git(tree, "stash", "list") + "\n"
    assert box.ctl(repo, "verdict").verdict == "clear", "a claim is on one worktree"
    released = agent.ctl("release")
    assert (released.status, released.stdout, claim_files(git_dir)) == (0, "", [])


@pytest.mark.parametrize(
    "line",
    [
        "worktreectl claim",
        "worktreectl claim --no-daemon",
        "timeout 60 worktreectl claim",
        'echo "$(worktreectl claim | cat; true)"',
    ],
)
def test_without_an_agent_the_claim_is_the_shells(box, repo, line):
    shell = box.stand_in(repo, "bash")
    assert shell.tell(f"{line} | grep ^MARKER=").endswith(f"-{shell.pid}")
    assert shell.ctl("verdict").verdict == "clear"
    assert box.ctl(repo, "verdict").values("MARKER_PID") == [str(shell.pid)]


def test_an_agents_claim_outlasts_the_shell_that_made_it(box, repo):
    agent = box.stand_in(repo)
    assert agent.tell("/bin/sh -c 'worktreectl claim; true' | head -1").endswith(f"-{agent.pid}")


def test_over_the_socket_the_claim_is_the_callers(repo, client):
    claim = client.call("claim", path=repo)
    verdict = client.call("verdict", path=repo)
    assert claim["pid"] in verdict["signals"]["processes"]["ancestors"]
    assert (verdict["verdict"], verdict["signals"]["drift"]["files"]) == ("clear", False)
    assert [client.call("release", path=repo)["released"] for _ in range(2)] == [True, False]


def test_release_leaves_the_claims_of_others(box, repo):
    one, other = box.stand_in(repo, "bash"), box.stand_in(repo, "zsh")
    one.ctl("claim")
    other.ctl("claim")
    one.ctl("release")
    assert box.ctl(repo, "verdict").values("MARKER_PID") == [str(other.pid)]


def test_what_is_long_dead_or_was_released_by_a_script_is_swept_up(box, repo):
    assert "already stale" in box.ctl(repo, "claim", "--pid", "4000001").stderr
    box.ctl(repo, "claim", "--pid", "4000002")
    write(repo / ".git/.claude-session-4000003")
    for pid in (4000001, 4000003):
        os.utime(repo / f".git/.claude-session-{pid}", (0, 0))
    box.run("sh", "-c", "rm .git/.claude-*-4000002*", cwd=repo)
    shell = box.stand_in(repo, "bash")
    shell.ctl("claim")
    shell.ctl("release")
    assert claim_files(repo / ".git") == [".claude-session-4000003"]


def test_bad_input(box, repo):
    before = oracle.contents(repo)
    for pid in ("0", "-1", "x", "../1", "99999999999"):
        assert box.ctl(repo, "claim", f"--pid={pid}").status == 2
    assert oracle.contents(repo) == before
    answers = {
        (command, where): (ran.status, ran.stdout)
        for command in ("claim", "release", "verdict")
        for where in ("home", "nowhere")
        for ran in [box.ctl(box.root, command, "--project-dir", where)]
    }
    assert answers == {
        ("claim", "home"): (0, "NOT_A_REPO=true\n"),
        ("claim", "nowhere"): (1, ""),
        ("release", "home"): (0, ""),
        ("release", "nowhere"): (0, ""),
        ("verdict", "home"): (0, "NOT_A_REPO=true\n"),
        ("verdict", "nowhere"): (0, "NOT_A_REPO=true\n"),
    }
