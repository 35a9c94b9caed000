"""The ports on which the processes of each worktree listen."""

import errno
import os
import shlex
import socket
import sys

import pytest

from tests.support.processes import wait_for_exit
from tests.support.sandbox import write
from worktreed.agents.catalog import KNOWN_AGENTS
from worktreed.agents.process_scan import ProcessScan
from worktreed.status.ports import ports_by_root
from worktreed.system import listeners
from worktreed.system.listeners import listening_sockets

# This runs each line that it reads, and answers with one line.
SERVER = """
import os, socket, sys
held = []
def listen(host="127.0.0.1", port=0):
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    held.append(socket.create_server((host, port), family=family, reuse_port=True))
    return held[-1].getsockname()[1]
def connect(port):
    held.append(socket.create_connection(("127.0.0.1", port)))
def fork_into(directory):
    os.chdir(directory)
    if not (pid := os.fork()):
        import signal; signal.pause()
    os.chdir("/")
    return pid
for line in sys.stdin:
    print(eval(line), flush=True)
"""


@pytest.fixture(params=["sock_diag", "proc", "psutil"])
def source(request, monkeypatch):
    def unsupported():
        raise OSError(errno.EPROTONOSUPPORT, "no sock_diag")

    monkeypatch.setattr(listeners, "IS_PORTABLE", request.param == "psutil")
    if request.param == "proc":
        monkeypatch.setattr(listeners, "_ask_sock_diag", unsupported)
    elif request.param == "sock_diag":
        monkeypatch.setattr(listeners, "_read_proc_net", None)


def server(box, cwd, name="server.py"):
    process = box.popen(sys.executable, write(box.root / name, SERVER), cwd=cwd, text=True)

    def tell(line):
        print(line, file=process.stdin, flush=True)
        return eval(process.stdout.readline())

    return tell


def ports(*trees):
    roots = list(map(str, trees))
    found = ports_by_root(ProcessScan(KNOWN_AGENTS, roots), roots)
    assert all(each.listening and each.name is None for root in roots for each in found[root])
    return [[each.port for each in found[root]] for root in roots]


def test_a_port_belongs_to_the_innermost_worktree_of_its_process(box, repo, source):
    nested = box.worktree(repo, "repo/nested")
    (repo / "api").mkdir()
    outer, inner = server(box, repo / "api"), server(box, nested)
    expected = [sorted([outer("listen()"), outer("listen()")]), [inner("listen()")]]
    server(box, box.home)("listen()")
    inner(f"connect({expected[0][0]})")
    assert ports(repo, nested) == expected


def test_ipv6_counts_and_a_port_with_several_sockets_is_listed_once(box, repo, source):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("there is no IPv6 loopback address")
    one, other = server(box, repo), server(box, repo)
    port = one("listen('::1')")
    assert ports(repo) == [[port]]
    other(f"listen('::1', {port})")
    assert ports(repo) == [[port]]


def test_a_port_follows_its_process_and_goes_when_it_is_closed(box, repo, source):
    tree, tell = box.worktree(repo), server(box, repo)
    first = tell("listen()")
    assert ports(repo, tree) == [[first], []]
    second = tell("listen()")
    tell(f"os.chdir({str(tree)!r})")
    assert ports(repo, tree) == [[], sorted([first, second])]
    tell("held.pop().close()")
    assert ports(repo, tree) == [[], [first]]


def test_a_socket_that_a_child_inherits_goes_with_the_child(box, repo, source):
    tree, tell = box.worktree(repo), server(box, repo)
    port = tell("listen()")
    assert ports(repo, tree) == [[port], []]
    child = tell(f"fork_into({str(tree)!r})")
    try:
        tell(f"os.chdir({str(repo)!r}) or held.pop().close()")
        assert ports(repo, tree) == [[], [port]]
    finally:
        os.kill(child, 9)
    wait_for_exit(child)
    assert ports(repo, tree) == [[], []]


def test_an_agents_own_listener_is_left_out_but_its_dev_server_is_not(box, repo):
    server(box, repo, "aider")("listen()")
    code = "import socket, time; s = socket.create_server(('127.0.0.1', 0)); "
    code += "print(s.getsockname()[1], flush=True); time.sleep(600)"
    port = box.stand_in(repo).tell(shlex.join([sys.executable, "-c", code]) + " &")
    assert ports(repo) == [[int(port)]]


@pytest.mark.linux_only
def test_descriptors_are_searched_again_only_for_a_new_listener(box, repo, monkeypatch):
    tell = server(box, repo)
    kept, _closed = tell("listen()"), tell("listen()")
    # Other tests open listeners at any time, so this one is shown only its own.
    ours = [each for each in listeners._ask_sock_diag() if each[1] in (kept, _closed)]
    monkeypatch.setattr(listeners, "_ask_sock_diag", lambda: ours)
    ports(repo)
    searches = listeners._descriptors_of.cache_info().misses
    tell("held.pop().close()")
    ours = [each for each in ours if each[1] == kept]
    assert ports(repo) == [[kept]]
    assert listeners._descriptors_of.cache_info().misses == searches


@pytest.mark.linux_only
def test_the_polled_value_changes_when_a_listener_comes_or_goes(box, repo):
    tell = server(box, repo)
    before = listening_sockets()
    tell("listen()")
    with_it = listening_sockets()
    tell("held.pop().close()")
    assert with_it - before - listening_sockets()


def test_the_field_of_a_worktree_and_its_subscribers_follow_a_real_server(box, repo, client):
    def field(worktrees):
        return {each["id"]: each["ports"] for each in worktrees}

    def wait_for(expected):
        while field(client.receive()["params"]["worktrees"]) != expected:
            pass

    tell = server(box, box.worktree(repo))
    client.call("subscribe", path=repo)
    port = tell("listen()")
    expected = {"repo": [], "w": [{"name": None, "port": port, "listening": True}]}
    wait_for(expected)
    for options in ([], ["--no-daemon"]):
        assert field(box.ctl(repo, "status", "--json", *options).json["worktrees"]) == expected
    assert f":{port}" in box.ctl(repo, "status").stdout
    tell("held.pop().close()")
    wait_for({"repo": [], "w": []})
