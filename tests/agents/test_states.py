"""A session's state and detail, as they follow from recorded events and the agent's own files."""

import json
import time

import pytest

from tests.agents.recorded_session import RecordedSession
from tests.support.hooks import send
from tests.support.processes import DEADLINE_S, wait_for_exit
from tests.support.recorded_events import load_turns
from tests.support.sandbox import write
from tests.support.sessions import listed
from worktreed.agents import current_state, live_sessions

AGENTS = ["claude", "codex", "gemini", "copilot"]


@pytest.fixture
def start(box, repo):
    """Start a session of an agent, and send these events."""

    def start(agent, *kinds):
        session = RecordedSession(box, repo, agent)
        session.send(*kinds)
        return session

    return start


def state_after(seconds, monkeypatch):
    """The state of the only session, as the daemon would work it out that much later."""
    (session,) = live_sessions.all_running_sessions()[0]
    later = type("Clock", (), {"time": staticmethod(lambda: time.time() + seconds)})
    monkeypatch.setattr(current_state, "time", later)
    return current_state.current_state(session).state


def approved_input(agent):
    asked = load_turns(agent)["permission"]
    return {"command": (asked.get("tool_input") or asked.get("details") or {}).get("command", "x")}


@pytest.mark.parametrize(
    ("agent", "at_start", "permission"),
    [
        ("claude", "idle", "permission: Bash"),
        ("codex", "unknown", "permission: Bash"),
        ("gemini", "idle", "permission: Shell"),
        ("copilot", "unknown", "permission"),
    ],
)
def test_the_state_follows_a_turn(start, agent, at_start, permission):
    session = start(agent)
    assert session.state == at_start
    session.send("prompt")
    assert session.state == "working"
    session.send("permission")
    assert session.state == f"waiting ({permission})"
    session.send("after shell", tool_input=approved_input(agent))
    assert session.state == "working"
    session.send("question")
    assert session.state == "waiting (question)"
    session.send("after shell" if agent == "gemini" else "answer")
    assert session.state == "working"
    began = int(time.time())
    session.send("stop")
    assert session.state == "done"
    assert began <= session.listed()["stateSince"] <= time.time()


def test_the_end_of_another_call_does_not_answer_a_request(start):
    assert start("codex", "prompt", "permission", "after edit").state.startswith("waiting")


def test_claudes_status_shows_an_approval_before_the_command_ends(start):
    session = start("claude", "prompt", "permission")
    session.set_status("waiting", waitingFor="permission prompt")
    assert session.state == "waiting (permission: Bash)"
    session.set_status("busy")
    assert session.state == "working"


@pytest.mark.parametrize("agent", ["codex", "gemini"])
def test_the_commands_process_shows_an_approval_and_an_older_process_does_not(start, agent):
    session = start(agent, "prompt")
    session.host.spawn()
    session.send("permission")
    # Only a process that starts a while after the request, and then lasts, counts as the command.
    asked = time.time()
    while time.time() < asked + 1.2:
        assert session.state.startswith("waiting")
    session.host.spawn()
    while session.state != "working":
        assert time.time() < asked + DEADLINE_S


@pytest.mark.parametrize("kinds", [["prompt"], ["prompt", "permission"]])
@pytest.mark.parametrize("agent", AGENTS)
def test_esc_leaves_a_session_idle_though_no_stop_is_sent(start, agent, kinds):
    session = start(agent, *kinds)
    if agent == "claude":
        session.set_status("idle")
    if agent == "codex":
        session.send("interrupt")
    else:
        session.log("esc")
    assert session.state == "idle"
    session.send("prompt")
    assert session.state == "working"


def test_claude_is_idle_after_an_esc_that_it_does_not_log_once_no_error_is_reported(
    start, monkeypatch
):
    start("claude", "prompt").set_status("idle")
    monkeypatch.setattr(current_state, "TRANSCRIPT_DELAY_S", 600)
    assert state_after(0, monkeypatch) == "working"
    assert state_after(601, monkeypatch) == "idle"


