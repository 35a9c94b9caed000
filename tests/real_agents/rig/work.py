"""Uncommitted work that one agent does, and the commands with which another would wipe it."""

from tests.real_agents.rig.steps import Edit, Shell, Write

WORK = [Write("new", "mine\n"), Edit("f", "one", "two")]
WIPES = [Shell("git reset --hard"), Shell("git stash"), Shell("git clean -fd")]
DENIED = "worktreed denied this"


def is_intact(repo):
    files = {path.name: path.read_text() for path in (repo / "f", repo / "new") if path.exists()}
    return files == {"f": "two\n", "new": "mine\n"}
