"""File systems that change without telling. bindfs stands in for a network mount."""

import os
import select
import signal

import pytest

from tests.support.processes import DEADLINE_S
from tests.support.sandbox import write
from tests.support.users import needs_program, needs_root

pytestmark = [needs_root, needs_program("bindfs")]


@pytest.fixture
def mount(box):
    def mount(source, point):
        point.mkdir(parents=True, exist_ok=True)
        no_caching = "attr_timeout=0,entry_timeout=0,negative_timeout=0"
        with open("/proc/self/mountinfo") as table:
            changed = select.poll()
            changed.register(table, select.POLLPRI)
            server = box.popen("bindfs", "-f", "-o", no_caching, source, point)
            while not os.path.ismount(point):
                assert changed.poll(DEADLINE_S * 1000)
        box.defer(box.run, "umount", "-l", point)
        box.defer(server.send_signal, signal.SIGCONT)
        return server

    return mount


def test_a_change_from_the_other_side_is_in_the_next_answer(box, repo, client, mount):
    mount(repo, seen := box.root / "mounted")
    client.precheck(seen)
    client.call("daemon.settle")
    assert not client.tree(seen)["cached"]
    assert client.call("daemon.status")["repos"][0]["watcher"] == "watchfiles (polling)"
    write(repo / "f", "edited on the server\n")
    assert client.precheck(seen)["dirtyCount"] == 1


def test_a_mount_that_appears_inside_a_warm_tree(box, repo, client, mount):
    (server := box.root / "server").mkdir()
    (repo / "shared").mkdir()
    client.warm(repo)
    mount(server, repo / "shared")
    client.precheck(repo)
    client.call("daemon.settle")
    write(server / "new")
    assert client.precheck(repo)["dirtyCount"] == 1
    assert "network or FUSE mount" in client.tree(repo)["reason"]


def test_a_hung_mount_stalls_no_other_repository(box, repo, client, mount):
    server = mount(box.repo("remote"), seen := box.root / "mounted")
    client.call("list", path=seen)
    client.call("daemon.settle")
    server.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, server.pid, os.WSTOPPED)
    stuck = {client.begin(method, path=seen) for method in ("precheck", "list", "verdict") * 20}
    write(repo / "new")
    assert client.listed(repo)["repo"]["dirtyCount"] == 1
    server.send_signal(signal.SIGCONT)
    replies = [client.receive() for _ in stuck]
    assert {reply["id"] for reply in replies if "result" in reply} == stuck
