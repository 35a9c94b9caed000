"""The cache on git's fsmonitor: what it does when the monitor fails, and whose monitor it stops."""

import os
import shutil
import signal

import pytest

from tests.support import oracle
from tests.support.monitors import ON_FSMONITOR, StandInMonitor, monitors_of, packets
from tests.support.processes import is_running, wait_for_exit
from tests.support.sandbox import script, spy_on_git, write
from tests.support.waiting import wait_for_change
from worktreed.watch.fsmonitor_protocol import MonitorError, ask_monitor

pytestmark = pytest.mark.usefixtures("new_git")

TOKEN = StandInMonitor.TOKEN


@pytest.fixture
def client(box, new_git):
    return box.serve(**ON_FSMONITOR, partial_files=0)


def refreshes(client, tree):
    report = client.tree(tree)
    return report["fullRefreshes"], report["partialRefreshes"]


def test_an_edit_costs_a_partial_status_and_an_ignored_folder_none(box, repo, client):
    box.git(repo, "config", "core.ignoreCase", "true")
    write(repo / "vendor/lib")
    config = (repo / ".git/config").read_text()
    client.warm(repo)
    before = refreshes(client, repo)
    write(repo / "vendor/deep/built")
    assert (client.precheck(repo)["dirtyCount"], refreshes(client, repo)) == (0, before)
    write(repo / "f", "edited\n")
    assert client.precheck(repo)["dirtyCount"] == 1
    assert refreshes(client, repo)[0] == before[0]
    assert client.call("daemon.status")["repos"][0]["watcher"] == "fsmonitor"
    assert (repo / ".git/config").read_text() == config


def test_a_submodules_files_and_git_directory_are_followed(box, repo, client):
    sub = box.submodule(repo)
    for change, dirty_count in [
        (lambda: write(sub / "deep/new"), 1),
        (lambda: write(repo / ".git/modules/sub/info/exclude", "deep\n"), 0),
        (lambda: box.git(sub, "commit", "-q", "--allow-empty", "-m", "empty"), 1),
    ]:
        client.warm(repo)
        change()
        assert client.precheck(repo)["dirtyCount"] == dirty_count


def test_a_subscriber_hears_of_an_edit_and_a_commit(box, repo, client):
    def wait_for(dirty_count):
        while True:
            news = (client.notifications or [client.receive()]).pop()
            if news["params"]["worktrees"][0]["dirtyCount"] == dirty_count:
                return

    client.warm(repo)
    client.call("subscribe", path=repo)
    write(repo / "f", "edited\n")
    wait_for(1)
    box.git(repo, "commit", "-qam", "edit")
    wait_for(0)


def test_an_edit_wakes_the_cache_with_nobody_asking(box, repo, new_git):
    calls = spy_on_git(box)
    client = box.serve(**ON_FSMONITOR)
    client.warm(repo)
    # The second edit comes after watchfiles has started, which itself wakes the cache once.
    for content in ("edited\n", "again\n"):
        write(calls, "")
        write(repo / "f", content)
        wait_for_change(calls.parent, lambda: " status " in calls.read_text())
        client.call("daemon.settle")


@pytest.mark.parametrize("is_repaired", [False, True])
@pytest.mark.parametrize("command", ["cp -a", "mv"])
def test_the_monitor_of_another_folder_is_not_believed(box, repo, client, command, is_repaired):
    client.warm(box.worktree(repo, "trees/w"))
    box.run(*command.split(), box.root / "trees", box.root / "others")
    other = box.root / "others/w"
    if is_repaired:
        box.git(repo, "worktree", "repair", other)
    for number, name in enumerate(("f", "new/file", "more/file"), 1):
        client.precheck(other)
        client.call("daemon.settle")
        write(other / name, "edited\n")
        assert client.precheck(other)["dirtyCount"] == number
    client.call("daemon.settle")
    assert client.tree(other)["cached"] == (command == "mv" and is_repaired)


@pytest.mark.parametrize("signum", [signal.SIGKILL, signal.SIGSTOP], ids=["dead", "hung"])
def test_git_answers_for_a_failed_monitor_until_another_is_running(box, repo, signum):
    client = box.serve(watcher="fsmonitor", fsmonitor_timeout=1)

    def running_monitor():
        # With so short a deadline, a loaded machine may need several attempts.
        for _ in range(20):
            client.call("daemon.settle")
            if client.tree(repo)["cached"] and (found := monitors_of(client).get(str(repo))):
                return found
        return pytest.fail(f"no monitor was started: {client.tree(repo)}")

    client.precheck(repo)
    first = running_monitor()
    first.send_signal(signum)
    write(repo / "f", "edited\n")
    assert client.precheck(repo)["dirtyCount"] == 1
    assert running_monitor().pid != first.pid
    wait_for_exit(first.pid)
    write(repo / "new")
    assert client.precheck(repo)["dirtyCount"] == 2


