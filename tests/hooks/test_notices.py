"""A session is told, once, when `land`, `sync` or `undo` has changed the checkout under it."""

import json
import re

import pytest

from tests.agents.recorded_session import RecordedSession
from tests.support.hooks import send
from tests.support.sandbox import script, write
from tests.support.sessions import Session, whereabouts

TOLD = "Your uncommitted changes are untouched"


def land(box, tree, name):
    box.commit(tree, name)
    ran = box.ctl(tree, "land", "--keep", "--json")
    assert ran.status == 0, ran
    return ran.json


def told(session):
    """What the model hears before a command that only reads."""
    said = session.send("PreToolUse", tool_name="Bash", tool_input={"command": "ls"})
    if not said:
        return ""
    output = json.loads(said)
    assert list(output) == ["hookSpecificOutput"]
    assert "permissionDecision" not in output["hookSpecificOutput"]
    return output["hookSpecificOutput"]["additionalContext"]


@pytest.mark.parametrize("no_daemon", ["0", "1"])
@pytest.mark.needs_posix_disk
def test_those_who_were_in_the_checkout_are_told_once(box, repo, no_daemon):
    box.env["WORKTREED_NO_DAEMON"] = no_daemon
    tree, before = box.worktree(repo), box.git(repo, "rev-parse", "HEAD")
    box.commit(tree, "new\nline")
    bystander, lander = Session(box, repo), Session(box, repo)
    subagent, elsewhere = bystander.subagent(), Session(box, box.worktree(repo, "other"))
    assert told(bystander) == ""
    lander.run("worktreectl land w")
    latecomer = Session(box, repo)

    notice, after = told(bystander), box.git(repo, "rev-parse", "HEAD")
    assert f"land` moved main from {before[:10]} to {after[:10]} in {repo}" in notice
    assert (TOLD in notice, notice.endswith('It changed "new\\u000aline".')) == (True, True)
    assert told(subagent) == notice
    assert [told(each) for each in (bystander, subagent, lander, elsewhere, latecomer)] == [""] * 5


def test_a_sync_and_each_undo_are_told_and_a_denial_still_stands(box, repo):
    tree = box.worktree(repo)
    in_main, behind = Session(box, repo), Session(box, other := box.worktree(repo, "other"))
    box.commit(other, "own")
    behind.prompt()
    behind.finish_turn()
    landing = land(box, tree, "landed")["undo"]
    sync = box.ctl(repo, "sync", "other", "--json").json["undo"]
    for name in (sync, landing):
        ran = box.ctl(repo, "undo", name)
        assert ran.status == 0, ran
    moves = re.compile(r'`worktreectl ([^`]+)` moved (\w+) .* changed "landed"\.$', re.MULTILINE)
    assert moves.findall(told(behind)) == [("sync", "other"), (f"undo {sync}", "other")]

    write(tree / "f", "someone else's\n")
    command = {"command": f"git -C {tree} reset --hard"}
    said = json.loads(in_main.send("PreToolUse", tool_name="Bash", tool_input=command))
    assert said["hookSpecificOutput"]["permissionDecision"] == "deny"
    reason = said["hookSpecificOutput"]["permissionDecisionReason"]
    assert moves.findall(reason) == [("land", "main"), (f"undo {landing}", "main")]


def test_a_notice_waits_for_an_event_whose_answer_reaches_the_model(box, repo):
    carriers = {
        "claude": ("stop", "prompt"),
        "codex": ("before shell", "after shell"),
        "gemini": ("before shell", "after shell"),
        "copilot": ("stop", "after shell"),
    }
    sessions = [RecordedSession(box, repo, agent) for agent in carriers]
    cursor = box.stand_in(repo, "cursor-agent")

    def from_cursor(name):
        given = {"hook_event_name": name, "conversation_id": "c", "cwd": str(repo), "command": "ls"}
        return send(box, cursor, given, "cursor").json

    from_cursor("sessionStart")
    land(box, box.worktree(repo), "landed")
    for each in sessions:
        answers = [send(box, each.host, each.event(k), each.agent) for k in carriers[each.agent]]
        assert [TOLD in answer.stdout for answer in answers] == [False, True], each.agent
    assert from_cursor("afterShellExecution") == {}
    answer = from_cursor("beforeShellExecution")
    assert (answer["permission"], TOLD in answer["agent_message"]) == ("allow", True)


def test_notices_can_be_turned_off_are_bounded_and_do_not_fail_in_silence(box, repo):
    tree, session = box.worktree(repo), Session(box, repo)
    box.git(repo, "config", "worktreed.notices", "false")
    land(box, tree, "unannounced")
    assert told(session) == ""

    box.git(repo, "config", "--unset", "worktreed.notices")
    for number in range(7):
        land(box, tree, f"file{number}")
    dropped, *kept = told(session).split("\n")
    assert "files not named here may have changed too" in dropped
    assert [line.split()[-1] for line in kept] == [f'"file{number}".' for number in range(2, 7)]

    # A folder is in the way of the file in which the session's next record would be staged.
    (record,) = box.home.glob(f"**/worktreed/sessions/{session.host.pid}")
    write(record.with_name(f".worktreed-partial-{record.name}") / "file")
    assert "could not be told" in str(land(box, tree, "last")["warnings"])
    assert (repo / "last").exists()


def test_files_that_a_landing_brings_are_nobodys_edits_and_never_lost_work(box, repo):
    tree, session = box.worktree(repo), Session(box, repo)
    session.write(repo / "mine")
    # A snapshot is taken when the files have changed and the branch has not yet moved, so that
    # they look like uncommitted work.
    seen = box.root / "seen"
    look = f"env -u GIT_DIR -u GIT_WORK_TREE worktreectl -C {repo} rescue list --json > {seen}"
    hook = f'if [ "$1" = prepared ] && grep -q "refs/heads/main$"; then {look}; fi; exit 0'
    script(repo / ".git/hooks/reference-transaction", hook)
    box.commit(tree, "f", "landed\n")
    landings = []
    session.run("touch mine", meanwhile=lambda: landings.append(land(box, tree, "landed")))
    assert "landed" in json.loads(seen.read_text())["snapshots"][0]["changed"]
    assert whereabouts(box, repo) == {"repo": [session.id]}
    assert box.ctl(repo, "undo", landings[0]["undo"]).status == 0
    assert not (repo / "landed").exists()
    assert box.ctl(repo, "rescue", "list", "--json").json["lost"] == []

    land(box, tree, "again")
    Session(box, repo).write(repo / "theirs")
    write(repo / "landed", "a person's edit\n")
    assert (session.asks("rm landed"), session.asks("rm mine")) == ("deny", "none")


def test_a_session_is_told_when_its_worktree_follows_its_landed_work(box, repo):
    session = Session(box, tree := box.worktree(repo))
    session.prompt()
    session.finish_turn()
    box.commit(tree, "own")
    box.commit(repo, "incoming")
    ran = box.ctl(repo, "land", "w")
    assert "is in it" in ran.stdout, ran
    assert box.git(tree, "rev-parse", "HEAD") == box.git(repo, "rev-parse", "HEAD")
    assert re.search(r'land` moved w from .* It changed "incoming"\.$', told(session))