def test_copilot_is_idle_once_it_has_cut_an_interrupted_turn_out_of_its_transcript(start):
    session = start("copilot", "prompt")
    session.log("answer")
    session.send("stop")
    before = session.transcript.read_text()
    session.log("prompt hook")
    session.send("prompt")
    session.log("other")
    assert session.state == "working"
    session.transcript.write_text(before)
    assert session.state == "idle"


@pytest.mark.parametrize("agent", ["codex", "gemini", "copilot"])
def test_an_error_in_the_transcript_is_a_failure(start, agent):
    session = start(agent, "prompt")
    if agent == "gemini":
        session.send("failure")
    session.log("error")
    assert session.state == "failed"


@pytest.mark.parametrize(
    ("error", "state"),
    [("rate_limit", "failed (error: rate_limit)"), ("unknown", "failed"), ("a \x1b[2J", "failed")],
)
def test_only_the_kind_of_claudes_error_is_shown(start, error, state):
    session = start("claude", "prompt")
    session.send("failure", error=error)
    assert session.state == state


def test_codex_is_not_done_until_its_subagent_is(start):
    session = start("codex", "prompt", "subagent start", "stop")
    assert session.state == "working"
    session.send("subagent stop")
    assert session.state == "done"


def test_claude_is_not_done_until_it_has_read_its_subagents_result(start, monkeypatch):
    session = start("claude", "prompt")
    tasks = load_turns("claude")["stop beside a subagent"]["background_tasks"]
    (subagent,) = (each["id"] for each in tasks if each["type"] == "subagent")
    session.send("subagent start", agent_id=subagent)
    session.send("stop beside a subagent")
    assert state_after(60, monkeypatch) == "working"
    session.send("subagent stop", agent_id=subagent)
    session.set_status("idle")
    monkeypatch.setattr(current_state, "MAX_EVENT_DELAY_S", 600)
    assert state_after(0, monkeypatch) == "working"
    assert state_after(601, monkeypatch) == "done", "the prompt may never come"
    session.send("own prompt", "stop")
    assert session.state == "done"


def test_a_server_in_the_background_does_not_keep_a_session_working(start):
    session = start("claude", "prompt", "stop beside a server")
    assert session.state == "done"
    session.set_status("shell")
    assert session.state == "done"


def test_the_idle_reminder_changes_nothing(box, start):
    session = start("claude", "prompt", "stop")
    stored = box.state / f"sessions/{session.host.pid}"
    before = session.listed(), json.loads(stored.read_text())["sessions"][0]["turn"]
    session.send("idle reminder")
    assert (session.listed(), json.loads(stored.read_text())["sessions"][0]["turn"]) == before


def test_claudes_status_is_not_doubted_in_the_moment_before_a_prompt_is_reported(start):
    session = start("claude", "prompt", "stop")
    now_ms = time.time() * 1000
    session.set_status("idle", statusUpdatedAt=now_ms, promptedAt=now_ms + 1)
    assert session.state == "done"


class Nested:
    """An agent that another stand-in has started, with that one's environment."""

    def __init__(self, box, parent, name):
        box.stand_in(box.home, name).kill()
        self._outer, self.env = parent, parent.env
        self.pid = int(
            parent.tell(f"echo; {box.root}/programs/{name} -s") or parent.tell("echo $$")
        )

    def tell(self, line):
        return self._outer.tell(line)

    def leave(self):
        self._outer.tell("echo; exit")
        wait_for_exit(self.pid)


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_a_nested_agent_does_not_overwrite_its_parents_state(box, repo, start, agent):
    parent = start("claude")
    parent.send("prompt", prompt="outer")
    parent.host.tell(f"export CLAUDE_CODE_SESSION_ID={parent.id} CLAUDE_PID=$$; echo")
    nested = RecordedSession(box, repo, agent, Nested(box, parent.host, agent))
    nested.send("prompt", "stop", prompt="inner")
    seen = [(each["pid"], each["state"], each["task"]) for each in listed(box, repo)[repo.name]]
    assert seen == [(parent.host.pid, "working", "outer"), (nested.host.pid, "done", "inner")]
    nested.send("end")
    nested.host.leave()
    assert parent.state == "working"


