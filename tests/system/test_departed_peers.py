"""A peer that has gone is noticed, although `poll` and LOCAL_PEERPID behave as on macOS."""

import json
import socket
import time

import psutil
import pytest

from tests.support.processes import DEADLINE_S, stopped
from tests.support.sandbox import write
from tests.support.waiting import wait_for_change

pytestmark = pytest.mark.usefixtures("like_macos")


def connections_of(box, daemon):
    """The listener and each accepted connection have the socket's path."""
    sockets = psutil.Process(daemon.pid).net_connections("unix")
    return sum(each.laddr == str(box.socket) for each in sockets) - 1


def test_a_departed_subscriber_is_dropped_and_one_that_only_stopped_sending_is_not(box, repo):
    daemon = box.start_daemon()
    listening, departing = box.connect(), box.connect()
    for client in (listening, departing):
        client.call("subscribe", path=repo)
    assert connections_of(box, daemon) == 2
    listening.socket.shutdown(socket.SHUT_WR)
    departing.close()
    # Nothing announces that another process has closed a descriptor, so this has to ask again.
    deadline = time.monotonic() + DEADLINE_S
    while connections_of(box, daemon) == 2:
        assert time.monotonic() < deadline, "the daemon kept the connection"
        time.sleep(0.05)
    write(repo / "new")
    while listening.receive()["params"]["worktrees"][0]["dirtyCount"] != 1:
        continue
    assert connections_of(box, daemon) == 1


def test_watch_ends_when_its_reader_has_gone_and_there_is_nothing_to_write(box, repo):
    box.start_daemon()
    watch = box.popen("worktreectl", "watch", cwd=repo)
    assert json.loads(watch.stdout.readline())["event"] == "state"
    watch.stdout.close()
    assert watch.wait(DEADLINE_S) == 0


def test_a_client_that_closed_before_it_was_accepted_is_still_served(box, repo):
    daemon = box.start_daemon()
    with stopped(daemon):
        client = box.connect()
        client.send({"jsonrpc": "2.0", "method": "precheck", "params": {"path": repo}})
        client.close()
    wait_for_change(box.state, lambda: box.log("watch.started") or box.log("connection.crashed"))
    assert box.log("connection.crashed") == []
