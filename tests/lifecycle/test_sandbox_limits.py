"""A change that an agent's sandbox forbids says so, before it has changed anything."""

import pytest

from tests.support.placeholders import in_sandbox
from tests.support.sandbox import write
from tests.support.users import needs_program

pytestmark = needs_program("bwrap")

MOVES = ["create t", "provision t", "remove w", "cleanup", "undo"]
RESCUES = ["rescue restore --lost", "rescue forget f"]


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def busy_repo(box, repo):
    """With a merged worktree `w`, one in the trash, and a command that marks a removal."""
    for name in ("w", "gone"):
        box.ctl(repo, "--no-daemon", "create", name)
    box.commit(repo / ".claude/worktrees/w")
    box.git(repo, "merge", "-q", "w")
    box.ctl(repo, "--no-daemon", "remove", "gone")
    box.git(repo, "config", "worktreed.preRemove", f"touch {repo}/ran")
    return repo


@pytest.mark.parametrize(
    ("read_only", "variable", "way_out", "commands"),
    [
        (".git/worktrees", "CLAUDECODE", "dangerouslyDisableSandbox", [*MOVES, *RESCUES]),
        (
            ".git",
            "CODEX_THREAD_ID",
            "escalated permissions",
            [*MOVES, "setup w", "claim", "release", "trash empty"],
        ),
        (".claude", "OTHER", "in a terminal", ["create t", "remove w", "undo", "setup w"]),
    ],
    ids=["claude", "codex", "only the worktrees' folder"],
)
def test_a_forbidden_change_names_the_way_out(
    box, busy_repo, read_only, variable, way_out, commands
):
    for command in commands:
        before = contents(busy_repo)
        limits = {"read_only": [busy_repo / read_only], "env": {variable: "1"}}
        ran = in_sandbox(box, busy_repo, *command.split(), **limits)
        assert ran.status != 0, command
        assert "this sandbox does not allow writing to" in ran.stderr, (command, ran)
        assert way_out in ran.stderr
        assert contents(busy_repo) == before, command


def test_what_the_sandbox_allows_still_works(box, busy_repo):
    for command in ("cleanup --dry-run", "trash list", "claim", "release", "init"):
        ran = in_sandbox(box, busy_repo, *command.split(), read_only=[busy_repo / ".git/worktrees"])
        assert ran.status == 0, (command, ran)
    assert in_sandbox(box, busy_repo, "create", "t").status == 0


def test_a_sandboxed_caller_is_not_offered_force(box, busy_repo):
    write(busy_repo / ".claude/worktrees/w/new")
    refused = in_sandbox(box, busy_repo, "remove", "w")
    assert (refused.code, "force" in refused.stderr) == ("WORKTREE_DIRTY", False)
