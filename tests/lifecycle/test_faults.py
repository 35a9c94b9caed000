"""A kill or a full disk at any step is finished or undone by the next change."""

import contextlib
import itertools
import os
import re
import shutil
import signal
import sqlite3
from pathlib import Path

import psutil
import pytest

from tests.lifecycle import carrying
from tests.lifecycle.states import a_bit_of_everything, collect_garbage, picture
from tests.support import oracle
from tests.support.client import RpcError
from tests.support.processes import wait_for_exit
from tests.support.sandbox import GIT, script, write
from tests.support.users import needs_root, without_privileges

DRIVER = "tests.lifecycle.fault_at"
# Otherwise gc rewrites the reflogs, whose bytes the tests compare.
KEEPING_REFLOGS = "-c", "gc.reflogExpire=never", "-c", "gc.reflogExpireUnreachable=never"


def every_fault(*quick):
    """The others wait for `make soak`."""
    faults = [
        fault if fault in quick else pytest.param(fault, marks=pytest.mark.soak)
        for fault in ("kill", "full", "daemon", "client")
    ]
    return pytest.mark.parametrize("fault", faults)


def strike(box, repo, fault, step, *words):
    """The command's outcome, or None if it has no such step.

    `kill` and `full` befall an in-process run. `daemon` and `client` say which of those is killed.
    """
    (struck := box.root / "struck").unlink(missing_ok=True)
    if fault in ("kill", "full"):
        ran = box.run_forked(DRIVER, "", fault, str(step), repo, *words, cwd=repo)
    else:
        env = {"WORKTREED_SOCKET": box.root / "run/faulty/socket"}
        victim = "kill" if fault == "daemon" else "client"
        daemon, _ = box.fork_daemon(box.environment(env), DRIVER, victim, str(step), repo)
        noting_pid = "sh", "-c", 'echo $$ > ../client; exec worktreectl "$@"', "sh"
        ran = box.run(*noting_pid, *words, cwd=repo, env=env, check=False)
        daemon.terminate()
        assert daemon.wait() == (-signal.SIGKILL if fault == "daemon" and struck.exists() else 0)
    wait_for_orphaned_gits(box)
    return ran if struck.exists() else None


def wait_for_orphaned_gits(box):
    """A git that outlives its parent still holds its locks."""
    for process in psutil.process_iter(["name"]):
        with contextlib.suppress(psutil.Error):
            if process.info["name"] == "git" and process.environ().get("HOME") == str(box.home):
                wait_for_exit(process.pid)


def next_change(client, repo):
    """One that does nothing but the recovery with which every change starts."""
    with pytest.raises(RpcError, match="NOT_FOUND"):
        client.call("remove", path=repo, id="nothing")


def at_each_step(box, client, repo, fault, *words, before_recovery=None, steps=None):
    """Yields after each fault and recovery, starting each time from the repository as it is now.

    `before_recovery` is called in place of a `git clean` of the main checkout. `steps` are the
    rising numbers of the steps to strike at, if not all.
    """
    box.run("cp", "-a", repo, box.root / "pristine")
    for step in steps or itertools.count(1):
        if (ran := strike(box, repo, fault, step, *words)) is None:
            assert step > 8, "the driver no longer sees the steps"
            return
        if fault == "full":
            assert ran.status == 0 or re.search("No space left|disk is full", ran.stderr), ran
        elif fault == "daemon":
            assert (ran.status, "the daemon stopped" in ran.stderr) == (2, True), ran
        else:
            assert ran.status == -signal.SIGKILL, ran
        # Whatever the user does before the next change must find nothing to destroy.
        box.git(repo, *KEEPING_REFLOGS, "gc", "-q", "--prune=now")
        if before_recovery:
            before_recovery()
        else:
            box.git(repo, "clean", "-qfdx", "--exclude=/.env", "--exclude=/data")
        next_change(client, repo)
        yield ran
        box.git(repo, "fsck", "--no-dangling")
        assert client.call("trash.list", path=repo)["warnings"] == []
        assert not list(repo.glob(".git/worktreed/carry-*"))
        assert "prunable" not in box.git(repo, "worktree", "list", "--porcelain")
        assert journal(repo) == []
        shutil.rmtree(repo)
        box.run("cp", "-a", box.root / "pristine", repo)