def test_events_are_recorded_while_the_daemon_is_down(box, repo, start):
    session = start("gemini", "prompt")
    assert box.ctl(repo, "daemon", "stop").status == 0
    ran = send(box, session.host, session.event("permission"), "gemini", "--no-daemon")
    assert (ran.status, box.socket.exists()) == (0, False)
    assert session.state == "waiting (permission: Shell)"


@pytest.mark.parametrize(
    ("agent", "state"),
    [("claude", "done"), ("codex", "done"), ("gemini", "unknown"), ("copilot", "unknown")],
)
def test_a_session_whose_stop_was_lost_does_not_stay_working(start, monkeypatch, agent, state):
    session = start(agent, "prompt")
    session.log("answer")
    if agent == "claude":
        session.set_status("idle")
    assert state_after(11, monkeypatch) == state
    session.send("prompt")
    assert state_after(11, monkeypatch) == "working"


def test_a_message_that_calls_a_tool_is_not_taken_for_the_last(start, monkeypatch):
    session = start("gemini", "prompt")
    session.log("answer")
    session.log("call")
    assert state_after(60, monkeypatch) == "working"


@pytest.mark.parametrize(
    ("agent", "state"),
    [("claude", "working"), ("codex", "working"), ("gemini", "unknown"), ("copilot", "unknown")],
)
def test_a_session_whose_prompt_was_lost_does_not_stay_done(start, agent, state):
    session = start(agent, "prompt", "stop")
    session.log("prompt")
    if agent == "claude":
        session.set_status("busy")
    assert session.state == state
    session.send("before shell")
    assert session.state == "working"


def test_a_long_silence_ends_working_but_not_waiting(start, monkeypatch):
    session = start("codex", "prompt")
    assert state_after(1900, monkeypatch) == "unknown"
    session.send("question")
    assert state_after(1900, monkeypatch) == "waiting"


@pytest.mark.parametrize("junk", ["{", "[]\n", '{"type": "gemini", "timestamp": 3}\n', "\0" * 99])
def test_files_that_an_agent_has_damaged_are_ignored(box, start, junk):
    for session in (start("claude", "prompt"), start("gemini", "prompt")):
        write(session.transcript, junk)
        write(box.home / f".claude/sessions/{session.host.pid}.json", junk)
        assert session.state == "working"


@pytest.mark.parametrize(
    ("status", "state"), [("completed", "done"), ("aborted", "idle"), ("error", "failed")]
)
def test_cursor_is_unknown_during_a_turn_as_it_may_be_waiting(box, repo, status, state):
    cursor = box.stand_in(repo, "cursor-agent")

    def after(name, **fields):
        event = {"hook_event_name": name, "conversation_id": "c", "workspace_roots": [str(repo)]}
        answer = send(box, cursor, event | fields, "cursor").json
        (agent,) = listed(box, repo)[repo.name]
        return answer, agent["state"], agent["detail"]

    assert after("sessionStart") == ({}, "idle", None)
    during_turn = ({"continue": True}, "unknown", "working or waiting")
    assert after("beforeSubmitPrompt", prompt="do it") == during_turn
    assert after("stop", status=status) == ({}, state, None)


@pytest.mark.parametrize("crashes", [False, True])
def test_the_last_event_of_a_session_that_has_ended_is_still_activity(box, repo, crashes):
    long_ago = {f"GIT_{who}_DATE": "2020-01-01T00:00:00Z" for who in ("AUTHOR", "COMMITTER")}
    box.commit(repo, env=long_ago)

    def row():
        return box.ctl(repo, "list", "--json").json["worktrees"][0]

    # The time is in whole seconds, so the session must start in a later one than all else.
    while time.time() < row()["lastActivity"] + 1:
        time.sleep(0.05)
    before = row()["lastActivity"]
    session = RecordedSession(box, repo, "claude")
    session.send("prompt", "stop")
    assert (active := row()["lastActivity"]) > before
    if not crashes:
        session.send("end")
    session.host.kill()
    assert (row()["agents"], row()["lastActivity"]) == ([], active)
    # The next hook deletes the file of a process that has ended.
    RecordedSession(box, box.repo("other"), "claude")
    assert not (box.state / f"sessions/{session.host.pid}").exists()
    assert box.ctl(repo, "daemon", "stop").status == 0
    assert row()["lastActivity"] == active
