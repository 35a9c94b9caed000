"""`subscribe`, `$/cancelRequest`, and `watch`."""

import json
import os
import shutil
import socket
import time

import pytest

from tests.support.client import RpcError
from tests.support.processes import DEADLINE_S
from tests.support.sandbox import days_ago, script, write
from tests.support.users import NODE_MODULES, needs_npm_package


def until(client, condition):
    """The first notification whose worktrees, by id, meet it."""
    while True:
        news = client.receive()["params"]
        if condition({each["id"]: each for each in news["worktrees"]}):
            return news


@pytest.mark.parametrize("watcher", ["inotify", "watchfiles"])
def test_the_state_and_then_each_kind_of_change(box, repo, watcher):
    client = box.serve(watcher=watcher)
    (main,) = client.call("subscribe", path=repo)["worktrees"]
    assert (main["dirtyCount"], main["verdict"]) == (0, "clear")

    write(repo / "new")
    assert until(client, lambda now: now["repo"]["dirtyCount"] == 1)["changed"] == [str(repo)]
    tree = box.worktree(repo)
    until(client, lambda now: "w" in now)
    box.commit(tree)
    box.git(repo, "merge", "-q", "w")
    until(client, lambda now: now["w"]["status"] == "MERGED")
    agent = box.stand_in(tree)
    news = until(client, lambda now: now["w"]["verdict"] == "coworker_detected")
    assert news["worktrees"][0]["verdict"] == "clear"
    agent.kill()
    until(client, lambda now: not now["w"]["agents"])
    box.git(repo, "worktree", "remove", tree)
    assert until(client, lambda now: "w" not in now)["removed"] == [str(tree)]
    box.git(repo, "config", "core.bare", "true")
    until(client, lambda now: now["repo"]["verdict"] == "bare_flip_suspected")
    shutil.rmtree(repo)
    assert until(client, lambda now: not now)["problem"]


def test_the_passing_of_time_is_a_change(box, repo, client):
    tree = box.worktree(repo)
    # The commit's time is rounded down to a whole second.
    earliest = time.time() + 2
    box.commit(tree, env=days_ago(3 - 3 / 86400))
    state = client.call("subscribe", path=repo)["worktrees"][1]
    if not state["stale"]:
        until(client, lambda now: now["w"]["stale"])
    assert time.time() >= earliest


def test_a_burst_is_merged_and_a_stalled_subscriber_delays_nobody(box, repo, client):
    box.commit(repo, message="x" * 100_000)
    stalled = box.connect()
    stalled.call("subscribe", path=repo)
    client.call("subscribe", path=repo)
    for count in range(1, 21):
        write(repo / f"step{count}")
        until(client, lambda now, count=count: now["repo"]["dirtyCount"] == count)
    for count in range(500):
        write(repo / f"burst{count}")
    counts = {"client": [], "stalled": []}
    for name, subscriber in (("client", client), ("stalled", stalled)):
        while counts[name][-1:] != [520]:
            counts[name].append(subscriber.receive()["params"]["worktrees"][0]["dirtyCount"])
    assert len(counts["client"]) < 100
    assert len(counts["stalled"]) < 10


def test_without_a_path_it_follows_the_registry(box, repo, client):
    assert client.call("subscribe")["worktrees"] == []
    box.ctl(repo, "register")
    assert until(client, lambda now: "repo" in now)["repo"] == str(repo)
    box.ctl(repo, "unregister")
    assert until(client, lambda now: not now)["removed"] == [str(repo)]


def test_unsubscribing_ends_it_and_subscribing_twice_is_once(box, repo, client):
    other = box.repo("other")
    for path in (repo, repo, other):
        client.call("subscribe", path=path)
    assert client.call("unsubscribe", path=repo) == {"ended": 1}
    for count in (1, 2):
        for path in (repo, other):
            write(path / f"new{count}")
        assert client.receive()["params"]["repo"] == str(other)
    assert client.call("unsubscribe") == {"ended": 1}
    with pytest.raises(RpcError) as refused:
        client.call("subscribe", path=box.home)
    assert refused.value.code == "NOT_A_REPO"


def test_a_client_that_has_only_stopped_sending_still_hears(box, repo, client):
    client.begin("subscribe", path=repo)
    client.socket.shutdown(socket.SHUT_WR)
    client.receive()
    box.stand_in(repo)
    assert until(client, lambda now: now["repo"]["agents"])


