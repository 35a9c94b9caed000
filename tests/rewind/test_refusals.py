"""A rewind is refused, and changes nothing, where it could undo work that is not the turn's."""

import pytest

from tests.rewind.turns import Scene, files_in
from tests.support.sandbox import write
from tests.support.sessions import Session


def test_it_waits_for_the_end_of_the_turn(repo, scene):
    scene.session.prompt()
    scene.sh("rm f")
    assert "IN_USE: claude" in scene.refusal()
    scene.session.ask_permission()
    assert "is waiting in repo" in scene.refusal("--dry-run")
    scene.session.finish_turn()
    assert scene.rewind()["restored"] == ["f"]


def test_an_agent_may_rewind_its_own_turn(repo, scene):
    scene.session.prompt()
    scene.session.run("rm f")
    scene.session.run("worktreectl rewind")
    assert scene.status() == []
    assert [each["cause"] for each in scene.turns()] == ["rewind", "prompt"]


def test_a_session_that_came_and_went_during_the_turn_shared_it(box, repo, scene):
    scene.turn("echo first > f")
    other = Session(box, repo)
    other.prompt()
    other.write(repo / "theirs")
    other.send("SessionEnd")
    other.host.kill()
    for words in ((), ("--to", "1")):
        assert "IN_USE" in (refusal := scene.refusal(*words))
        assert "shared repo since turn" in refusal
    start = scene.turn("rm f theirs")
    scene.rewind()
    assert files_in(repo) == start


def test_a_session_that_reached_in_from_another_checkout_shared_it(box, repo, scene):
    other = Session(box, box.worktree(repo))
    other.prompt()
    scene.turn("echo first > f")
    other.write(repo / "theirs")
    other.send("SessionEnd")
    assert "shared repo" in scene.refusal("--to", "1")


def test_a_session_whose_hooks_report_no_prompts_shared_it(box, repo, scene):
    scene.turn("echo first > f")
    other = Session(box, repo)
    other.write(repo / "theirs")
    other.send("SessionEnd")
    other.host.kill()
    for words in ((), ("--to", "1")):
        assert "shared repo" in scene.refusal(*words)
    assert "hooks report no prompts" in scene.turns()[0]["problem"]


@pytest.mark.parametrize("is_prompted", [True, False])
def test_a_session_that_reports_an_edit_only_afterwards_shared_it(box, repo, scene, is_prompted):
    def edit(session, name):
        given = {"file_path": str(write(repo / name))}
        session.send("PostToolUse", tool_name="Write", tool_input=given)

    other = Session(box, box.worktree(repo))
    if is_prompted:
        other.prompt()
    scene.turn("echo first > f")
    edit(scene.session, "ours")
    assert len(scene.turns()) == 1
    edit(other, "theirs")
    other.send("SessionEnd")
    other.host.kill()
    for words in ((), ("--to", "1")):
        assert "shared repo" in scene.refusal(*words)


def test_an_agent_without_hooks_shares_it_while_it_is_there_and_if_it_was(box, repo, scene):
    scene.turn("rm f")
    silent = box.stand_in(repo, "codex")
    assert f"codex (pid {silent.pid}) shared repo" in scene.refusal()
    scene.turn("echo x > x")
    silent.kill()
    assert f"codex (pid {silent.pid}) shared repo" in scene.refusal()


def test_sessions_that_follow_each_other_do_not_share(box, repo, scene):
    start = scene.turn("rm f")
    scene.session.host.kill()
    (second := Scene(box, repo)).turn("echo x > x")
    second.session.host.kill()
    Session(box, repo)
    scene.rewind("--to", "1")
    assert files_in(repo) == start


def test_a_session_that_has_left_for_a_worktree_does_not_share_its_first_checkout(box, repo, scene):
    other = Session(box, repo)
    other.run("touch x", cwd=box.worktree(repo))
    start = scene.turn("rm f")
    other.prompt()
    scene.rewind()
    assert files_in(repo) == start


