"""Which sessions are running, and which checkouts each one is in."""

import json

import pytest

from tests.support.hooks import event, send
from tests.support.processes import is_running
from tests.support.sandbox import script, write
from tests.support.sessions import Session, codex_daemon, listed, whereabouts


def claimed(repo):
    markers = repo.glob(".git/**/.claude-session-*")
    return sorted("repo" if each.parent.name == ".git" else each.parent.name for each in markers)


def test_each_session_is_listed_once_with_a_live_pid(box, repo):
    first = Session(box, repo)
    second = Session(box, repo, first.host)
    first.subagent()
    silent, person = box.stand_in(repo, "aider"), box.stand_in(repo, "bash")
    person.ctl("claim")
    assert [(a["name"], a["pid"], a["session"]) for a in listed(box, repo)["repo"]] == [
        ("claude", first.host.pid, first.id),
        ("claude", first.host.pid, second.id),
        ("aider", silent.pid, None),
        ("claim", person.pid, None),
    ]
    first.host.kill()
    assert whereabouts(box, repo) == {"repo": [None, None]}


def test_a_session_in_an_editor_is_named_after_its_agent(box, repo):
    session = Session(box, repo, box.stand_in(box.home, "editor"), format="codex")
    assert [(a["name"], a["pid"], a["cwd"], a["session"]) for a in listed(box, repo)["repo"]] == [
        ("codex", session.host.pid, str(repo), session.id)
    ]


def test_a_session_is_where_it_works_and_not_where_its_process_began(box, repo):
    stays, moves = Session(box, repo), Session(box, repo)
    stays.write(repo / "f")
    write(repo / "notes", "a person's\n")
    moves.run("worktreectl create mine --base HEAD")
    mine = repo / ".claude/worktrees/mine"
    assert stays.asks("git switch -c x") == "deny"
    moves.write(mine / "f")
    assert whereabouts(box, repo) == {"repo": [stays.id], "mine": [moves.id]}
    assert claimed(repo) == ["mine", "repo"]
    assert stays.host.ctl("verdict").verdict == "drift_detected"
    assert stays.asks("git reset --hard && git switch -c x") == "none"
    assert moves.asks("git reset --hard") == "deny"


@pytest.mark.parametrize("read", ["git log", "ls -la && cat f | wc -l", "grep -r one . >/dev/null"])
def test_a_read_takes_no_checkout_and_gives_up_none(box, repo, read):
    other, session = box.worktree(repo), Session(box, repo)
    session.run(read, other)
    assert (whereabouts(box, repo), claimed(repo)) == ({"repo": [session.id]}, ["repo"])


WAYS_TO_EDIT = {
    "a tool": lambda session, tree: session.write(tree / "f"),
    "a redirection": lambda session, tree: session.run(f"echo more >> {tree}/f"),
    "a script": lambda session, tree: session.run("perl -e 'system q(echo 1 > f)'", tree),
    "a deletion": lambda session, tree: session.run("perl -e 'system q(rm f)'", tree),
}


@pytest.mark.parametrize("way", WAYS_TO_EDIT)
def test_a_session_holds_each_checkout_until_its_edits_there_are_committed(box, repo, way):
    one, two, session = box.worktree(repo, "one"), box.worktree(repo, "two"), Session(box, repo)
    session.run("true")
    WAYS_TO_EDIT[way](session, one)
    assert whereabouts(box, repo) == {"one": [session.id]}
    session.write(two / "new")
    assert whereabouts(box, repo) == {"one": [session.id], "two": [session.id]}
    assert Session(box, one).asks("git reset --hard") == "deny"
    assert box.ctl(repo, "remove", "one").code == "WORKTREE_DIRTY"

    box.git(one, "commit", "-qam", "by a person")
    write(one / "f", "a person's next edit\n")
    assert session.id not in whereabouts(box, repo)["one"]
    session.send("SessionEnd")
    assert "two" not in claimed(repo)


def test_hooks_that_report_no_edits_keep_a_session_where_files_have_changed(box, repo):
    other, session = box.worktree(repo), Session(box, repo)
    write(repo / "f", "by a tool that has no hook\n")
    assert session.asks("make", other) == "none"
    assert whereabouts(box, repo) == {"repo": [session.id], "w": [session.id]}


def test_a_command_that_works_in_two_checkouts_puts_the_session_in_both(box, repo):
    box.worktree(repo, "one"), box.worktree(repo, "two")
    session = Session(box, repo)
    session.run("cd ../one && perl -e 1 && cd ../two && perl -e 1")
    assert whereabouts(box, repo) == {"one": [session.id], "two": [session.id]}


def test_work_in_a_submodule_or_outside_every_checkout_is_no_departure(box, repo):
    submodule, session = box.submodule(repo), Session(box, repo)
    for path in (box.home / "notes", submodule / "f"):
        session.write(path)
        assert whereabouts(box, repo) == {"repo": [session.id]}


