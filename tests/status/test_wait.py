"""`wait`, as a command and as a method of the socket."""

import os
import shlex
import signal
import sys

import pytest

from tests.support.client import RpcError
from tests.support.processes import DEADLINE_S, Ran, wait_for_exit
from tests.support.sessions import Session, whereabouts
from tests.support.waiting import wait_for_change

# This starts one of our programs in such a way that only an event can end a wait.
ONLY_EVENTS = """
import importlib, sys
from worktreed.api import wait
wait._LOOK_EVERY_S = wait._MAX_IDLE_S = 1e6
importlib.import_module(sys.argv.pop(1)).main()
"""


def until_pending(box, description):
    """Return once a wait has looked at its worktrees, found them so, and gone on waiting."""
    wait_for_change(
        box.state, lambda: description in [each["worktrees"] for each in box.log("wait.pending")]
    )


def start_wait(box, cwd, *args):
    box.fork_daemon_for(args, box.environment())
    return box.popen("worktreectl", "wait", *args, cwd=cwd, text=True)


def ending(process):
    stdout, stderr = process.communicate(timeout=DEADLINE_S)
    return Ran(process.returncode, stdout, stderr)


def working(box, tree, **options):
    session = Session(box, tree, **options)
    session.prompt()
    return session


def states(result):
    return [(each["id"], each["state"], each["reached"]) for each in result["worktrees"]]


@pytest.fixture
def tree(box, repo):
    return box.worktree(repo)


@pytest.mark.parametrize(
    ("step", "state"),
    [
        (Session.finish_turn, "done"),
        (Session.ask_permission, "waiting"),
        (Session.fail_turn, "failed"),
        (Session.interrupt, "idle"),
        (lambda session: session.host.kill(), "gone"),
    ],
)
def test_every_state_but_working_ends_the_wait(box, repo, tree, client, step, state):
    session = working(box, tree)
    client.begin("wait", path=repo)
    until_pending(box, "w (claude is working)")
    step(session)
    assert states(client.receive()["result"]) == [("w", state, True)]


@pytest.mark.parametrize("options", [[], ["--no-daemon"]])
def test_the_command_can_directly_follow_a_launch(box, repo, tree, options):
    waiting = start_wait(box, repo, "w", *options)
    until_pending(box, "w (no agent has started)")
    host = box.stand_in(tree)
    until_pending(box, "w (claude is unknown)")
    session = Session(box, tree, host)
    until_pending(box, "w (claude is idle)")
    session.prompt()
    until_pending(box, "w (claude is working)")
    session.finish_turn()
    assert ending(waiting) == Ran(0, "w done\n", "")


def test_a_named_session_without_a_prompt_is_waited_for_but_an_unnamed_one_is_not(box, repo, tree):
    Session(box, tree)
    ran = box.ctl(repo, "wait", "w", "--timeout", "0")
    assert (ran.status, ran.code, ran.stdout) == (1, "TIMEOUT", "")
    assert "w (claude is idle)" in ran.stderr
    assert "has had a prompt" in ran.stderr
    assert box.ctl(repo, "wait") == Ran(0, "w idle\n", "")


def test_an_earlier_session_does_not_answer_for_one_that_is_starting(box, repo, tree, client):
    working(box, tree).finish_turn()
    host = box.stand_in(tree, "codex")
    client.begin("wait", path=repo, ids=["w"])
    until_pending(box, "w (claude is done, codex is unknown)")
    working(box, tree, host=host, format="codex").ask_permission()
    (found,) = client.receive()["result"]["worktrees"]
    assert found["state"] == "waiting"
    assert [each["state"] for each in found["agents"]] == ["done", "waiting"]


def test_an_event_alone_wakes_the_method(box, repo, tree):
    daemon = box.popen(sys.executable, "-c", ONLY_EVENTS, "worktreed.server.main")
    assert b"is listening" in daemon.stderr.readline()
    session, client = working(box, tree), box.connect()
    client.begin("wait", path=repo)
    until_pending(box, "w (claude is working)")
    session.run("true")
    session.finish_turn()
    assert states(client.receive()["result"]) == [("w", "done", True)]


