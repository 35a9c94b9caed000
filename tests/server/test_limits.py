"""Past each stated limit comes a clear refusal, at a bounded cost, while others are served."""

import contextlib
import json
import socket

import psutil
import pytest

from tests.support.client import RpcError
from tests.support.processes import DEADLINE_S
from tests.support.sandbox import script, spy_on_git

MIB = 1 << 20


def request(id=1, method="repos", **params):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def refusal(reply):
    error = reply["error"]
    assert (error["code"], error["data"]["code"]) == (-32000, "LIMIT_EXCEEDED"), reply
    assert error["data"]["hint"]
    return error["message"]


def offer(client, data):
    """Whether the daemon took all of it."""
    with contextlib.suppress(BrokenPipeError, ConnectionResetError):
        client.socket.sendall(data)
        return True
    return False


def peak_memory(daemon):
    with open(f"/proc/{daemon.pid}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) << 10


def test_a_line_is_refused_as_soon_as_it_is_too_long(box, client):
    longest = json.dumps(request()).encode().rjust(16 * MIB)
    client.call("repos")
    client.send(longest)
    assert "result" in client.receive()
    offer(client, b" " + longest)
    assert "longer than 16 MiB" in refusal(client.receive())
    assert box.connect().call("repos") == {"repos": []}


@pytest.mark.parametrize(
    ("headers", "cause"),
    [
        (b"Content-Length: 16777217\r\n\r\n", "longer than 16 MiB"),
        (b"Content-Length: -1\r\n\r\n", "no valid Content-Length"),
        (b"Content-Length: " + b"9" * 5000 + b"\r\n\r\n", "no valid Content-Length"),
        (b"Content-Type: text\r\n\r\n", "no valid Content-Length"),
        (b"Header: " + b"x" * 9000, "headers are longer"),
    ],
    ids=["large", "negative", "endless", "absent", "unfinished"],
)
def test_bad_headers_are_refused_before_any_body_comes(box, client, headers, cause):
    framed = box.connect(headers=True)
    framed.socket.sendall(headers)
    assert cause in framed.receive()["error"]["message"]
    assert framed.receive() is None
    assert client.call("repos") == {"repos": []}


def test_a_message_of_too_costly_a_shape_is_refused_and_the_connection_goes_on(box):
    daemon, client = box.start_daemon(), box.connect()
    before = peak_memory(daemon)
    for text, cause in [
        (b"[" * 65 + b"]" * 65, "nested more than 64 deep"),
        (b'{"a":' * 90_000, "nested more than 64 deep"),
        (b"[" * (15 * MIB), "more than 100,000 values"),
        (b"[" + b"{}," * (5 * MIB) + b"1]", "more than 100,000 values"),
        (b"[" + b'"",' * (5 * MIB) + b"1]", "more than 100,000 values"),
        (json.dumps([request()] * 1001).encode(), "more than 1,000 requests"),
    ]:
        client.send(text)
        assert cause in refusal(client.receive())
    assert peak_memory(daemon) - before < 128 * MIB


def test_the_largest_shapes_are_served(client):
    client.send([request(id) for id in range(1000)])
    assert [reply["id"] for reply in client.receive() if "result" in reply] == list(range(1000))
    client.send(b"[" * 64 + b"]" * 64)
    assert client.receive()[0]["error"]["code"] == -32600
    client.send(request(id='[{,\\"' * 200_000))
    assert "result" in client.receive(), "brackets in a string are no nesting"


def test_requests_in_flight(box, repo):
    gate, slow = box.gate(), box.repo("slow")
    spy_on_git(box, f'case "$PWD $*" in *slow*" status "*) {gate.shell};; esac')
    client = box.serve()
    held = {client.begin("precheck", path=slow) for _ in range(1024)}
    with pytest.raises(RpcError, match="1,024 requests in flight"):
        client.call("repos")
    assert box.connect().precheck(repo)["state"] == "CLEAN"
    for id in held:
        client.send({"jsonrpc": "2.0", "method": "$/cancelRequest", "params": {"id": id}})
    assert {client.receive()["id"] for _ in held} == held
    assert client.precheck(repo)["state"] == "CLEAN"


def test_connections(box, repo, client):
    others = [box.connect() for _ in range(511)]
    assert others[-1].call("repos") == {"repos": []}
    assert "512 connections" in refusal(box.connect().receive())
    assert client.precheck(repo)["state"] == "CLEAN"
    assert box.ctl(repo, "create", "t").status == 0, "a command answers in-process"
    others[0].socket.shutdown(socket.SHUT_WR)
    assert others[0].receive() is None
    assert box.connect().precheck(repo)["state"] == "CLEAN"


def test_unfinished_messages_share_one_memory_cap(box, repo):
    daemon = box.start_daemon()
    before = peak_memory(daemon)
    hoarders = [box.connect() for _ in range(40)]
    kept = [each for each in hoarders if offer(each, b'"' + b"x" * (15 * MIB))]
    assert len(kept) == 8
    assert "128 MiB" in refusal(hoarders[-1].receive())
    assert peak_memory(daemon) - before < 200 * MIB
    assert box.connect().precheck(repo)["state"] == "CLEAN"
    for each in kept:
        each.socket.shutdown(socket.SHUT_WR)
        assert each.receive()["error"]
    later = box.connect()
    later.send(json.dumps(request()).encode().rjust(15 * MIB))
    assert "result" in later.receive()


def test_a_client_that_never_reads_stalls_neither_its_own_change_nor_a_stop(box):
    clone, _ = box.clone()
    gate = box.gate()
    script(clone / ".git/hooks/post-checkout", gate.shell)
    daemon, deaf = box.start_daemon(), box.connect()
    deaf.send(request(id="x" * 700_000))
    deaf.begin("create", path=clone, branch="t")
    gate.wait()
    gate.open()
    daemon.terminate()
    assert daemon.wait(DEADLINE_S) == 0
    assert (clone / ".claude/worktrees/t/f").exists()


def test_a_client_that_never_reads_is_held_back(box, repo):
    daemon, deaf = box.start_daemon(), box.connect()
    before = psutil.Process(daemon.pid).memory_info().rss
    line = (json.dumps(request(id="x" * 200)).encode() + b"\n") * 200
    other, pending, sent, turns_unread = box.connect(), b"", 0, 0
    deaf.socket.setblocking(False)
    # Each answer to the other shows that the daemon has had a turn in which to read more.
    while turns_unread < 3000:
        pending, turns_unread = pending or line, turns_unread + 1
        with contextlib.suppress(BlockingIOError):
            taken = deaf.socket.send(pending)
            pending, sent, turns_unread = pending[taken:], sent + taken, 0
        assert sent < 4 * MIB
        assert other.call("repos") == {"repos": []}
    assert psutil.Process(daemon.pid).memory_info().rss - before < 16 * MIB
