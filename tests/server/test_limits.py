"""Up to each stated limit comes an answer, and past it a clear refusal, under a cap on memory."""

import contextlib
import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor, wait

import psutil
import pytest

from tests.support.client import RpcError
from tests.support.memory import start_capped_daemon
from tests.support.processes import DEADLINE_S
from tests.support.sandbox import IS_PORTABLE, script, spy_on_git
from tests.support.waiting import wait_for_change

MIB = 1 << 20


@pytest.fixture
def client(box):
    start_capped_daemon(box)
    return box.connect()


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
    daemon, client = start_capped_daemon(box), box.connect()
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


def test_values(client):
    client.send(request(method="hook", agent="claude", event={"a": [0] * 99_990}))
    assert "result" in client.receive()
    client.send(request(method="hook", agent="claude", event={"a": [0] * 100_000}))
    assert "more than 100,000 values" in refusal(client.receive())


def test_an_id(client):
    client.send(request(id="😀" * MIB))
    assert client.receive()["id"] == "😀" * MIB
    client.send(request(id="x" * (MIB + 1)))
    assert "the id has more than 1,048,576 characters" in refusal(client.receive())


def test_string_params_and_lists_of_ids(repo, client):
    assert client.call("verdict", path=repo, selfAgent="x" * 4096)["verdict"] == "clear"
    with pytest.raises(RpcError, match="longer than 4096 characters"):
        client.call("verdict", path=repo, selfAgent="x" * 4097)
    client.call("create", path=repo, branch="t")
    ids = ["t", *map(str, range(1000))]
    with pytest.raises(RpcError, match="more than 1,000 items"):
        client.call("remove", path=repo, ids=ids)
    result = client.call("remove", path=repo, ids=ids[:1000])
    assert (len(result["removed"]), len(result["kept"])) == (1, 999)


# Without inotify, each repository has two child processes. Without pidfds, each of those has a
# thread, and the stacks of 128 exceed the cap.
@pytest.mark.linux_only
def test_subscriptions(box, client):
    *allowed, last = (box.root / f"r{number}" for number in range(65))
    for path in (*allowed, last):
        box.git(box.root, "init", "-q", "--template=", path)
    for path in allowed:
        assert client.call("subscribe", path=path)["problems"] == {}
    with pytest.raises(RpcError, match="64 subscriptions"):
        client.call("subscribe", path=last)
    client.call("unsubscribe", path=allowed[0])
    assert client.call("subscribe", path=last)["problems"] == {}


def replies_to_all(box, repo, texts):
    """Each text is sent on its own connection, all at once, while one more client asks too."""

    def ask(text):
        client = box.connect()
        offer(client, text + b"\n")
        return client.receive()

    bystander = box.connect()
    with ThreadPoolExecutor(len(texts)) as pool:
        asked = [pool.submit(ask, text) for text in texts]
        while wait(asked, timeout=0.1).not_done:
            assert bystander.precheck(repo)["state"] == "CLEAN"
    return [each.result() for each in asked]


@pytest.mark.parametrize(
    ("count", "padding"),
    [
        (12, lambda: '"😀' + "x" * (16 * MIB - 1000) + '"'),
        (12, lambda: json.dumps([{str(number): "x" * 100} for number in range(49_000)])),
        (40, lambda: "[" + ",".join(['{"":' * 50 + "1" + "}" * 50] * 1900) + "]"),
    ],
    ids=["wide characters", "many members", "many objects"],
)
def test_messages_that_grow_when_decoded_are_each_answered_or_refused(
    box, repo, client, count, padding
):
    event = {"hook_event_name": "SessionStart", "cwd": str(repo), "padding": None}
    text = json.dumps(request(method="hook", agent="claude", event=event))
    text = text.replace("null", padding()).encode()
    for reply in replies_to_all(box, repo, [text] * count):
        assert "result" in reply or "128 MiB" in refusal(reply)
    client.send(text)
    assert "result" in client.receive()


def test_batches_whose_replies_are_large_are_answered_or_refused_member_by_member(
    box, repo, client
):
    # The replies to one batch fit in the limit of 128 MiB, and those to twelve batches do not.
    ids = list(range(50 * MIB // len(json.dumps(client.call("rpc.discover")))))
    text = json.dumps([request(id, "rpc.discover") for id in ids]).encode()
    for replies in replies_to_all(box, repo, [text] * 12):
        assert [reply["id"] for reply in replies] == ids
        assert all("result" in reply or "128 MiB" in refusal(reply) for reply in replies)
    client.send(text)
    assert all("result" in reply for reply in client.receive())


def test_hundreds_of_connections_that_each_need_git_are_all_answered(box, repo, client):
    trees = [str(box.worktree(repo, f"w{number}")) for number in range(40)]
    texts = [json.dumps(request(1, "precheck", path=tree, fresh=True)).encode() for tree in trees]
    for reply in replies_to_all(box, repo, texts * 10):
        assert reply["result"]["state"] == "CLEAN"


def test_slow_gits_are_limited_in_each_directory_and_hold_up_no_other(box, repo):
    gate, trees = box.gate(), [box.worktree(repo, f"slow{number}") for number in range(8)]
    calls = spy_on_git(box, f'case "$*" in *slow*" status "*) {gate.shell};; esac')
    if hasattr(os, "pidfd_open") and not IS_PORTABLE:
        start_capped_daemon(box)
    else:
        # Such a Python waits for each git in a thread, and the stacks of 128 exceed the cap.
        box.start_daemon()
    client = box.connect()
    asked = {client.begin("precheck", path=tree, fresh=True) for tree in trees * 20}
    wait_for_change(box.root, lambda: calls.read_text().count(" status ") >= 8 * 16)
    assert calls.read_text().count(" status ") == 8 * 16
    assert box.connect().precheck(repo)["state"] == "CLEAN"
    for _ in range(1000):
        gate.open()
    assert [client.receive()["result"]["state"] for _ in asked] == ["CLEAN"] * len(asked)


def test_a_command_line_too_long_for_the_daemon_runs_in_its_own_process(box, repo, client):
    assert box.ctl(repo, "precheck", *["--fresh"] * 600).json["state"] == "CLEAN"
    env = box.environment()
    assert client.call("cli.run", argv=["precheck", *["--fresh"] * 600], cwd=repo, env=env)[
        "declined"
    ]


def test_a_git_config_of_tens_of_thousands_of_settings_is_read_whole(box, repo, client):
    with open(repo / ".git/config", "a") as config:
        config.writelines(f'[branch "b{number}"]\nremote = origin\n' for number in range(50_000))
        config.write("[worktreed]\nroot = ../last\n")
    assert client.call("create", path=repo, branch="t")["path"] == str(box.root / "last/t")


def test_requests_in_flight(box, repo):
    gate, slow = box.gate(), box.repo("slow")
    spy_on_git(box, f'case "$PWD $*" in *slow*" status "*) {gate.shell};; esac')
    start_capped_daemon(box)
    client = box.connect()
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
    daemon = start_capped_daemon(box)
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
    daemon, deaf = start_capped_daemon(box), box.connect()
    deaf.send(request(id="x" * 700_000))
    deaf.begin("create", path=clone, branch="t")
    gate.wait()
    gate.open()
    daemon.terminate()
    assert daemon.wait(DEADLINE_S) == 0
    assert (clone / ".claude/worktrees/t/f").exists()


def test_a_client_that_never_reads_is_held_back(box, repo):
    daemon, deaf = start_capped_daemon(box), box.connect()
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