def journal(repo):
    if not (store := repo / ".git/worktreed/state.db").exists():
        return []
    with contextlib.closing(sqlite3.connect(store)) as database:
        return database.execute("SELECT * FROM journal").fetchall()


@every_fault("kill", "full")
def test_create(box, repo, client, fault):
    outcomes = set()
    for ran in at_each_step(box, client, repo, fault, "create", "t"):
        entry = client.call("list", path=repo, fresh=True)["worktrees"][-1]
        outcomes.add(entry["id"])
        if entry["id"] == "t":
            assert (entry["dirtyCount"], entry["locked"], entry["branch"]) == (0, False, "t")
            assert (repo / ".claude/worktrees/t/f").exists()
        else:
            assert ran.status != 0
            assert box.git(repo, "branch", "--list", "t") == ""
            assert not (repo / ".claude").exists()
            assert not list(repo.glob(".git/worktrees/*"))
    assert "repo" in outcomes


CARRY = "create", "t", "--carry"


@pytest.fixture
def work(box, repo):
    box.commit(repo, "g")
    carrying.begin_work(box, repo)
    return carrying.picture(box, repo)


@every_fault("kill", "full")
def test_carry(box, repo, client, work, fault):
    tree, outcomes = repo / ".claude/worktrees/t", set()

    def assert_whole_somewhere():
        assert carrying.picture(box, repo) == work or carrying.picture(box, tree) == work

    sweep = at_each_step(box, client, repo, fault, *CARRY, before_recovery=assert_whole_somewhere)
    for ran in sweep:
        outcomes.add(tree.exists())
        assert not (repo / ".git/index.lock").exists()
        assert carrying.picture(box, tree if tree.exists() else repo) == work
        if tree.exists():
            assert carrying.changes(box, repo) == carrying.NO_CHANGES
            assert "locked" not in box.git(repo, "worktree", "list", "--porcelain")
        else:
            assert ran.status != 0
            assert box.git(repo, "branch", "--list", "t") == ""
    assert outcomes == {True, False}


def kill_carry(box, repo, git_command):
    """Kills a carry, and the git that it has just started, the first time that it runs that git."""
    env = {"PATH": f"{box.root}/killer:{box.env['PATH']}"}
    body = f'case "$*" in *" {git_command}"*) kill -9 $PPID; exit 1;; esac; exec {GIT} "$@"'
    script(box.root / "killer/git", body)
    ran = box.run("worktreectl", "--no-daemon", *CARRY, cwd=repo, env=env, check=False)
    assert ran.status == -signal.SIGKILL
    wait_for_orphaned_gits(box)
    return repo / ".claude/worktrees/t"


# At the first, the files are copied. At the second, the worktree is whole and the source is locked.
COPYING, PREPARING = "update-index -z", "checkout-index"


def kill_while_clearing(box, repo):
    """Kills a carry that can no longer be taken back, as it is about to replace the index."""
    assert strike(box, repo, "kill", "index", *CARRY).status == -signal.SIGKILL
    return repo / ".claude/worktrees/t"


@pytest.mark.parametrize("moment", ["preparing", "clearing"])
def test_the_step_that_status_names_ends_an_interrupted_carry(box, repo, work, moment):
    is_late = moment == "clearing"
    tree = kill_while_clearing(box, repo) if is_late else kill_carry(box, repo, PREPARING)
    assert "index.lock" in box.run("git", "add", "f", cwd=repo, check=False).stderr
    assert re.search("index.lock.*run the same command again", box.ctl(repo, "status").stderr)
    ran = box.ctl(repo, *CARRY)
    assert "nothing is left to do" in ran.stderr if is_late else ran.status == 0
    assert (carrying.picture(box, tree), carrying.changes(box, repo)) == (work, carrying.NO_CHANGES)
    box.git(repo, "add", "f")


