"""JSON-RPC 2.0 on the socket."""

import json
import socket

import pytest

from tests.support.client import RpcError
from tests.support.sandbox import write


def request(id=1, method="repos", **members):
    return {"jsonrpc": "2.0", "id": id, "method": method, **members}


NOTIFICATION = {"jsonrpc": "2.0", "method": "repos"}


@pytest.fixture(params=[False, True], ids=["lines", "headers"])
def client(box, request):
    box.serve()
    return box.connect(headers=request.param)


def test_a_reply_has_a_result_and_echoes_the_id(client):
    for id in (0, -5, "seven", "", None, 1.5, 2**70):
        client.send(request(id))
        assert client.receive() == {"jsonrpc": "2.0", "result": {"repos": []}, "id": id}


def test_null_and_empty_params_mean_none(client):
    for params in (None, [], {}):
        client.send(request(params=params))
        assert "result" in client.receive()


def test_bad_messages_get_their_error_and_the_connection_goes_on(client):
    for message, number, id in [
        (b'{"jsonrpc": "2.0", "method"', -32700, None),
        (b"rubbish here", -32700, None),
        (b'"\xff"', -32700, None),
        (b'{"jsonrpc": "2.0", "method": "repos", "id": NaN}', -32700, None),
        (b'{"jsonrpc": "2.0", "method": "repos", "id": 1e999}', -32600, None),
        (b"[]", -32600, None),
        (b"7", -32600, None),
        ({"id": 1, "method": "repos"}, -32600, 1),
        (request(method=5), -32600, 1),
        (request(id=True), -32600, None),
        (request(id=[1]), -32600, None),
        (request(params="x"), -32600, 1),
        (request(method="nothing"), -32601, 1),
        (request(method="precheck"), -32602, 1),
        (request(method="precheck", params=["/tmp"]), -32602, 1),
        (request(method="precheck", params={"path": 5}), -32602, 1),
        (request(method="precheck", params={"path": "relative"}), -32602, 1),
        (request(method="precheck", params={"path": "/a\0b"}), -32602, 1),
        (request(method="precheck", params={"path": "/\ud800"}), -32602, 1),
        (request(method="precheck", params={"path": "/" * 5000}), -32602, 1),
        (request(method="precheck", params={"path": "/", "typo": 1}), -32602, 1),
        (request(method="precheck", params={"\udcff": 1}), -32602, 1),
        (request(method="remove", params={"path": "/"}), -32602, 1),
        (request(method="verdict", params={"path": "/", "pid": -1}), -32602, 1),
        (request(method="cli.run", params={"argv": "list"}), -32602, 1),
    ]:
        client.send(message)
        reply = client.receive()
        assert (reply["error"]["code"], reply["id"]) == (number, id), message
        assert "result" not in reply
        assert reply["error"]["data"]["hint"]
    assert client.call("repos") == {"repos": []}


def test_a_failure_carries_the_commands_code_and_hint(box, client):
    for method, command, code in [
        ("precheck", "precheck", "OPERATIONAL_ERROR"),
        ("context", "detect-context", "NOT_A_REPO"),
        ("list", "list", "NOT_A_REPO"),
    ]:
        with pytest.raises(RpcError) as raised:
            client.call(method, path=box.home)
        error = raised.value
        assert (error.number, error.code) == (-32000, code)
        printed = box.ctl(box.home, command, "--json").json
        assert printed == {"error": {"code": code, "message": error.message, "hint": error.hint}}


def test_batches(client):
    client.send([request(1), NOTIFICATION, 1, request(2, "nothing")])
    outcomes = {reply["id"]: reply.get("error", {}).get("code") for reply in client.receive()}
    assert outcomes == {1: None, None: -32600, 2: -32601}


def test_notifications_are_carried_out_and_never_answered(box, repo, client):
    client.send([NOTIFICATION, {**NOTIFICATION, "method": "nothing"}])
    client.send({**NOTIFICATION, "method": "precheck"})
    client.send({**NOTIFICATION, "method": "register", "params": {"path": repo}})
    client.socket.shutdown(socket.SHUT_WR)
    assert client.receive() is None
    assert box.ctl(repo, "repos").stdout == f"{repo}\n"


def test_many_requests_in_flight_each_get_their_own_answer(box, client):
    repos = [box.repo("clean"), box.repo("dirty")]
    write(repos[1] / "new")
    expected = {client.begin("precheck", path=repos[n % 2]): n % 2 for n in range(300)}
    replies = [client.receive() for _ in expected]
    assert {reply["id"]: reply["result"]["dirtyCount"] for reply in replies} == expected


def test_a_last_request_needs_no_newline_and_is_answered_after_a_half_close(box, repo):
    client = box.serve()
    client.socket.sendall(json.dumps(request(1, "precheck", params={"path": str(repo)})).encode())
    client.socket.shutdown(socket.SHUT_WR)
    assert client.receive()["result"]["state"] == "CLEAN"