def test_an_event_alone_wakes_the_command(box, repo, tree):
    session = working(box, tree)
    argv = [sys.executable, "-c", ONLY_EVENTS, "worktreectl.main", "wait", "--no-daemon"]
    waiting = box.popen(*argv, cwd=repo, text=True)
    until_pending(box, "w (claude is working)")
    # The command also reads the states a few times just after it starts, and these outlast that.
    for _ in range(3):
        session.run("sleep 0.3")
    session.finish_turn()
    assert ending(waiting) == Ran(0, "w done\n", "")


def test_all_worktrees_are_waited_for_unless_any_is_enough(box, repo, client):
    a, b = (working(box, box.worktree(repo, name)) for name in "ab")
    box.worktree(repo, "empty")
    client.begin("wait", path=repo)
    until_pending(box, "a (claude is working), b (claude is working)")
    b.finish_turn()
    until_pending(box, "a (claude is working)")
    assert box.ctl(repo, "wait", "--any") == Ran(0, "b done\na working\n", "")
    named = box.ctl(repo, "wait", "empty", "--any", "b", str(b.cwd), "--json")
    assert states(named.json) == [("b", "done", True), ("empty", "absent", False)]
    a.fail_turn()
    assert states(client.receive()["result"]) == [("a", "failed", True), ("b", "done", True)]


def test_until_chooses_the_states_and_leaving_always_counts(box, repo, tree, client):
    session = working(box, tree)
    assert box.ctl(repo, "wait", "w", "--until", "done, working").stdout == "w working\n"
    client.begin("wait", path=repo, ids=["w"], until=["done"])
    session.ask_question()
    until_pending(box, "w (claude is waiting)")
    session.send("SessionEnd")
    session.host.kill()
    assert states(client.receive()["result"]) == [("w", "gone", True)]


def test_a_stop_while_a_subagent_runs_does_not_end_the_wait(box, repo, tree):
    session = working(box, tree)
    subagent = session.subagent()
    session.finish_turn(background_tasks=[{"type": "subagent", "id": subagent.fields["agent_id"]}])
    assert box.ctl(repo, "wait", "--timeout", "0").code == "TIMEOUT"


def test_an_agent_that_runs_a_command_in_another_checkout_has_not_gone(box, repo, tree, client):
    session = working(box, tree)
    client.begin("wait", path=repo, until=["done"])
    until_pending(box, "w (claude is working)")
    session.cwd = repo
    session.run("touch x && rm x")
    assert whereabouts(box, repo) == {"repo": [session.id]}
    session.ask_permission()
    until_pending(box, "w (claude is waiting)")
    session.finish_turn()
    assert states(client.receive()["result"]) == [("w", "done", True)]


def test_an_agent_without_hooks_is_waited_for_until_it_exits(box, repo, tree):
    agent = box.stand_in(tree, "aider")
    waiting = start_wait(box, repo, "w")
    until_pending(box, "w (aider is unknown)")
    ran = box.ctl(repo, "wait", "--timeout", "0.2", "--json")
    assert (ran.status, ran.json["error"]["code"]) == (1, "TIMEOUT")
    assert "sends no events" in ran.json["error"]["hint"]
    assert box.ctl(repo, "wait", "w", "--until", "unknown").stdout == "w unknown\n"
    agent.kill()
    assert ending(waiting) == Ran(0, "w gone\n", "")


def test_an_agent_that_left_before_the_wait_began_has_gone(box, repo, tree):
    session = working(box, tree)
    session.send("SessionEnd")
    session.host.kill()
    assert box.ctl(repo, "wait", "w") == Ran(0, "w gone\n", "")
    assert box.ctl(repo, "wait") == Ran(0, "", "There is no agent to wait for\n")
    box.git(repo, "worktree", "remove", tree)
    box.worktree(repo, "w", "again")
    assert box.ctl(repo, "wait", "w", "--timeout", "0").code == "TIMEOUT"


@pytest.mark.parametrize("has_hooks", [True, False])
def test_an_agent_does_not_wait_for_itself(box, repo, tree, has_hooks):
    agent = working(box, tree).host if has_hooks else box.stand_in(tree)
    working(box, repo).finish_turn()
    assert agent.ctl("wait") == Ran(0, "repo done\n", "")
    assert agent.ctl("wait", "w") == Ran(0, "w gone\n", "")


def test_an_agent_waits_for_its_coworker_in_the_same_worktree(box, tree):
    caller, other = working(box, tree), working(box, tree, format="codex")
    said = box.root / "said"
    pid = int(caller.host.tell(f"worktreectl wait w > {shlex.quote(str(said))} 2>&1 & echo $!"))
    until_pending(box, "w (codex is working)")
    other.finish_turn()
    wait_for_exit(pid)
    assert said.read_text() == "w done\n"