def test_work_that_goes_on_in_an_untouched_source_stays_together(box, repo, client, work):
    kill_carry(box, repo, PREPARING)
    (repo / ".git/index.lock").unlink()
    write(repo / "f", "written since\n")
    before = carrying.picture(box, repo)
    next_change(client, repo)
    assert carrying.picture(box, repo) == before


@pytest.mark.parametrize("moment", ["preparing", "clearing"])
def test_removing_what_looks_like_a_spare_copy_never_removes_the_only_one(box, repo, work, moment):
    is_late = moment == "clearing"
    tree = kill_while_clearing(box, repo) if is_late else kill_carry(box, repo, PREPARING)
    assert carrying.picture(box, repo) == work
    ran = box.ctl(repo, "remove", "--force", "t")
    assert carrying.picture(box, tree if is_late else repo) == work
    if is_late:
        assert "the only copy" in ran.stderr
        assert box.ctl(repo, "remove", "--force", "t").status == 0


def test_recovery_leaves_what_was_written_on_either_side_since(box, repo, client, work):
    tree = kill_while_clearing(box, repo)
    assert "--carry` is running, or was interrupted" in box.ctl(repo, "status").stderr
    write(repo / "f", "written since\n")
    (tree / "new/notes").unlink()
    before = carrying.picture(box, tree)
    ran = box.ctl(repo, *CARRY)
    assert f"the carried changes are in {tree}" in ran.stderr
    assert carrying.short_status(box, repo) == ["MM f", "?? new/notes"]
    assert ((repo / "f").read_text(), carrying.picture(box, tree)) == ("written since\n", before)
    assert box.ctl(repo, "status").stderr == ""


@pytest.mark.parametrize("since", ["a commit", "another lock", "no worktree"])
def test_recovery_leaves_the_source_alone_after(box, repo, client, work, since):
    tree, lock = kill_while_clearing(box, repo), repo / ".git/index.lock"
    if since == "a commit":
        lock.unlink()
        box.git(repo, "commit", "-qm", "since")
    elif since == "another lock":
        write(lock, "")
    else:
        box.git(repo, "worktree", "remove", "-ff", tree)
    before = carrying.picture(box, repo)
    next_change(client, repo)
    assert carrying.picture(box, repo) == before
    assert lock.exists() == bool(journal(repo)) == (since == "another lock")


@pytest.mark.parametrize("since", ["an edit in the copy", "a reset of the source"])
def test_a_half_made_copy_is_kept_if_it_alone_has_some_work(box, repo, client, work, since):
    tree = kill_carry(box, repo, COPYING)
    if since == "an edit in the copy":
        write(tree / "f", "written since\n")
    else:
        box.git(repo, "reset", "-q", "--hard")
    before = carrying.picture(box, repo), carrying.picture(box, tree)
    assert "kept because it has work of its own" in box.ctl(repo, "remove", "nothing").stderr
    assert (carrying.picture(box, repo), carrying.picture(box, tree)) == before
    assert journal(repo) == []


@pytest.fixture
def tree(box, repo, client):
    tree = Path(client.call("create", path=repo, branch="t", owner="me")["path"])
    a_bit_of_everything(box, tree)
    box.git(tree, "branch", "-u", "main")
    return tree


def assert_whole(box, client, repo, tree, before):
    if not tree.exists():
        collect_garbage(box, repo)
        client.call("undo", path=repo)
    assert picture(box, tree) == before
    assert client.call("list", path=repo, fresh=True)["worktrees"][1]["owner"] == "me"
    assert client.call("trash.list", path=repo)["entries"] == []


