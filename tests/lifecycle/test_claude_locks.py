"""A lock whose Claude Code process has ended has lapsed. Every other lock holds."""

import os
import time
from pathlib import Path

import psutil
import pytest

from tests.support.placeholders import in_sandbox
from tests.support.sandbox import script
from tests.support.users import needs_program


@pytest.fixture
def tree(box, repo):
    """A merged worktree."""
    box.commit(path := box.worktree(repo, "repo/.claude/worktrees/w"))
    box.git(repo, "merge", "-q", "w")
    return path


def start_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[19])


def lock(box, tree, reason):
    box.git(tree, "worktree", "unlock", ".", check=False)
    box.git(tree, "worktree", "lock", "--reason", reason, ".")


def has_lapsed(box, repo):
    """The answer on which `list`, its advice and `cleanup` agree."""
    listing = box.ctl(repo, "list", "--json").json
    row, cleanup = listing["worktrees"][1], box.ctl(repo, "cleanup", "--dry-run", "--json").json
    lapsed = row["lockLapsed"]
    assert row["locked"]
    assert ("worktreectl remove w" in str(listing["recommendations"])) == lapsed
    assert [each["code"] for each in cleanup["kept"]] == ([] if lapsed else ["LOCKED"])
    return lapsed


@pytest.mark.parametrize(
    "form",
    [
        "claude session feat/y (pid {pid} start {start})",
        "claude agent agent-a1 (pid {pid})",
        "claude session w (pid {pid} start Tue Dec 29 05:06:46 2026)",
    ],
)
def test_the_lock_holds_while_its_process_runs(box, repo, tree, form):
    claude = box.stand_in(repo)
    lock(box, tree, form.format(pid=claude.pid, start=start_of(claude.pid)))
    assert not has_lapsed(box, repo)
    assert box.ctl(repo, "remove", "w").code == "LOCKED"
    claude.kill()
    assert has_lapsed(box, repo)
    assert box.ctl(repo, "remove", "w").status == 0


def test_a_process_that_has_only_inherited_the_pid_does_not_hold_it(box, repo, tree):
    pid = box.stand_in(repo).pid
    lock(box, tree, f"claude session w (pid {pid} start {start_of(pid) - 1})")
    assert has_lapsed(box, repo)
    lock(box, tree, f"claude session w (pid {pid})")
    os.utime(repo / ".git/worktrees/w/locked", (time.time() - 3600,) * 2)
    assert has_lapsed(box, repo)


def test_any_other_reason_holds(box, repo, tree):
    (claude := box.stand_in(repo)).kill()
    for reason in (
        "",
        f"my build (pid {claude.pid})",
        f"claude session w (pid {claude.pid}), but keep it",
        "claude session w (pid 0)",
        f"claude session w (pid {'9' * 30})",
    ):
        lock(box, tree, reason)
        assert not has_lapsed(box, repo), reason


@pytest.mark.parametrize("has_session", [True, False])
def test_a_spare_holds_it_only_while_it_has_a_session(box, repo, tree, has_session):
    folder = repo if has_session else box.root
    box.stand_in(box.root)
    script(folder / "bg-spare", "echo; read _")
    spare = box.popen(box.private / "programs/claude", "bg-spare", cwd=folder)
    spare.stdout.readline()
    lock(box, tree, f"claude session w (pid {spare.pid} start {start_of(spare.pid)})")
    assert has_lapsed(box, repo) != has_session


@needs_program("bwrap")
def test_a_process_in_a_container_holds_it_under_its_own_pid(box, repo, tree):
    namespace = "bwrap", "--dev-bind", "/", "/", "--unshare-pid", "--die-with-parent"
    container = box.popen(*namespace, "sh", "-c", "echo $$; read _")
    inner_pid = int(container.stdout.readline())
    shell = psutil.Process(container.pid).children(recursive=True)[-1]
    lock(box, tree, f"claude session w (pid {inner_pid} start {start_of(shell.pid)})")
    assert not has_lapsed(box, repo)
    container.communicate(b"\n")
    assert has_lapsed(box, repo)


@needs_program("bwrap")
def test_in_a_sandbox_no_lock_has_lapsed(box, repo, tree):
    lock(box, tree, f"claude session w (pid {box.stand_in(repo).pid})")
    assert in_sandbox(box, repo, "remove", "w").code == "LOCKED"


def test_cleanup_takes_it_and_undo_brings_it_back_with_its_lock_still_lapsed(box, repo, tree):
    (claude := box.stand_in(repo)).kill()
    lock(box, tree, f"claude session w (pid {claude.pid})")
    box.ctl(repo, "cleanup")
    assert not tree.exists()
    assert box.ctl(repo, "undo").status == 0
    assert box.git(tree, "status", "--short", "--branch") == "## w"
    assert has_lapsed(box, repo)
