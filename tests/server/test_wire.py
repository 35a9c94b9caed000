"""Seeded properties of framing and dispatch: however bytes arrive, each request gets one reply."""

import collections
import contextlib
import json
import socket

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.client import Client
from tests.support.hunt import longer
from worktreed.server.framing import Framer, FramingError

TEMPLATES = [
    b"%.0a%s\n",
    b"\r\n%.0a%s\n",
    b"Content-Length: %a\r\n\r\n%s",
    b"Content-Type: x; charset=utf-8\r\ncontent-length:%a\r\nOther: 1\r\n\r\n%s",
]
bodies = st.lists(
    st.text().map(lambda text: json.dumps([text], ensure_ascii=False).encode()), min_size=1
)


def pieces(stream, size):
    return [stream[at : at + size] for at in range(0, len(stream), size)]


@given(bodies, st.sampled_from(TEMPLATES), st.integers(1, 200))
def test_messages_survive_being_split_and_joined_anywhere(bodies, template, size):
    stream, framer = b"".join(template % (len(body), body) for body in bodies), Framer()
    assert [message for data in pieces(stream, size) for message in framer.feed(data)] == bodies


@given(bodies, st.sampled_from(TEMPLATES[2:]), st.data())
def test_a_frame_that_is_cut_short_is_never_taken_for_a_message(bodies, template, data):
    *whole, last = (template % (len(body), body) for body in [b"[]", *bodies])
    cut, framer = data.draw(st.integers(1, len(last) - 1)), Framer()
    assert list(framer.feed(b"".join(whole) + last[:cut])) == [b"[]", *bodies[:-1]]
    with pytest.raises(FramingError):
        list(framer.finish())


# Each strategy gives a message, with the id and error number of its reply, or None for no reply.
ids = st.integers() | st.text(max_size=5) | st.none()
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=5,
)


def request(id, method="repos", **more):
    return {"jsonrpc": "2.0", "id": id, "method": method, **more}


members = st.one_of(
    ids.map(lambda id: (request(id), (id, None))),
    ids.map(lambda id: (request(id, "precheck", params={"path": "/no/repo"}), (id, -32000))),
    ids.map(lambda id: (request(id, "nothing"), (id, -32601))),
    ids.map(lambda id: (request(id, jsonrpc="1.0"), (id, -32600))),
    st.builds(lambda id, v: (request(id, params={"odd": v}), (id, -32602)), ids, values),
    st.builds(lambda m: ({"jsonrpc": "2.0", "method": m}, None), st.sampled_from(["repos", "no"])),
    (st.integers() | st.text(max_size=5)).map(lambda value: (value, (None, -32600))),
)


def encoded(value):
    return json.dumps(value, ensure_ascii=False).encode()


def batch(members):
    replies = frozenset(collections.Counter(reply for _, reply in members if reply).items())
    return encoded([message for message, _ in members]), replies or None


def damaged(at, byte):
    text = encoded(request("é"))
    return text[:at] + (byte + text[at:] if byte else b""), (None, -32700)


messages = st.one_of(
    members.map(lambda member: (encoded(member[0]), member[1])),
    st.lists(members, min_size=1, max_size=4).map(batch),
    st.builds(damaged, st.integers(1, 44), st.sampled_from([b"", b"\xff", b"\xed\xa0\x80", b"\0"])),
)


def outcome(reply):
    if isinstance(reply, list):
        return frozenset(collections.Counter(map(outcome, reply)).items())
    assert reply["jsonrpc"] == "2.0"
    assert ("result" in reply) != ("error" in reply)
    return reply["id"], reply.get("error", {}).get("code")


def exchange(box, stream, size, *, headers=False):
    with contextlib.closing(Client(box.socket, headers=headers)) as client:
        for data in pieces(stream, size):
            client.socket.sendall(data)
        client.socket.shutdown(socket.SHUT_WR)
        return collections.Counter(map(outcome, iter(client.receive, None)))


def test_each_message_gets_the_reply_that_is_due_whatever_surrounds_it(box, client):
    @settings(max_examples=longer(100))
    @given(st.lists(messages, max_size=8), st.sampled_from(TEMPLATES), st.integers(1, 400))
    def check(messages, template, size):
        stream = b"".join(template % (len(text), text) for text, _ in messages)
        due = collections.Counter(reply for _, reply in messages if reply)
        assert exchange(box, stream, size, headers=b"Content" in template) == due

    check()


def test_any_bytes_get_only_errors_and_harm_no_other_client(box, client):
    @settings(max_examples=longer(100))
    @given(st.binary(max_size=300), st.integers(1, 100))
    def check(noise, size):
        replies = exchange(box, b"}" + noise, size)
        assert replies[None, -32700]
        assert client.call("repos") == {"repos": []}

    check()


def test_any_params_get_an_answer_or_a_named_error_from_every_query(box, repo, client):
    queries = ["precheck", "context", "list", "overlap", "verdict", "path", "run", "hook"]
    queries += ["rescue.list", "rescue.show", "trash.list", "recover"]
    names = {m["name"]: m["params"] for m in client.call("rpc.discover")["methods"]}
    likely = st.sampled_from([str(repo), "repo", "claude", "f", ["f"], "\udcff", "", -1, 2**64])

    @settings(max_examples=longer(300))
    @given(st.sampled_from(queries), st.data())
    def check(method, data):
        optional = {param["name"]: likely | values for param in names[method]}
        params = data.draw(st.fixed_dictionaries({}, optional=optional))
        client.begin(method, **{**params, "path": repo})
        assert outcome(client.receive())[1] in (None, -32000, -32602)

    check()