@every_fault("kill")
def test_remove(box, repo, client, tree, fault):
    before, outcomes = picture(box, tree), set()
    for _ in at_each_step(box, client, repo, fault, "remove", "t", "--force", "--delete-branch"):
        outcomes.add(tree.exists())
        assert bool(box.git(repo, "branch", "--list", "t")) == tree.exists()
        assert_whole(box, client, repo, tree, before)
    assert outcomes == {True, False} or fault == "client"


@every_fault("kill")
def test_undo(box, repo, client, tree, fault):
    before, outcomes = picture(box, tree), set()
    client.call("remove", path=repo, id="t", force=True, deleteBranch=True)
    collect_garbage(box, repo)
    for _ in at_each_step(box, client, repo, fault, "undo"):
        outcomes.add(tree.exists())
        assert_whole(box, client, repo, tree, before)
    assert outcomes == {True, False} or fault == "client"


@every_fault()
def test_cleanup(box, repo, client, fault):
    trees = [Path(client.call("create", path=repo, branch=name)["path"]) for name in "ab"]
    for tree in trees:
        box.commit(tree, tree.name)
        write(tree / ".env", "SECRET=1\n")
        box.git(repo, "merge", "-q", "--squash", tree.name)
        box.git(repo, "commit", "-qm", "squashed")

    def pictures():
        # Collecting garbage empties the reflogs of the one that stayed.
        return [{**picture(box, tree), "admin": None, "reflog": None} for tree in trees]

    before, outcomes = pictures(), set()
    for _ in at_each_step(box, client, repo, fault, "cleanup"):
        outcomes.add(left := sum(tree.exists() for tree in trees))
        if left < 2:
            collect_garbage(box, repo)
            client.call("undo", path=repo)
        assert pictures() == before
    assert outcomes == {0, 1, 2} or fault == "client"


@every_fault()
def test_provision(box, repo, client, fault):
    box.commit(repo, "package.json", "{}")
    box.commit(repo, ".worktree.yml", "assets:\n  copy: [.env]\n  symlink: [data]\n")
    write(repo / ".env", "SECRET=1\n")
    write(repo / "data/rows", "precious\n")
    before, outcomes = box.git(repo, "reflog"), set()
    for _ in at_each_step(box, client, repo, fault, "provision", "t", "--no-install"):
        outcomes.add(len(made := oracle.worktrees(box, repo)[1:]))
        assert len(box.git(repo, "branch").splitlines()) == 1 + len(made)
        for tree in (Path(path) for path, _, _ in made):
            client.call("setup", path=tree, noInstall=True)
            assert (tree / ".env").read_text() == "SECRET=1\n"
            assert (tree / "data").resolve() == repo / "data"
            # `setup` never commits, so what an interrupted `provision` has staged stays staged.
            assert box.git(tree, "status", "--porcelain") in ("", "A  .envrc")
            assert (tree / ".envrc").is_file()
        assert (repo / "data/rows").read_text() == "precious\n"
        assert (box.git(repo, "reflog"), box.git(repo, "status", "--porcelain")) == (before, "")
    assert outcomes == {0, 1}


def kill_once(box, repo, reached, *words):
    """At the first step by which `reached()` holds."""
    box.run("cp", "-a", repo, box.root / "pristine")
    for step in itertools.count(1):
        assert strike(box, repo, "kill", step, *words)
        if reached():
            return
        shutil.rmtree(repo)
        box.run("cp", "-a", box.root / "pristine", repo)


@pytest.mark.parametrize("work", ["detached commit", "staged file"])
def test_a_collection_of_garbage_between_the_two_renames_loses_nothing(box, repo, client, work):
    tree = Path(client.call("create", path=repo, branch="t")["path"])
    box.git(tree, "switch", "-q", "--detach")
    write(tree / "new", "only here\n")
    box.git(tree, "add", "new")
    if work == "detached commit":
        box.git(tree, "commit", "-qm", "on no branch")
    kill_once(box, repo, lambda: not (repo / ".git/worktrees/t").exists(), "remove", "--force", "t")
    assert tree.exists()
    collect_garbage(box, repo)
    client.call("undo", path=repo)
    assert box.git(tree, "show", ":new") == "only here"
    box.git(tree, "fsck", "--no-dangling")