def test_a_worktree_that_is_removed_has_gone_even_if_the_wait_began_there(box, repo, tree, client):
    waiting = start_wait(box, tree, "w")
    until_pending(box, "w (no agent has started)")
    box.worktree(repo, "other")
    client.begin("wait", path=tree, ids=["w", "other"], any=True)
    until_pending(box, "w (no agent has started), other (no agent has started)")
    box.git(repo, "worktree", "remove", tree)
    assert ending(waiting) == Ran(0, "w gone\n", "")
    assert states(client.receive()["result"]) == [("w", "gone", True), ("other", "absent", False)]


def test_the_command_outlasts_a_restart_of_the_daemon(box, repo, tree):
    session = working(box, tree)
    waiting = start_wait(box, repo)
    until_pending(box, "w (claude is working)")
    assert box.ctl(repo, "daemon", "stop").status == 0
    session.finish_turn()
    assert ending(waiting) == Ran(0, "w done\n", "")
    assert len(box.log("daemon.started")) == 2


def test_ctrl_c_ends_the_command_quietly(box, repo, tree):
    waiting = start_wait(box, repo, "w")
    until_pending(box, "w (no agent has started)")
    os.kill(waiting.pid, signal.SIGINT)
    assert ending(waiting) == Ran(130, "", "")


def test_a_waiting_call_holds_up_nobody_and_is_told_when_the_daemon_stops(box, repo, tree, client):
    id = client.begin("wait", path=repo, ids=["w"])
    until_pending(box, "w (no agent has started)")
    assert client.precheck(tree)["state"] == "CLEAN"
    other = box.connect()
    other.call("create", path=repo, branch="new")
    other.call("daemon.stop")
    reply = client.receive()
    assert (reply["id"], reply["error"]["data"]["code"]) == (id, "OPERATIONAL_ERROR")
    assert "stopping" in reply["error"]["message"]


def test_a_waiting_call_ends_when_its_client_leaves_but_not_at_half_a_close(box, repo, tree):
    session = working(box, tree)
    leaving, staying = box.connect(), box.connect()
    staying.begin("wait", path=repo)
    staying.socket.shutdown(1)
    leaving.begin("wait", path=repo, ids=["repo"])
    until_pending(box, "repo (no agent has started)")
    until_pending(box, "w (claude is working)")
    leaving.close()
    wait_for_change(box.state, lambda: box.log("request.abandoned"))
    session.finish_turn()
    assert states(staying.receive()["result"]) == [("w", "done", True)]


@pytest.mark.parametrize(
    ("args", "status", "code", "said"),
    [
        (["--until", "dnoe"], 2, "INVALID_PARAMS", "mean `done`"),
        (["--until", ""], 2, "INVALID_PARAMS", "'' is not a state"),
        (["--timeout=-1"], 2, "INVALID_PARAMS", "'-1' is not a timeout"),
        (["--timeout", "nan"], 2, "INVALID_PARAMS", "'nan' is not a timeout"),
        (["--timeout", "5m"], 2, "INVALID_PARAMS", "number of seconds"),
        (["reop"], 1, "NOT_FOUND", "mean `repo`"),
        (["-C", "/"], 2, "NOT_A_REPO", ""),
    ],
)
def test_bad_input_is_refused_at_once(box, repo, args, status, code, said):
    ran = box.ctl(repo, "wait", "--no-daemon", *args)
    assert (ran.status, ran.code, ran.stdout) == (status, code, "")
    assert said in ran.stderr


def test_the_method_refuses_bad_params_and_times_out(repo, client):
    for params, code in [
        ({"until": []}, "INVALID_PARAMS"),
        ({"until": ["soon"]}, "INVALID_PARAMS"),
        ({"timeout": -1}, "INVALID_PARAMS"),
        ({"ids": ["a\0b"]}, "INVALID_PARAMS"),
        ({"ids": ["nowhere"]}, "NOT_FOUND"),
        ({"ids": ["repo"], "timeout": 0.1}, "TIMEOUT"),
    ]:
        with pytest.raises(RpcError) as raised:
            client.call("wait", path=repo, **params)
        assert raised.value.code == code, params
