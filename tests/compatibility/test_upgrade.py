"""A release's daemon is running when the current code is installed."""

from tests.support.processes import DEADLINE_S
from tests.support.sandbox import script


def test_the_first_command_replaces_the_daemon(box, repo, release):
    daemon = release.start_daemon(box)
    subscriber = box.connect()
    subscriber.call("subscribe", path=repo)

    ran = box.run("worktreectl", "precheck", cwd=repo)
    assert (ran.json["state"], ran.stderr) == ("CLEAN", "")
    assert daemon.wait(DEADLINE_S) == 0
    while subscriber.receive():
        pass
    status = box.connect().call("daemon.status")
    assert status["pid"] != daemon.pid
    assert [each["path"] for each in status["repos"]] == [str(repo)]


def test_the_old_daemon_finishes_its_running_change(box, repo, release):
    gate = box.gate()
    script(repo / ".git/hooks/post-checkout", gate.shell)
    daemon = release.start_daemon(box)
    creating = box.popen(release.bin / "worktreectl", "create", "t", "--owner", "me", cwd=repo)
    gate.wait()

    assert box.run("worktreectl", "precheck", cwd=repo).json["state"] == "CLEAN"
    assert box.run("worktreectl", "remove", "t", cwd=repo, check=False).code == "IN_USE"
    gate.open()
    assert (creating.wait(DEADLINE_S), daemon.wait(DEADLINE_S)) == (0, 0)
    made = box.run("worktreectl", "list", "--json", cwd=repo).json["worktrees"][1]
    assert (made["id"], made["owner"], made["locked"]) == ("t", "me", False)


def test_a_released_client_is_answered_while_the_current_daemon_runs(box, repo, release):
    box.start_daemon()
    ran = release.ctl(box, repo, "precheck")
    assert (ran.json["state"], ran.stderr) == ("CLEAN", "")