@pytest.mark.parametrize(
    ("command", "crossed"),
    [
        ("git switch -qc other", "a switch from w to other"),
        ("git switch -q --detach", "a switch from w to a detached HEAD"),
        ("git pull -q --no-rebase --no-edit . main", "a pull"),
        ("git pull -q --rebase . main", "a pull"),
        ("git merge -q --no-edit main", "a merge"),
        ("git rebase -q main", "commits that its reflog does not show"),
        ("git reset -q --hard main", "commits that its reflog does not show"),
    ],
)
def test_it_does_not_cross_other_work_that_git_brought_in(box, repo, command, crossed):
    box.commit(tree := box.worktree(repo), "own")
    box.commit(repo, "theirs")
    scene = Scene(box, tree)
    scene.turn(command)
    start = scene.turn("rm f")
    assert f"RESTORE_FAILED: a rewind of w to turn 1 would cross {crossed}" in scene.refusal(
        "--to=1"
    )
    scene.rewind()
    assert files_in(tree) == start


@pytest.mark.parametrize(
    ("has_main_moved", "command", "crossed"),
    [
        (True, "sync", "a sync"),
        (True, "sync --merge", "a sync"),
        (True, "land --keep", "a landing"),
        (False, "land --keep", "a landing"),
    ],
)
def test_it_does_not_cross_a_sync_or_a_landing(box, repo, has_main_moved, command, crossed):
    scene = Scene(box, box.worktree(repo))
    scene.turn("echo own > own; git add own; git commit -qm own")
    if has_main_moved:
        box.commit(repo, "theirs")
    assert scene.ctl(*command.split()).status == 0
    assert f"would cross {crossed}" in scene.refusal()


def test_it_does_not_cross_a_landing_into_its_checkout_or_the_undo_of_one(box, repo, scene):
    box.commit(box.worktree(repo), "landed")
    scene.turn("echo x > x")
    landed = scene.ctl("land", "w", "--json").json
    assert "would cross a landing" in scene.refusal()
    scene.turn("echo y > y")
    assert scene.ctl("undo", landed["undo"]).status == 0
    assert "would cross an undo" in scene.refusal()


def test_a_paused_merge_must_end_first(box, repo, scene):
    box.commit(box.worktree(repo), "f", "theirs\n")
    box.commit(repo, "f", "ours\n")
    scene.turn("git merge -q w || true")
    assert "RESTORE_FAILED: a merge is paused" in scene.refusal()


def test_a_commit_that_git_has_deleted_is_named(box, repo, scene):
    scene.turn("echo 2 > f; git commit -qa --amend -m again")
    scene.sh("git reflog expire --expire=now --all; git gc -q --prune=now")
    assert "the deletion of the commit" in scene.refusal()
    assert scene.turns()[0]["files"] is None


def test_another_git_at_work_is_waited_for_and_then_named(repo, scene):
    scene.turn("rm f; touch .git/index.lock")
    assert "LOCKED: another git is at work" in scene.refusal()


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--to", "7"], "has no turn 7"),
        (["--to", "0"], "'0' is not a number from `worktreectl rewind --list`"),
        (["--to", "1", "--list"], "not allowed with"),
        (["--list", "--dry-run"], "neither a turn nor a dry run"),
        (["nowhere"], "NOT_FOUND"),
    ],
)
def test_bad_input_is_named(scene, words, said):
    scene.turn("rm f")
    assert said in scene.refusal(*words)


def test_without_turns_the_cause_is_named(box, repo, scene):
    assert "`worktreectl doctor` checks" in scene.refusal()
    box.git(repo, "config", "worktreed.snapshots", "false")
    scene.turn("rm f")
    assert "worktreed.snapshots is false" in scene.refusal()
    assert "worktreed.snapshots is false" in scene.ctl("rewind", "--list").stderr
    assert not (box.state / "snapshots/turns").exists()