def test_a_subagent_brings_its_session_to_a_checkout_and_leaves_its_edits_with_it(box, repo):
    session = Session(box, repo)
    idle, busy = (session.subagent(box.worktree(repo, name)) for name in ("idle", "busy"))
    busy.write(busy.cwd / "f")
    assert sorted(whereabouts(box, repo)) == claimed(repo) == ["busy", "idle", "repo"]
    for subagent in (idle, busy):
        subagent.send("SubagentStop")
    assert sorted(whereabouts(box, repo)) == claimed(repo) == ["busy", "repo"]
    session.send("SessionEnd")
    session.send("PostToolUse", tool_name="Bash", tool_input={"command": "ls"})
    assert (whereabouts(box, repo), claimed(repo)) == ({"repo": [None]}, [])


def test_a_session_follows_its_agent_into_a_checkout_that_the_agent_enters(box, repo):
    other, session = box.worktree(repo), Session(box, repo)
    session.host.move_to(other)
    session.run("ls", other)
    assert whereabouts(box, repo) == {"w": [session.id]}


def test_a_gemini_session_whose_id_changes_stays_one_session(box, repo):
    write(repo / "f", "edited\n")
    gemini = box.stand_in(repo, "gemini")
    send(box, gemini, event("SessionStart", repo, "first", transcript_path="/chat.jsonl"), "gemini")
    tool = {"tool_name": "run_shell_command", "tool_input": {"command": "git reset --hard"}}
    later = event("BeforeTool", repo, "second", transcript_path="/chat.jsonl", **tool)
    assert send(box, gemini, later, "gemini").json == {}
    assert whereabouts(box, repo) == {"repo": ["first"]}


def test_an_agent_and_the_agent_that_it_launched_are_coworkers(box, repo):
    parent = Session(box, repo)
    parent.write(repo / "f")
    box.stand_in(box.home, "codex").kill()
    given = write(box.root / "event", json.dumps(parent_wipe(repo)))
    child = f"{box.private}/programs/codex -c 'worktreectl hook codex < {given}; exit'"
    assert f"claude (pid {parent.host.pid})" in parent.host.tell(child)

    parent.host.kill()
    without_hooks = box.stand_in(repo)
    assert f"claude (pid {without_hooks.pid})" in without_hooks.tell(child)


def parent_wipe(repo):
    tool = {"tool_name": "Bash", "tool_input": {"command": "git reset --hard"}}
    return event("PreToolUse", repo, "child", **tool)


def test_a_session_that_starts_while_a_change_holds_the_lock_is_not_kept_waiting(box, repo):
    gate = box.gate()
    hook = script(repo / ".git/hooks/reference-transaction", f"rm $0; {gate.shell}")
    box.serve()
    creating = box.popen("worktreectl", "create", "slow", cwd=repo)
    gate.wait()
    assert not hook.exists()
    session = Session(box, repo)
    assert (repo / f".git/.claude-session-{session.host.pid}").exists()
    gate.open()
    assert creating.wait() == 0


def test_a_subscriber_sees_a_session_move(box, repo, client):
    other, session = box.worktree(repo), Session(box, repo)
    client.call("subscribe", path=repo)
    session.run("perl -e 1", other)
    occupied = None
    while occupied != ["w"]:
        changed = client.receive()["params"]
        occupied = [each["id"] for each in changed["worktrees"] if each["agents"]]
    assert changed["worktrees"][1]["agents"][0]["session"] == session.id


@pytest.mark.parametrize("content", ["", "{", '{"format": 99}', '{"birth": 1}', "[]"])
def test_a_damaged_record_leaves_the_process_to_stand_for_its_session(box, repo, content):
    session = Session(box, repo)
    write(box.state / f"sessions/{session.host.pid}", content)
    assert whereabouts(box, repo) == {"repo": [None]}
    session.write(repo / "f")
    assert whereabouts(box, repo) == {"repo": [session.id]}


def window_session(box, daemon, cwd):
    window = box.stand_in(cwd, "codex")
    return window, Session(box, cwd, daemon, format="codex")


def test_a_shared_daemon_is_no_agent_and_its_session_ends_with_the_window(box, repo):
    tree = box.worktree(repo)
    window, session = window_session(box, daemon := codex_daemon(box, tree), tree)
    assert [(a["name"], a["pid"]) for a in listed(box, repo)["w"]] == [("codex", window.pid)]
    write(tree / "f", "edited\n")
    assert session.asks("git add -A") == "none"
    assert daemon.ctl("verdict").verdict == "drift_detected"
    box.git(tree, "checkout", "f")
    assert box.ctl(repo, "remove", "w").code == "IN_USE"
    window.kill()
    assert listed(box, repo) == {}
    assert box.ctl(repo, "remove", "w").status == 0


