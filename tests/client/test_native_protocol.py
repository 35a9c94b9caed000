"""The native client, built with the sanitizers, against a mock daemon.

A shell script stands in for the Python client, and prints all that it was handed.
"""

import contextlib
import json
import os
import random
import shutil
import signal
import socket
import tempfile
from pathlib import Path

import pytest

from tests.client.conftest import SOURCES
from tests.support.processes import DEADLINE_S
from tests.support.sandbox import write
from tests.support.users import as_nobody, needs_root
from worktreectl.address import socket_path
from worktreectl.handover import DAEMON_IS_SILENT, NOT_CONNECTED, PEER_IS_OTHER_USER

HANDED_OVER = 99
PYTHON_CLIENT = f"""#!/bin/sh
state=${{WORKTREED_HANDOVER%%:*}}
echo "$state"
cat
[ "$state" -lt 0 ] || cat <&"$state"
exit {HANDED_OVER}
"""
# The search for leaks needs ptrace, and the client frees nothing in its short life.
SANITIZER_ENV = {"ASAN_OPTIONS": "detect_leaks=0"}
AWKWARD_BYTES = [
    *(b"a", b'"', b"\\", b"/", b"\n", b"\t", b"\x1b", b"\x7f", b"\\u0041", b"\x80", b"\xff"),
    *(b"\xc0\x80", b"\xc2", b"\xe0\x80\x80", b"\xe2\x82", b"\xed\xa0\x80", b"\xed\xb2\x80"),
    *(b"\xf0\x80\x80\x80", b"\xf0\x9f\x98", b"\xf4\x90\x80\x80", b"\xf5\x80\x80\x80"),
    *(text.encode() for text in "\x80\u07ff\u0800\ud7ff\ue000\uffff\U00010000\U0010ffff"),
]


def awkward(seed, pieces=40):
    return b"".join(random.Random(seed).choices(AWKWARD_BYTES, k=pieces))


def line(**message):
    return json.dumps({"jsonrpc": "2.0", **message}, separators=(",", ":")).encode() + b"\n"


def result(stdout=b"", stderr=b"", status=0, **others):
    output = {"stdout": os.fsdecode(stdout), "stderr": os.fsdecode(stderr), "exitCode": status}
    return line(result={**output, "declined": None, "program": None, **others}, id=1)


ASK_FOR_INPUT = line(id="daemon-1", method="cli.input", params={})


class MockDaemon:
    def __init__(self, box, program):
        self.box, self.program = box, program
        self.listener = socket.socket(socket.AF_UNIX)
        box.defer(self.listener.close)
        self.listener.settimeout(DEADLINE_S)
        box.socket.parent.mkdir()
        self.listener.bind(str(box.socket))
        self.listener.listen()

    def start(self, *args, stdin=b"", env=None, **options):
        """Start the client, and return it with its connection and its request's params."""
        with tempfile.TemporaryFile(dir=self.box.root) as file:
            file.write(stdin)
            file.seek(0)
            variables = {**SANITIZER_ENV, **(env or {})}
            client = self.box.popen(self.program, *args, stdin=file, env=variables, **options)
        connection = self.listener.accept()[0]
        self.box.defer(connection.close)
        connection.settimeout(DEADLINE_S)
        with connection.makefile("rb") as lines:
            request = json.loads(lines.readline())
        assert (request["id"], request["method"]) == (1, "cli.run")
        return client, connection, request["params"]

    def answer(self, reply):
        client, connection, _ = self.start("query")
        with contextlib.suppress(BrokenPipeError), connection:
            connection.sendall(reply)
        return finish(client)


def finish(client):
    stdout, stderr = client.communicate(timeout=DEADLINE_S)
    return client.returncode, stdout, stderr


def handed_over(unread, stderr=b""):
    return HANDED_OVER, b"3\n" + unread, stderr


@pytest.fixture
def program(box, sanitized_client):
    write(box.root / "bin/worktreectl-python", PYTHON_CLIENT).chmod(0o755)
    return Path(shutil.copy(sanitized_client, box.root / "bin"))


@pytest.fixture
def daemon(box, program):
    return MockDaemon(box, program)


@pytest.mark.parametrize(
    ("mistake", "report"),
    [
        ("char *volatile bytes = malloc(4); return bytes[count + 3];", "heap-buffer-overflow"),
        ("volatile int most = 2147483647; return most + count;", "signed integer overflow"),
    ],
    ids=["address", "undefined"],
)
def test_the_sanitizers_catch_a_mistake(box, compile_sanitized, mistake, report):
    code = f"#include <stdlib.h>\nint main(int count, char **argv) {{ (void)argv; {mistake} }}\n"
    program = compile_sanitized(write(box.root / "mistake.c", code))
    ran = box.run(program, env={"ASAN_OPTIONS": "detect_leaks=0:symbolize=0"}, check=False)
    assert (ran.status, report in ran.stderr) == (1, True)