def test_a_half_removed_worktree_is_no_leftover_and_undo_means_it(box, repo, client, tree):
    client.call("create", path=repo, branch="older")
    client.call("remove", path=repo, id="older")
    kill_once(box, repo, lambda: not (repo / ".git/worktrees/t").exists(), "remove", "--force", "t")
    listing = client.call("list", path=repo)
    assert listing["leftovers"] == []
    assert "`worktreectl undo` puts it back" in listing["recommendations"][-1]
    assert "interrupted" in box.ctl(repo, "trash", "list").stderr
    assert [each["id"] for each in client.call("undo", path=repo)["restored"]] == ["t"]
    assert "interrupted" not in box.ctl(repo, "list").stdout


def test_a_half_restored_tree_that_is_deleted_leaves_its_branch_and_index(box, repo, client, tree):
    client.call("remove", path=repo, id="t", force=True, deleteBranch=True)
    kill_once(box, repo, tree.exists, "undo")
    shutil.rmtree(tree)
    next_change(client, repo)
    assert journal(repo) == []
    assert box.git(repo / ".git/worktrees/t", "show", ":f") == "staged, and nowhere else"


def test_an_undo_that_is_run_again_after_a_kill_restores_nothing_older(box, repo, client):
    older, *last = (box.worktree(repo, name) for name in "abc")
    client.call("remove", path=repo, id="a")
    client.call("remove", path=repo, ids=["b", "c"])
    for step in itertools.count(1):
        assert strike(box, repo, "kill", step, "undo")
        if last[0].exists():
            break
    assert [each["id"] for each in client.call("undo", path=repo)["restored"]] == ["b", "c"]
    assert not older.exists()


def test_files_put_in_a_half_made_worktree_after_a_crash_are_not_deleted(box, repo, client):
    gate = box.gate()
    box.commit(repo, ".gitattributes", "f filter=slow\n")
    box.git(repo, "config", "filter.slow.smudge", script(box.root / "smudge", gate.shell))
    creating = box.popen("worktreectl", "--no-daemon", "create", "t", cwd=repo)
    checkout = os.getpgid(held := gate.wait())
    creating.kill()
    creating.wait()
    tree = repo / ".claude/worktrees/t"
    next_change(client, repo)
    assert tree.exists(), "its git was still running"
    os.killpg(checkout, signal.SIGKILL)
    wait_for_exit(checkout)
    wait_for_exit(held)
    write(tree / "notes", "mine\n")
    next_change(client, repo)
    assert not tree.exists()
    (entry,) = client.call("trash.list", path=repo)["entries"]
    assert Path(entry["files"], "notes").read_text() == "mine\n"


def test_a_half_made_worktree_that_a_move_left_behind_goes_to_the_trash(box, repo, client):
    box.git(repo, "config", "worktreed.root", "../trees")
    tree = box.root / "trees/t"
    kill_once(box, repo, (tree / ".git").exists, "create", "t")
    (box.root / "deeper").mkdir()
    moved = repo.rename(box.root / "deeper/repo")
    box.git(moved, "worktree", "repair")
    write(tree / "notes", "mine\n")
    next_change(client, moved)
    client.call("undo", path=moved, id="t")
    assert "?? notes" in box.git(tree, "status", "--porcelain")