@pytest.mark.parametrize("opened_together", [False, True])
def test_two_windows_of_one_daemon_are_coworkers(box, repo, opened_together):
    daemon = codex_daemon(box, box.home)
    windows = [box.stand_in(repo, "codex") for _ in range(1 + opened_together)]
    first = Session(box, repo, daemon, format="codex")
    assert whereabouts(box, repo) == {"repo": [first.id] + [None] * opened_together}
    first.write(repo / "f")
    windows += [] if opened_together else [box.stand_in(repo, "codex")]
    second = Session(box, repo, daemon, format="codex")
    assert {a["pid"] for a in listed(box, repo)["repo"]} == {each.pid for each in windows}
    assert second.asks("git reset --hard") == "deny"
    daemon.tell(f"export CODEX_THREAD_ID={second.id}; echo")
    others = daemon.ctl("verdict", "-C", repo, "--json").json["signals"]["processes"]["others"]
    assert [each["session"] for each in others] == [first.id]

    windows[0].kill()
    # If the windows cannot be told apart, the session with edits stays until its end is reported.
    assert second.asks("git reset --hard") == ("deny" if opened_together else "none")
    first.send("SessionEnd")
    assert second.asks("git reset --hard") == "none"


def test_a_new_conversation_in_a_window_replaces_the_earlier_one(box, repo):
    _, earlier = window_session(box, daemon := codex_daemon(box, repo), repo)
    earlier.write(repo / "f")
    later = Session(box, repo, daemon, format="codex")
    assert whereabouts(box, repo) == {"repo": [later.id]}
    assert later.asks("git add -A") == "none"


def test_a_session_that_works_on_after_its_window_has_closed_is_back(box, repo):
    window, session = window_session(box, codex_daemon(box, repo), repo)
    window.kill()
    session.write(repo / "f")
    assert [(a["pid"], a["session"]) for a in listed(box, repo)["repo"]] == [
        (session.host.pid, session.id)
    ]


def test_a_server_that_a_shared_daemon_started_may_be_stopped_once_its_sessions_are_over(box, repo):
    tree = box.worktree(repo)
    window, _ = window_session(box, daemon := codex_daemon(box, repo), repo)
    server = daemon.spawn(cwd=tree)
    assert box.ctl(repo, "remove", "w", "--stop").code == "IN_USE"
    window.kill()
    assert box.ctl(repo, "remove", "w", "--stop").status == 0
    assert not is_running(server)


@pytest.mark.needs_posix_disk
def test_a_session_whose_worktree_is_removed_is_not_in_the_next_one_of_that_name(box, repo):
    session = Session(box, repo)
    session.run("worktreectl create task --base HEAD")
    session.run("perl -e 1", tree := repo / ".claude/worktrees/task")
    session.run("worktreectl remove task --delete-branch")
    assert whereabouts(box, repo) == {"repo": [session.id]}
    assert box.ctl(repo, "create", "task", "--base", "HEAD").status == 0
    write(tree / "f", "a person's\n")
    assert whereabouts(box, repo) == {"repo": [session.id]}
    assert session.asks("git reset --hard", tree) == "deny"


def test_a_cleared_session_ends_even_if_its_end_is_not_reported(box, repo):
    earlier = Session(box, repo)
    earlier.write(repo / "f")
    later = Session(box, repo, earlier.host, start=False)
    later.send("SessionStart", source="clear")
    assert (whereabouts(box, repo), claimed(repo)) == ({"repo": [later.id]}, ["repo"])


def test_an_edit_whose_end_is_not_reported_still_holds_its_checkout(box, repo):
    other, session = box.worktree(repo), Session(box, repo)
    session.run("ls")
    session.send("PreToolUse", tool_name="Write", tool_input={"file_path": f"{repo}/f"})
    write(repo / "f", "edited\n")
    session.write(other / "f")
    assert whereabouts(box, repo) == {"repo": [session.id], "w": [session.id]}


def test_a_session_stays_where_only_a_part_of_its_edits_is_committed(box, repo):
    other, session = box.worktree(repo), Session(box, repo)
    session.edit(repo / "f", "one", "two")
    box.git(repo, "add", "f")
    session.edit(repo / "f", "two", "three")
    session.write(other / "f")
    box.git(repo, "commit", "-qm", "the staged part")
    assert whereabouts(box, repo) == {"repo": [session.id], "w": [session.id]}


@pytest.mark.parametrize(
    "name", ["\ud800", "nul\0", "long" * 2000], ids=["surrogate", "nul", "long"]
)
def test_an_edit_of_a_path_that_cannot_exist_is_passed_over(box, repo, name):
    session = Session(box, repo)
    session.use("Write", {"file_path": f"{repo}/{name}", "content": ""}, lambda: None)
    assert not box.log("hook.crashed")
    assert "WARNING" not in box.ctl(repo, "verdict").stdout