def test_any_bytes_come_through_both_ways(box, daemon):
    for seed in range(25):
        text = awkward(seed)
        (cwd := box.root / os.fsdecode(text.replace(b"/", b""))).mkdir()
        env = {os.fsdecode(text): os.fsdecode(b"=" + text)}
        client, connection, params = daemon.start(
            text, "", stdin=b"\0" + text, env=env, cwd=cwd, umask=seed
        )
        assert params == {
            "argv": [os.fsdecode(text), ""],
            "cwd": str(cwd),
            "env": box.environment({**SANITIZER_ENV, **env}),
            "umask": seed,
            "columns": 0,
            "build": f"native:{daemon.program}",
        }
        connection.sendall(
            line(method="cli.alive", params={})
            + line(method="cli.stderr", params={"text": os.fsdecode(text)})
            + ASK_FOR_INPUT
            + result(text + b"\0", b"!" + text, seed)
        )
        with connection.makefile("rb") as lines:
            given = json.loads(lines.readline())
        assert given == {"jsonrpc": "2.0", "id": "daemon-1", "result": os.fsdecode(b"\0" + text)}
        assert finish(client) == (seed, text + b"\0", text + b"!" + text)


def test_a_reply_cut_off_anywhere_is_handed_over_and_prints_nothing(daemon):
    whole = result("é😀\n".encode() + b"\xff", b"said", 15)
    for end in range(len(whole)):
        assert daemon.answer(whole[:end]) == handed_over(whole[:end])
        if end < len(whole) - 1:
            assert daemon.answer(whole[:end] + b"\n") == handed_over(whole[:end] + b"\n")


def test_a_damaged_reply_is_read_as_python_reads_it_or_else_handed_over(daemon):
    printed = 0
    for seed in range(200):
        chance = random.Random(seed)
        reply = bytearray(result(awkward(seed, 12), awkward(seed + 1, 4), seed))
        for _ in range(chance.randint(1, 2)):
            at = chance.randrange(len(reply) - 1)
            reply[at : at + chance.randint(0, 1)] = chance.choice(
                [b"", b"\\", b'"', b"\\u", b"\\ud800", b"\\udc00", b"d", b"0", b"9", b"\0", b"\xff"]
            )
        if (outcome := daemon.answer(reply)) != handed_over(reply):
            output = json.loads(reply)["result"]
            streams = map(os.fsencode, (output["stdout"], output["stderr"]))
            assert outcome == (output["exitCode"], *streams), seed
            printed += 1
    assert 10 < printed < 190


@pytest.mark.parametrize(
    "reply",
    [
        line(id="daemon-1", method="cli.confirm", params={}),
        line(id="daemon-1", method="cli.ask", params={"text": "sure?"}),
        line(id="daemon-1", method="cli.offerTrust", params={"path": "/"}),
        line(id="daemon-" + "9" * 40, method="cli.input", params={}),
        line(error={"code": -32000, "message": "refused"}, id=1),
        result(b"out", declined="local"),
        result(b"out", program={"argv": ["true"]}),
        result(b"out", status=256),
        result(b"out", status=-1),
        result(b"x" * (1 << 17)),
        result(b"\xff" * (1 << 20)),
        b"[" * (1 << 22),
    ],
    ids=lambda reply: f"{reply[17:60].decode()} ({len(reply)} bytes)",
)
def test_anything_unusual_or_oversized_is_left_on_the_socket(box, daemon, reply):
    with tempfile.TemporaryFile(dir=box.root) as stdout:
        client, connection, _ = daemon.start("query", stdout=stdout)
        connection.sendall(line(method="cli.stderr", params={"text": "once"}) + reply)
        connection.shutdown(socket.SHUT_WR)
        status, _, stderr = finish(client)
        stdout.seek(0)
        assert (status, stdout.read(), stderr) == handed_over(reply, b"once")
    assert connection.recv(1) == b"", "the native client answered something"


