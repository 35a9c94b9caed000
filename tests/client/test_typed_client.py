"""The typed client, against a real daemon, and against a scripted one for other versions."""

import json
import signal
import socket

import pytest

from tests.support.processes import DEADLINE_S, wait_for_exit
from tests.support.sandbox import script, write
from worktreectl import connection
from worktreed import client as typed
from worktreed.api import precheck, provisioning, queries, rescue, verdict
from worktreed.api.create import create
from worktreed.api.daemon import Changed, SubscribeParams, SubscribeResult
from worktreed.api.method import Params, QueryParams
from worktreed.base.errors import Code, Failure
from worktreed.client import Cancelled, Client, Signature, Unreachable
from worktreed.status.precheck import PrecheckState


@pytest.fixture
def daemon(client):
    with Client(timeout_s=DEADLINE_S) as connected:
        yield connected


def test_a_call_returns_the_declared_type(box, daemon):
    repo = box.repo("é \udcff")
    write(repo / "new")
    answer = daemon.call(precheck.precheck, QueryParams(path=str(repo)))
    assert (answer.state, answer.dirty_count) == (PrecheckState.DIRTY, 1)
    for method in (queries.list_worktrees, queries.overlap, verdict.verdict, rescue.rescue_list):
        assert type(daemon.call(method, method.params(path=str(repo)))) is method.result
    assert daemon.call(typed.DAEMON_STATUS, Params()).repos[0].path == str(repo)


def test_an_error_is_a_failure_and_the_connection_goes_on(repo, daemon):
    with pytest.raises(Failure) as refused:
        daemon.call(create, create.params(path=str(repo), branch="main"))
    assert refused.value.code is Code.PROTECTED_BRANCH
    assert refused.value.hint
    with pytest.raises(Failure, match="Method not found") as unknown:
        daemon.call(Signature("from.the.future", Params, object), Params())
    assert unknown.value.code is Code.OPERATIONAL_ERROR
    assert daemon.call(precheck.precheck, QueryParams(path=str(repo))).dirty_count == 0


def test_the_signatures_are_those_that_the_daemon_declares(client):
    declared = {each["name"]: each for each in client.call("rpc.discover")["methods"]}
    signatures = [each for each in vars(typed).values() if isinstance(each, Signature)]
    assert len(signatures) == 5
    for signature in signatures:
        method = declared[signature.name]
        names = tuple(param["name"] for param in method["params"])
        assert names == signature.params.__struct_encode_fields__
        assert method["result"]["schema"]["$ref"].endswith(f"/{signature.result.__name__}")


def test_a_cancelled_change_is_rolled_back(box, repo, daemon):
    gate = box.gate()
    script(repo / ".git/hooks/post-checkout", gate.shell)
    creating = daemon.start(create, create.params(path=str(repo), branch="t"))
    hook = gate.wait()
    assert daemon.call(precheck.precheck, QueryParams(path=str(repo))).dirty_count == 0
    daemon.cancel(creating)
    with pytest.raises(Cancelled):
        daemon.wait(creating)
    wait_for_exit(hook)
    assert box.git(repo, "branch", "--list", "t") == ""


def test_a_late_cancellation_changes_nothing(repo, daemon):
    asking = daemon.start(precheck.precheck, QueryParams(path=str(repo)))
    answer = daemon.wait(asking)
    daemon.cancel(asking)
    assert daemon.call(precheck.precheck, QueryParams(path=str(repo))) == answer


def test_progress_goes_to_the_request_that_it_is_about(box):
    script(box.root / "bin/npm", "exit 0")
    box.env["PATH"] = f"{box.root}/bin:{box.env['PATH']}"
    box.serve()
    started = []
    with Client(timeout_s=DEADLINE_S) as daemon:
        for name in ("one", "two"):
            box.commit(repo := box.repo(name), "package.json", "{}")
            params, steps = provisioning.provision.params(path=str(repo), name=name), []
            call = daemon.start(provisioning.provision, params, on_progress=steps.append)
            started.append((repo, call, steps))
        for repo, call, steps in reversed(started):
            assert daemon.wait(call).path.startswith(f"{repo}/")
            assert {step.id for step in steps} == {call.id}
            assert [step.message for step in steps].count("01-root: success") == 1