EDITOR = """
const rpc = require("vscode-jsonrpc/node"), fs = require("fs"), [, socket, path, gate] = process.argv;
const stream = require("net").connect(socket);
const daemon = rpc.createMessageConnection(
  new rpc.SocketMessageReader(stream), new rpc.SocketMessageWriter(stream));
daemon.listen();
(async () => {
  const said = [(await daemon.sendRequest("precheck", { path })).state];
  await daemon.sendRequest("subscribe", { path });
  const changed = new Promise((resolve) => daemon.onNotification("changed", resolve));
  fs.writeFileSync(path + "/new", "");
  said.push((await changed).worktrees[0].dirtyCount);
  const source = new rpc.CancellationTokenSource();
  const creating = daemon.sendRequest("create", { path, branch: "x" }, source.token);
  process.stdin.once("data", () => source.cancel());
  said.push(await creating.catch((error) => error.code));
  console.log(JSON.stringify([...said, (await daemon.sendRequest("daemon.status")).pid > 0]));
  process.exit();
})();
"""  # noqa: E501


@needs_npm_package("vscode-jsonrpc")
def test_vscode_jsonrpc_calls_subscribes_and_cancels(box, repo, client):
    gate = box.gate()
    script(repo / ".git/hooks/post-checkout", gate.shell)
    editor = box.popen("node", "-e", EDITOR, box.socket, repo, env={"NODE_PATH": NODE_MODULES})
    gate.wait()
    said, complaints = editor.communicate(b"cancel\n", DEADLINE_S)
    assert (json.loads(said), complaints) == (["CLEAN", 1, -32800, True], b"")
    assert box.git(repo, "branch", "--list", "x") == ""


def test_piped_watch_prints_events_and_outlives_a_restart(box, repo):
    watcher = box.popen("worktreectl", "watch", cwd=repo)

    def next_event():
        event = json.loads(watcher.stdout.readline())
        return event["event"], [each["dirtyCount"] for each in event.get("worktrees", [])]

    assert next_event() == ("state", [0])
    # A file with content could give two events, one while it is still empty.
    (repo / "a").touch()
    assert next_event() == ("changed", [1])
    box.ctl(repo, "daemon", "stop")
    assert next_event() == ("disconnected", [])
    write(repo / "b")
    assert box.ctl(repo, "daemon", "status").status == 1
    box.ctl(repo, "daemon", "start")
    assert next_event() == ("state", [2])
    watcher.stdout.close()
    assert (watcher.wait(DEADLINE_S), watcher.stderr.read()) == (0, b"")


def test_watch_says_why_it_cannot(box, repo):
    assert box.ctl(box.home, "watch").code == "NOT_A_REPO"
    assert "needs the daemon" in box.ctl(repo, "watch", "--no-daemon").stderr


def test_a_subscription_can_be_ended_by_a_path_that_is_gone(box, repo, client):
    client.call("subscribe", path=(tree := box.worktree(repo)))
    box.git(repo, "worktree", "remove", tree)
    assert client.call("unsubscribe", path=tree) == {"ended": 1}


def test_each_subscriber_gets_the_verdict_that_is_its_own(box, repo, client):
    box.ctl(repo, "claim", "--pid", str(os.getpid()))
    stranger = box.popen("setsid", "--fork", "worktreectl", "watch", cwd=repo)
    try:
        assert client.call("subscribe", path=repo)["worktrees"][0]["verdict"] == "clear"
        assert json.loads(stranger.stdout.readline())["event"] == "state"
        write(repo / "new")
        (theirs,) = json.loads(stranger.stdout.readline())["worktrees"]
        (ours,) = client.receive()["params"]["worktrees"]
    finally:
        stranger.stdout.close()
    assert (ours["verdict"], theirs["verdict"]) == ("drift_detected", "coworker_detected")


def test_the_others_still_hear_when_any_subscriber_leaves(box, repo, client):
    subscribers = [client, box.connect(), box.connect()]
    for each in subscribers:
        each.call("subscribe", path=repo)
    for count in (1, 2):
        subscribers.pop(0).call("unsubscribe")
        write(repo / f"new{count}")
        for each in subscribers:
            until(each, lambda now, count=count: now["repo"]["dirtyCount"] == count)