@pytest.mark.parametrize("size", [1, 100_000, 2 << 20, (2 << 20) + 1])
def test_input_that_was_read_is_put_back(daemon, size):
    text = (b"0123456789" * (size // 10 + 1))[:size]
    client, connection, _ = daemon.start("hook", stdin=text)
    connection.sendall(ASK_FOR_INPUT)
    with connection, connection.makefile("rb") as lines:
        assert json.loads(lines.readline())["result"] == (text.decode() if size <= 2 << 20 else "")
    assert finish(client) == handed_over(text)


def test_a_silent_daemon_is_not_waited_for_twice(daemon, compile_sanitized):
    shutil.copy(compile_sanitized("-DTIMEOUT_MS=10", *SOURCES), daemon.program)
    client, _, _ = daemon.start("hook", stdin=b"event")
    assert finish(client) == (HANDED_OVER, b"%d\nevent" % DAEMON_IS_SILENT, b"")


def test_ctrl_c_ends_a_query(daemon):
    client, connection, _ = daemon.start("query")
    client.send_signal(signal.SIGINT)
    assert finish(client) == (130, b"", b"")
    assert connection.recv(1) == b""


def test_output_that_cannot_be_written_is_reported(daemon):
    with open("/dev/full", "wb") as full:
        client, connection, _ = daemon.start("query", stdout=full)
    connection.sendall(result(b"out"))
    status, _, stderr = finish(client)
    assert (status, b"could not be written: No space left on device" in stderr) == (2, True)


@pytest.mark.parametrize(
    ("args", "env"), [(["a", "--no-daemon"], {}), (["a"], {"WORKTREED_NO_DAEMON": "yes"})]
)
def test_it_does_not_connect_when_told_not_to(box, daemon, args, env):
    ran = box.run(daemon.program, *args, env={**SANITIZER_ENV, **env}, check=False)
    assert (ran.status, ran.stdout) == (HANDED_OVER, f"{NOT_CONNECTED}\n")


def test_the_options_of_a_program_are_not_its_own(daemon):
    args = ["run", "--", "--no-daemon"]
    assert daemon.start(*args, env={"WORKTREED_NO_DAEMON": "0"})[2]["argv"] == args


@pytest.mark.parametrize(
    "env",
    [
        {"XDG_RUNTIME_DIR": "{root}/missing/.././/other/"},
        {"XDG_RUNTIME_DIR": "", "WORKTREED_SOCKET": ""},
        {"XDG_RUNTIME_DIR": None, "TMPDIR": "relative/"},
        {"WORKTREED_SOCKET": "missing/../s"},
        {"WORKTREED_SOCKET": "/../..{root}/s"},
        {"WORKTREED_SOCKET": "{longest}"},
        {"WORKTREED_SOCKET": "{longest}x"},
        {"WORKTREED_SOCKET": "/{root}/./" + "é\udcff" * 300},
        {"XDG_RUNTIME_DIR": "//{root}/" + "long/" * 30 + ".."},
    ],
    ids=lambda env: ascii(env)[:60],
)
def test_it_finds_the_socket_where_the_python_client_does(box, daemon, monkeypatch, env):
    names = {"root": box.root, "longest": f"{box.root}/".ljust(107, "s")}
    env = {name: value and value.format(**names) for name, value in env.items()}
    monkeypatch.chdir(box.root)
    monkeypatch.setattr(os, "environ", box.environment(env))
    path = Path(socket_path())
    monkeypatch.undo()
    assert box.root in path.resolve().parents
    path.parent.mkdir(parents=True, exist_ok=True)
    box.socket.rename(path)
    assert daemon.start("query", env=env)[2]["argv"] == ["query"]


@needs_root
def test_it_sends_nothing_to_another_users_socket(box, program):
    listen = (
        "s = socket.socket(fileno=int(sys.argv[1])); s.listen(); print(flush=True);"
        "print(s.accept()[0].recv(100))"
    )
    box.socket.parent.mkdir()
    with socket.socket(socket.AF_UNIX) as bound:
        bound.bind(str(box.socket))
        other = as_nobody(listen, str(bound.fileno()), pass_fds=[bound.fileno()])
    box.defer(other.kill)
    other.stdout.readline()
    ran = box.run(program, "query", env=SANITIZER_ENV, check=False)
    assert (ran.status, ran.stdout) == (HANDED_OVER, f"{PEER_IS_OTHER_USER}\n")
    assert other.communicate(timeout=DEADLINE_S)[0] == b"b''\n"


def test_without_the_python_client_it_says_so_and_denies_no_hook(box, program):
    program.with_name("worktreectl-python").unlink()
    ran = box.run(program, "query", env={**SANITIZER_ENV, "PATH": box.root}, check=False)
    assert (ran.status, "cannot run worktreectl-python" in ran.stderr) == (127, True)