def test_a_garbled_monitor_is_not_believed_and_the_status_says_so(box, repo, client):
    monitor = StandInMonitor(box, repo / ".git")
    client.warm(repo)
    monitor.reply = packets(TOKEN, b"../f\0")
    write(repo / "f", "edited\n")
    assert client.precheck(repo)["dirtyCount"] == 1
    client.call("daemon.settle")
    assert "does not understand" in box.ctl(repo, "daemon", "status").stdout
    assert not monitors_of(client)
    monitor.reply = packets(TOKEN)
    assert client.warm(repo)["dirtyCount"] == 1


@pytest.mark.anyio
async def test_only_a_reply_in_the_known_form_is_accepted(box):
    monitor = StandInMonitor(box, box.root)

    async def paths_in(reply):
        monitor.reply = reply
        return (await ask_monitor(str(box.root), "builtin:stand-in:0", 60)).paths

    assert await paths_in(packets(TOKEN)) == set()
    assert await paths_in(packets(TOKEN, b"a/", b"b\0d/\0\xff\0")) == {"a/b", "d/", "\udcff"}
    assert len(await paths_in(packets(TOKEN, *(b"%d\0" % n for n in range(50_000))))) == 50_000
    assert await paths_in(packets(TOKEN, b"/\0")) is None
    assert await paths_in(packets(b"builtin:restarted:1\0")) is None
    for reply in [
        b"",
        b"0000",
        b"rubbish",
        b"0001",
        packets(TOKEN)[:-4],
        packets(TOKEN, b"unfinished"),
        packets(b"another:kind:1\0"),
        *(packets(TOKEN, path + b"\0") for path in (b"", b"/a", b"a//b", b"..", b"a/./b")),
        packets(TOKEN, *[b"a" * 60_000 + b"\0"] * 200),
    ]:
        with pytest.raises(MonitorError):
            await paths_in(reply)


def test_a_git_without_the_daemon_answers_itself(box, repo, new_git):
    refusal = "echo 'fatal: fsmonitor--daemon not supported on this platform' >&2; exit 128"
    script(box.root / "old/git", f'case "$*" in *--daemon*) {refusal};; esac; exec {new_git} "$@"')
    box.env["PATH"] = f"{box.root / 'old'}:{box.env['PATH']}"
    client = box.serve(**ON_FSMONITOR)
    client.precheck(repo)
    client.call("daemon.settle")
    assert "not supported on this platform" in client.tree(repo)["reason"]
    write(repo / "new")
    assert client.precheck(repo)["dirtyCount"] == 1


def test_a_socket_whose_path_is_too_long_for_an_address(box, client):
    repo = box.repo("long" * 30)
    client.warm(repo)
    write(repo / "new")
    assert client.warm(repo)["dirtyCount"] == 1


def test_git_answers_where_even_a_link_to_the_socket_is_too_long(box):
    repo = box.repo("long" * 30)
    (temporary := box.private / "tmp" / repo.name).mkdir()
    box.env["TMPDIR"] = str(temporary)
    client = box.serve(**ON_FSMONITOR)
    client.precheck(repo)
    client.call("daemon.settle")
    assert "too long for a socket" in client.tree(repo)["reason"]
    write(repo / "new")
    assert client.precheck(repo)["dirtyCount"] == 1


def test_a_monitor_is_nobodys_coworker_and_ends_with_its_worktree(box, repo, client):
    removed, deleted = box.worktree(repo, "removed"), box.worktree(repo, "deleted")
    for tree in (repo, removed, deleted):
        client.warm(tree)
    monitors = monitors_of(client)
    assert box.ctl(removed, "verdict").verdict == "clear"
    assert box.ctl(repo, "remove", "removed").status == 0
    wait_for_exit(monitors[str(removed)].pid)
    shutil.rmtree(deleted)
    client.call("daemon.settle")
    wait_for_exit(monitors[str(deleted)].pid)
    assert box.ctl(repo, "undo").status == 0
    write(removed / "new")
    assert client.warm(removed)["dirtyCount"] == 1


@pytest.mark.parametrize("ending", ["unregister", signal.SIGTERM, signal.SIGKILL])
def test_our_monitors_are_stopped_and_the_users_own_is_not(box, repo, client, ending):
    theirs = box.worktree(repo)
    users = box.popen("git", "fsmonitor--daemon", "run", cwd=theirs)

    def is_watched():
        return "is watching" in box.git(theirs, "fsmonitor--daemon", "status", check=False)

    wait_for_change(repo / ".git/worktrees/w", is_watched)
    before = oracle.contents(repo).keys()
    for tree in (repo, theirs):
        client.warm(tree)
    (ours,) = monitors_of(client).values()
    shell = ours.ppid()
    if ending == "unregister":
        client.call("unregister", path=repo)
    else:
        os.kill(daemon := client.call("daemon.status")["pid"], ending)
        wait_for_exit(daemon)
    wait_for_exit(ours.pid)
    wait_for_exit(shell)
    assert is_running(users.pid)
    assert is_watched()
    if ending != signal.SIGKILL:
        wait_for_change(repo / ".git", lambda: not list(repo.glob(".git/fsmonitor*")))
        assert oracle.contents(repo).keys() == before
