"""A session's state, detail and task, as they follow from its hook events."""

import pytest

from tests.support.sessions import Session, listed


def agent_of(session):
    everyone = listed(session.box, session.cwd).values()
    return next(agent for agents in everyone for agent in agents if agent["session"] == session.id)


def state_of(session):
    agent = agent_of(session)
    return agent["state"] + (f" ({agent['detail']})" if agent["detail"] else "")


@pytest.mark.parametrize(
    ("format", "at_start", "tool"),
    [("claude", "idle", "Bash"), ("codex", "unknown", "Bash"), ("gemini", "idle", "Shell")],
)
def test_the_state_follows_a_turn(box, repo, format, at_start, tool):
    session = Session(box, repo, format=format)
    assert state_of(session) == at_start
    session.prompt("Fix the login\nIt fails.")
    assert state_of(session) == "working"
    session.ask_permission()
    assert state_of(session) == f"waiting (permission: {tool})"
    session.end_call()
    assert state_of(session) == "working"
    session.ask_question()
    assert state_of(session) == "waiting (question)"
    session.finish_turn()
    assert state_of(session) == "done"
    session.prompt("And the logout")
    session.fail_turn()
    assert state_of(session) == "failed (error: rate_limit)"
    session.prompt()
    session.interrupt()
    assert state_of(session) == "idle"
    assert agent_of(session)["task"] == "Fix the login"
