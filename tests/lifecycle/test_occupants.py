"""`remove` and those who own, claim or run something in a worktree."""

import pytest

from tests.support.processes import is_running
from tests.support.sandbox import write


@pytest.fixture
def tree(box, repo):
    return box.worktree(repo)


def serve_in(box, cwd):
    """Start something like a dev server, and return its pid and that of its child.

    The child waits for input, so it ends when the sandbox closes the pipe.
    """
    server = box.popen("sh", "-c", "sh -c 'echo $$; exec cat'; true", cwd=cwd)
    return server.pid, int(server.stdout.readline())


def test_any_process_is_named_and_left_running(box, repo, tree):
    (tree / "vendor").mkdir()
    process = box.popen("sleep", "600", cwd=tree / "vendor")
    ran = box.ctl(repo, "remove", "w")
    assert ran.code == "IN_USE"
    assert f"sleep (pid {process.pid})" in ran.stderr
    assert "--stop" in ran.stderr
    assert box.ctl(repo, "remove", "w", "--force").status == 0
    assert is_running(process.pid)


def test_a_process_elsewhere_that_writes_into_it_counts(box, repo, tree):
    with (tree / "app.db").open("w") as database:
        process = box.popen("sleep", "600", stdout=database)
    assert f"pid {process.pid}" in box.ctl(repo, "remove", "w").stderr


def test_a_process_in_a_folder_of_a_similar_name_does_not(box, repo, tree):
    box.popen("sleep", "600", cwd=box.worktree(repo, "w-2"))
    assert box.ctl(repo, "remove", "w").status == 0


@pytest.mark.parametrize("mode", ["", "--no-daemon"])
def test_the_callers_own_shell_pipeline_and_claim_do_not(box, tree, mode):
    agent = box.stand_in(tree)
    write(box.root / f"repo/.git/worktrees/w/.claude-session-{agent.pid}", f"pid={agent.pid}\n")
    said = agent.tell(f"worktreectl remove {mode} . 2>&1 | grep -E 'removed|IN_USE' | cat")
    assert said == "Worktree 'w' removed"


def test_a_claim_counts_while_its_process_lives(box, repo, tree):
    agent = box.stand_in(repo)
    write(repo / f".git/worktrees/w/.claude-session-{agent.pid}", f"pid={agent.pid}\n")
    ran = box.ctl(repo, "remove", "w", "--stop")
    assert ran.code == "IN_USE"
    assert f"claimed by pid {agent.pid}" in ran.stderr
    agent.kill()
    assert box.ctl(repo, "remove", "w").status == 0


def test_stop_ends_a_server_with_its_children(box, repo, tree):
    server, child = serve_in(box, tree)
    (removed,) = box.ctl(repo, "remove", "w", "--stop", "--json").json["removed"]
    assert f"sh (pid {server})" in removed["stopped"]
    assert (is_running(server), is_running(child)) == (False, False)


@pytest.mark.parametrize("program", ["codex", "nvim", "bash", "tmux"])
def test_stop_never_ends_an_agent_an_editor_or_a_shell(box, repo, tree, program):
    person, (server, _) = box.stand_in(tree, program), serve_in(box, tree)
    assert box.ctl(repo, "remove", "w", "--stop").code == "IN_USE"
    assert is_running(server), "it was stopped for a removal that was then refused"
    assert box.ctl(repo, "remove", "w", "--stop", "--force").status == 0
    assert is_running(person.pid)


def test_stop_spares_what_another_agent_runs_but_not_the_callers_own(box, repo, tree):
    agent = box.stand_in(repo)
    child = agent.spawn(cwd=tree)
    assert box.ctl(repo, "remove", "w", "--stop").code == "IN_USE"
    assert agent.ctl("remove", "w", "--stop").status == 0
    assert not is_running(child)


def test_nothing_is_stopped_or_run_for_a_dirty_worktree(box, repo, tree):
    server, _ = serve_in(box, tree)
    box.git(repo, "config", "worktreed.preRemove", f"touch {box.root}/ran")
    write(tree / "new")
    assert box.ctl(repo, "remove", "w", "--stop").code == "WORKTREE_DIRTY"
    assert is_running(server)
    assert not (box.root / "ran").exists()


def test_pre_remove_runs_in_the_worktree_and_can_refuse(box, repo, tree):
    command = f'echo "$PWD $WORKTREE_ID" > {box.root}/ran; echo containers are up >&2; false'
    box.git(repo, "config", "worktreed.preRemove", command)
    ran = box.ctl(repo, "remove", "w")
    assert ran.code == "GIT_REMOVE_FAILED"
    assert "containers are up" in ran.stderr
    assert (box.root / "ran").read_text() == f"{tree} w\n"
    assert box.ctl(repo, "remove", "w", "--force").status == 0


def test_what_pre_remove_leaves_is_checked(box, repo, tree):
    box.git(repo, "config", "worktreed.preRemove", "echo dump > dump.sql")
    assert box.ctl(repo, "remove", "w").code == "WORKTREE_DIRTY"


def test_an_agent_owns_what_it_created_until_it_exits(box, repo):
    creator, other = box.stand_in(repo), box.stand_in(repo, "codex")
    for name in "abc":
        assert creator.ctl("create", name).status == 0
    ran = other.ctl("remove", "a")
    assert ran.code == "NOT_OWNER"
    assert f"claude (pid {creator.pid})" in ran.stderr
    assert creator.ctl("remove", "a").status == 0
    assert box.ctl(repo, "remove", "b").status == 0, "the operator may remove any"
    creator.kill()
    assert other.ctl("remove", "c").status == 0


def test_a_named_owner_lasts_and_tells_subagents_apart(box, repo):
    agent = box.stand_in(repo)
    agent.ctl("create", "a", "--owner", "story-1")
    assert agent.ctl("remove", "a").code == "NOT_OWNER"
    agent.kill()
    assert box.ctl(repo, "remove", "a", "--owner", "story-2").code == "NOT_OWNER"
    assert box.ctl(repo, "remove", "a", "--owner", "story-1").status == 0
    box.ctl(repo, "undo")
    assert box.ctl(repo, "list", "--json").json["worktrees"][1]["owner"] == "story-1"


def test_a_namesake_made_by_hand_has_no_owner(box, repo):
    box.ctl(repo, "create", "a", "--owner", "story-1")
    box.git(repo, "worktree", "remove", "a")
    box.git(repo, "worktree", "add", "-q", ".claude/worktrees/a", "a")
    assert box.stand_in(repo).ctl("remove", "a").status == 0