def test_a_subscription_yields_the_state_then_changes_until_the_daemon_stops(box, repo, daemon):
    events = daemon.subscribe(str(repo), idle_s=0.05)
    state = next(filter(None, events))
    assert (type(state), state.worktrees[0].dirty_count) == (SubscribeResult, 0)
    assert next(events) is None
    # A file with content could give two changes, one while it is still empty.
    (repo / "new").touch()
    daemon.call(typed.DAEMON_SETTLE, Params())
    change = next(filter(None, events))
    assert (type(change), change.changed) == (Changed, [str(repo)])
    assert change.worktrees[0].dirty_count == 1
    assert daemon.call(typed.UNSUBSCRIBE, SubscribeParams()).ended == 1
    daemon.call(typed.DAEMON_STOP, Params())
    with pytest.raises(Unreachable):
        next(filter(None, events))


def test_it_says_why_the_daemon_is_unreachable(box):
    with pytest.raises(Unreachable) as absent:
        Client()
    assert absent.value.reason == connection.ABSENT
    box.start_daemon().send_signal(signal.SIGSTOP)
    with Client(timeout_s=0.05) as daemon, pytest.raises(Unreachable) as silent:
        daemon.call(typed.DAEMON_STATUS, Params())
    assert silent.value.reason == connection.NO_ANSWER


def test_it_refuses_a_daemon_of_another_user(client, monkeypatch):
    monkeypatch.setattr(connection, "peer", lambda _socket: (1, 54321))
    with pytest.raises(Unreachable, match="another user is listening"):
        Client()


@pytest.fixture
def scripted(box):
    """A client, a function that sends messages to it, and the file of what it sent."""
    box.socket.parent.mkdir()
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(box.socket))
        listener.listen()
        with (
            Client(timeout_s=DEADLINE_S) as daemon,
            listener.accept()[0] as other_end,
            other_end.makefile("rb") as requests,
        ):
            yield (
                daemon,
                lambda **sent: other_end.sendall(json.dumps(sent).encode() + b"\n"),
                requests,
            )


CLEAN = {"state": "CLEAN", "dirtyCount": 0, "ahead": 0, "behind": 0}


def test_an_older_daemon_gets_no_default_params_and_its_progress_needs_no_id(scripted):
    daemon, say, requests = scripted
    say(method="progress", params={"method": "precheck", "message": "half"})
    say(id=1, result=CLEAN)
    steps = []
    daemon.call(precheck.precheck, QueryParams(path="/r"), on_progress=steps.append)
    assert json.loads(requests.readline())["params"] == {"path": "/r"}
    assert [(step.id, step.message) for step in steps] == [(1, "half")]


def test_a_newer_daemon_may_say_more(scripted):
    daemon, say, _ = scripted
    say(method="news", params={})
    say(id=1, result={**CLEAN, "mood": "fine"})
    assert daemon.call(precheck.precheck, QueryParams(path="/r")).state is PrecheckState.CLEAN
    say(id=2, result={**CLEAN, "state": "NEW"})
    with pytest.raises(Failure, match="cannot read the daemon's answer to precheck"):
        daemon.call(precheck.precheck, QueryParams(path="/r"))
    say(id=3, result={"of": "any shape"})
    assert next(daemon.subscribe_raw(None)) == ("state", {"of": "any shape"})


def test_an_error_about_the_connection_ends_the_wait(scripted):
    daemon, say, _ = scripted
    say(id=None, error={"message": "Refused", "data": {"code": "LIMIT_EXCEEDED", "hint": "later"}})
    with pytest.raises(Failure, match="Refused"):
        daemon.call(typed.DAEMON_STATUS, Params())