@pytest.mark.parametrize("words", [("create", "new"), ("remove", "--force", "w"), ("undo",)])
@pytest.mark.parametrize("read_only", [".git", ".git/worktrees", "trees"])
@pytest.mark.needs_posix_disk
def test_a_read_only_folder_gives_a_clear_error_and_changes_nothing(box, repo, words, read_only):
    box.git(repo, "config", "worktreed.root", "trees")
    for name in ("w", "removed"):
        box.ctl(repo, "create", name)
        a_bit_of_everything(box, repo / "trees" / name)
    box.ctl(repo, "remove", "--force", "removed")
    before = picture(box, repo / "trees/w"), oracle.worktrees(box, repo), box.git(repo, "branch")
    folders = [path for path in (repo / read_only).rglob("") if read_only == ".git"]
    for folder in {repo / read_only, *folders}:
        folder.chmod(0o555)
    ran = box.run(*without_privileges("worktreectl", "--no-daemon", *words), cwd=repo, check=False)
    assert ran.status in (1, 2)
    assert "hint: " in ran.stderr
    assert "Permission denied" in ran.stderr or "readonly" in ran.stderr, ran
    for folder in {repo / read_only, *folders}:
        folder.chmod(0o755)
    after = picture(box, repo / "trees/w"), oracle.worktrees(box, repo), box.git(repo, "branch")
    assert after == before
    assert [path.name for path in (repo / "trees").iterdir()] == ["w"]
    assert box.ctl(repo, *words).status == 0


@needs_root
def test_a_disk_that_is_really_full(box, repo):
    """A small file system, in a mount namespace of the test's own."""
    write(repo / "big", "x" * 400_000)
    box.git(repo, "add", "big")
    box.git(repo, "commit", "-qm", "big")
    (box.root / "disk").mkdir()
    steps = """
        mount -t tmpfs -o size=1200k none disk && cp -a repo disk && cd disk/repo
        worktreectl create a > /dev/null && echo mine > .claude/worktrees/a/new
        worktreectl create b 2>&1 | grep -o '^GIT_ADD_FAILED'
        cat /dev/zero > ../filler
        worktreectl remove --force a 2>&1 | grep -o '^GIT_REMOVE_FAILED'
        rm ../filler
        git branch --format='%(refname:short)'; ls .claude/worktrees
        git -C .claude/worktrees/a status --porcelain
    """
    ran = box.run("unshare", "-m", "sh", "-c", steps, env={"WORKTREED_NO_DAEMON": "1"})
    assert ran.stdout.split("\n") == [
        *("GIT_ADD_FAILED", "GIT_REMOVE_FAILED", "a", "main", "a", "?? new", "")
    ]


@needs_root
def test_a_carry_that_does_not_fit_on_the_disk(box, repo):
    write(repo / "big", "x" * 700_000)
    write(repo / "a", "mine\n")
    (box.root / "disk").mkdir()
    steps = """
        mount -t tmpfs -o size=1200k none disk && cp -a repo disk && cd disk/repo
        worktreectl create t --carry 2>&1 | grep -o 'No space left'
        git branch --format='%(refname:short)'; git status --porcelain
        cmp big ../../repo/big && cat a
    """
    ran = box.run("unshare", "-m", "sh", "-c", steps, env={"WORKTREED_NO_DAEMON": "1"})
    assert ran.stdout.split("\n") == ["No space left", "main", "?? a", "?? big", "mine", ""]


@pytest.mark.parametrize("damage", ["newer", "rubbish"])
def test_a_store_that_cannot_be_read_stops_changes_and_is_left_as_it_is(box, repo, tree, damage):
    store = repo / ".git/worktreed/state.db"
    if damage == "newer":
        with sqlite3.connect(store) as database:
            database.execute("PRAGMA user_version = 99")
    else:
        store.write_bytes(b"rubbish" * 1000)
    before = store.read_bytes()
    for words in (("create", "u"), ("remove", "--force", "t"), ("cleanup",)):
        ran = box.ctl(repo, *words)
        assert ran.status == 2
        assert str(store) in ran.stderr
    assert str(store) in box.ctl(repo, "list").stdout
    assert store.read_bytes() == before
    assert tree.exists()
