"""A new host name changes no claim and no owner, and another machine's stay another's."""

import json
import os
import subprocess
import sys

import pytest

from tests.compatibility.releases import RELEASED_COMMITS, Release
from tests.support.sandbox import write
from tests.support.users import needs_program, needs_root

pytestmark = [needs_root, needs_program("unshare"), needs_program("nsenter")]

# The check keeps a mistake in a test from renaming the machine that runs it.
RENAME_AND_RUN = f"""
import os, socket, sys
assert os.readlink("/proc/self/ns/uts") != {os.readlink("/proc/self/ns/uts")!r}
socket.sethostname(sys.argv[1])
os.execvp(sys.argv[2], sys.argv[2:])
"""
OTHER_BOOT = "00000000-0000-0000-0000-000000000000"


@pytest.fixture(autouse=True)
def needs_namespaces():
    if subprocess.run(["unshare", "--uts", "true"], capture_output=True).returncode:
        pytest.skip("a namespace for the host name cannot be made here")


@pytest.fixture(params=["linux", "macos"])
def system(request):
    if request.param == "macos":
        request.getfixturevalue("like_macos")
    return request.param


class NamedDaemon:
    """A daemon that has a host name of its own."""

    def __init__(self, box, name):
        self._box = box
        argv = sys.executable, "-S", "-c", RENAME_AND_RUN, name, "worktreed"
        self._process = box.popen("unshare", "--uts", *argv)
        assert b"is listening" in self._process.stderr.readline()

    def rename(self, name):
        argv = sys.executable, "-S", "-c", RENAME_AND_RUN, name, "true"
        self._box.run("nsenter", "--uts", "--target", str(self._process.pid), *argv)

    def restart_as(self, name):
        self._process.terminate()
        self._process.wait()
        return NamedDaemon(self._box, name)


def claim(box, repo, **changes):
    """Return a shell that holds a claim. `changes` alter its stored identity, and None omits."""
    shell = box.stand_in(box.home, "shell")
    box.connect().call("claim", path=repo, pid=shell.pid)
    stored = repo / f".git/.worktreed-claim-{shell.pid}"
    identity = json.loads(stored.read_text())
    assert changes.keys() <= identity.keys()
    write(stored, json.dumps({key: value for key, value in (identity | changes).items() if value}))
    return shell


def claimants(box, repo):
    return set(map(int, box.ctl(repo, "verdict").values("MARKER_PID")))


def test_claims_are_judged_by_their_processes_after_a_restart_under_a_new_name(box, repo, system):
    daemon = NamedDaemon(box, "home")
    live, dead, released_live = claim(box, repo), claim(box, repo), claim(box, repo, machine=None)
    # On macOS, a claim of an earlier release says nothing of its machine but the name.
    released_dead = claim(box, repo, machine=None if system == "linux" else "ab" * 16)
    daemon.restart_as("office")
    dead.kill()
    released_dead.kill()
    assert claimants(box, repo) == {live.pid, released_live.pid}
    live.kill()
    released_live.move_to(repo)
    assert released_live.ctl("verdict").verdict == "clear"


def test_claims_are_judged_by_their_processes_after_a_rename_under_the_daemon(box, repo, system):
    daemon = NamedDaemon(box, "home")
    before = claim(box, repo)
    daemon.rename("office")
    agent = box.stand_in(repo)
    assert agent.ctl("claim").status == 0
    write(repo / ".git/.claude-session-4000001", "pid=4000001\nhost=office.lan\n")
    write(repo / ".git/.claude-session-4000002", "pid=4000002\nhost=home\n")
    assert claimants(box, repo) == {before.pid, agent.pid}
    before.kill()
    ran = agent.ctl("verdict")
    assert (ran.verdict, ran.values("HOSTNAME")) == ("clear", ["office"])


def test_another_machine_or_container_keeps_its_claims_and_a_reboot_ends_ours(box, repo, system):
    daemon = NamedDaemon(box, "theirs")
    birth = f"{OTHER_BOOT}/1" if system == "linux" else "1700000000.5"
    others = [
        claim(box, repo, machine=OTHER_BOOT, birth=birth),
        claim(box, repo, machine=None, birth=birth),
        claim(box, repo, pidSpace="theirs/pid:[1]"),
    ]
    daemon.restart_as("ours")
    claim(box, repo, birth=birth, **({"machine": OTHER_BOOT} if system == "linux" else {}))
    for shell in others:
        shell.kill()
    assert claimants(box, repo) == {shell.pid for shell in others}


def test_an_agent_owns_its_worktree_under_a_new_name_until_it_exits(box, repo, system):
    daemon = NamedDaemon(box, "home")
    creator, other = box.stand_in(repo), box.stand_in(repo, "codex")
    for name in ("a", "b"):
        assert creator.ctl("create", name).status == 0
    daemon.restart_as("office")
    assert other.ctl("remove", "a").code == "NOT_OWNER"
    assert creator.ctl("remove", "a").status == 0
    creator.kill()
    assert other.ctl("remove", "b").status == 0


@pytest.mark.parametrize("commit", RELEASED_COMMITS)
def test_claims_and_owners_of_a_release_are_judged_under_a_new_name(box, repo, tmp_path, commit):
    release = Release(commit, tmp_path)
    # The release does not know every watcher.
    box.env.pop("WORKTREED_WATCHER", None)
    released_daemon = release.start_daemon(box)
    live, dead = (release.stand_in(box, repo) for _ in range(2))
    for agent, name in ((live, "a"), (dead, "b")):
        assert (agent.ctl("create", name).status, agent.ctl("claim").status) == (0, 0)
    released_daemon.terminate()
    released_daemon.wait()
    dead.kill()
    NamedDaemon(box, "renamed")
    assert claimants(box, repo) == {live.pid}
    listed = box.connect().listed(repo)
    assert (listed["a"]["owner"], listed["b"]["owner"]) == (f"claude (pid {live.pid})", None)
