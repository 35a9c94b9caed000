"""What the cache spares, what it watches, and how it behaves at its limits."""

import asyncio
import os
import shutil
import weakref

import anyio
import pytest

from tests.support import oracle
from tests.support.processes import stopped
from tests.support.sandbox import spy_on_git, write
from tests.support.users import needs_program, needs_ref_files, without_privileges
from tests.support.waiting import wait_for_change
from worktreed.base.errors import Failure, operational_failure
from worktreed.base.supervisor import Supervisor
from worktreed.base.tasks import Wakeup
from worktreed.base.tuning import Tuning
from worktreed.git.runner import Git
from worktreed.server.memory import release_unused
from worktreed.tracking.cache_topics import HISTORY
from worktreed.tracking.memo import Memo, logical_now
from worktreed.tracking.tracker import Tracker


def test_warm_answers_start_no_git(box, repo):
    box.commit(tree := box.worktree(repo))
    calls = spy_on_git(box)
    client = box.serve()

    def ask_everything():
        for method in ("precheck", "context", "list", "verdict"):
            for path in (repo, tree):
                client.call(method, path=path)

    for _ in range(2):
        ask_everything()
        client.call("daemon.settle")
    assert " status " in calls.read_text()
    write(calls, "")
    ask_everything()
    assert box.ctl(tree, "precheck").status == 0
    assert calls.read_text() == ""


def test_requests_that_locate_a_checkout_at_once_leave_it_cached(box, repo):
    calls = spy_on_git(box)
    client = box.serve()
    client.warm(repo)
    for mode in (0o750, 0o755, 0o700):
        # A new mode could change what git discovers, so each of the requests asks it again.
        repo.chmod(mode)
        asked = [client.begin("context", path=repo) for _ in range(4)]
        assert all("result" in client.receive() for _ in asked)
        write(calls, "")
        client.call("context", path=repo)
        assert " rev-parse " not in calls.read_text()


def test_a_first_answer_from_a_subfolder_takes_one_status_and_starts_the_watch(box, repo):
    box.commit(repo, "src/f")
    write(repo / "f", "edited\n")
    write(repo / "new")
    calls = spy_on_git(box)
    client = box.serve()
    assert client.precheck(repo / "src") == oracle.precheck(box, repo)
    first = next(call for call in calls.read_text().splitlines() if " status " in call)
    assert first.startswith(f"-C {repo}/src ")
    wait_for_change(calls.parent, lambda: " ls-files " in calls.read_text())
    client.call("daemon.settle")
    write(calls, "")
    assert client.precheck(repo)["dirtyCount"] == 2
    assert " status " not in calls.read_text()


@pytest.fixture
async def skip_ahead(monkeypatch):
    """Return a function that moves the event loop's clock on, and runs what has become due."""
    loop, skipped = asyncio.get_running_loop(), []
    real_time = loop.time
    monkeypatch.setattr(loop, "time", lambda: real_time() + sum(skipped))

    async def skip(seconds):
        skipped.append(seconds)
        for _ in range(10):
            await anyio.lowlevel.checkpoint()

    return skip


@pytest.mark.anyio
@pytest.mark.parametrize("then", ["it ends", "it is stuck", "someone listens"])
async def test_no_watch_starts_during_a_long_first_answer(box, repo, monkeypatch, skip_ahead, then):
    started, run = anyio.Event(), Git.run

    async def note_run(*args, **options):
        started.set()
        return await run(*args, **options)

    async def slow_read(_git, number):
        await skip_ahead(0.1)
        if number == 200:
            assert not started.is_set()
            if then == "someone listens":
                opened.listen(opened.here, listener)
            if then != "it ends":
                await skip_ahead(6 if then == "it is stuck" else 0)
                with anyio.fail_after(4):
                    await started.wait()

    async with anyio.create_task_group() as tasks:
        tracker, listener = Tracker(Supervisor(tasks), Tuning()), Wakeup()
        opened = await tracker.open(await Git.checked(box.env), str(repo))
        await opened.config()
        await opened.status(opened.here)
        monkeypatch.setattr(Git, "run", note_run)
        for number in range(201):
            await opened.cached_by_topics(HISTORY, slow_read, number)
        with anyio.fail_after(10):
            await started.wait()
        tasks.cancel_scope.cancel()


def test_facts_are_kept_for_every_worktree_and_let_go_with_them(box, repo):
    trees = [box.worktree(repo, f"w{number}") for number in range(10)]
    tips = [box.commit(tree, tree.name) for tree in trees]
    for tree in trees:
        write(tree / "untracked")
    calls = spy_on_git(box)
    client = box.serve()

    def git_calls_for(trees):
        write(calls, "")
        client.listed(repo)
        for tree in trees:
            client.call("verdict", path=tree)
        made = calls.read_text()
        client.call("daemon.settle")
        return made

    assert [bool(git_calls_for(trees)) for _ in range(3)][::2] == [True, False]
    for tree in trees:
        box.git(repo, "worktree", "remove", "--force", tree)
    client.call("daemon.settle")
    box.worktree(repo, "again", start=tips[0])
    assert tips[0] in git_calls_for([])


@pytest.mark.anyio
async def test_the_path_of_a_removed_worktree_is_not_kept(box, repo):
    class Traceable(str):
        pass

    tree = box.worktree(repo)
    kept = weakref.ref(path := Traceable(tree))
    async with anyio.create_task_group() as tasks:
        tracker = Tracker(Supervisor(tasks), Tuning())
        opened = await tracker.open(await Git.checked(box.env), path)
        await opened.status(opened.here)
        del path, opened
        await tracker.settle()
        assert kept() is not None
        box.git(repo, "worktree", "remove", tree)
        await tracker.settle()
        release_unused()
        assert kept() is None
        tasks.cancel_scope.cancel()


@needs_ref_files
def test_work_in_one_worktree_does_not_refresh_another(box, repo, client):
    tree = box.worktree(repo, "repo/.claude/worktrees/w")
    client.warm(tree)
    client.warm(repo)
    before = client.tree(repo)
    box.commit(tree, "deep/file")
    client.warm(tree)
    assert client.precheck(repo)["dirtyCount"] == 1
    assert client.tree(repo)["fullRefreshes"] == before["fullRefreshes"]


def test_ignored_folders_are_not_watched(box, repo, client):
    box.commit(repo, "src/f")
    for number in range(20):
        write(repo / f"vendor/{number}/lib")
    client.warm(repo)
    before = client.tree(repo)
    assert before["watches"] == 2
    write(repo / "vendor/3/built")
    client.precheck(repo)
    assert client.tree(repo) == before


@pytest.mark.linux_only
def test_a_flood_of_changes_suspends_the_watch_and_costs_no_answer(box, repo):
    box.commit(repo, "src/f")
    box.commit(repo, "gone/f")
    daemon = box.start_daemon(partial_files=0)
    client = box.connect()
    client.warm(repo)
    with stopped(daemon):
        for number in range(6000):
            os.utime(repo / ("f" if number % 2 else "src/f"))
    assert client.precheck(repo)["dirtyCount"] == 0
    assert box.log("watch.paused")
    write(repo / "src/f", "unwatched\n")
    shutil.rmtree(repo / "gone")
    assert client.precheck(repo)["dirtyCount"] == 2
    assert (client.warm(repo)["dirtyCount"], client.tree(repo)["watches"]) == (2, 2)
    write(repo / "src/new")
    assert client.precheck(repo)["dirtyCount"] == 3


@pytest.mark.linux_only
def test_past_the_watch_budget_git_answers_and_the_status_says_why(box, repo):
    for number in range(30):
        write(repo / f"folder{number}/f")
    client = box.serve(max_watches=20)
    client.precheck(repo)
    client.call("daemon.settle")
    assert not client.tree(repo)["cached"]
    assert client.tree(repo)["watches"] == 0
    assert "budget of 20 watches" in box.ctl(repo, "daemon", "status").stdout
    (repo / "folder29/f").unlink()
    assert client.precheck(repo) == oracle.precheck(box, repo)


@pytest.mark.linux_only
def test_a_budget_too_small_even_for_the_git_directory(box, repo):
    client = box.serve(max_watches=1)
    for _ in range(2):
        client.call("list", path=repo)
        client.call("daemon.settle")
    head = box.commit(repo)
    write(repo / "new")
    assert (client.listed(repo)["repo"]["head"], client.precheck(repo)["dirtyCount"]) == (head, 1)


@pytest.mark.linux_only
def test_the_least_used_worktree_gives_up_its_watches(box, repo):
    for number in range(30):
        write(repo / f"folder{number}/f")
    box.git(repo, "add", ".")
    box.git(repo, "commit", "-qm", "folders")
    tree = box.worktree(repo)
    client = box.serve(max_watches=60, idle_seconds=0)
    client.warm(repo)
    client.warm(tree)
    assert client.tree(repo) is None
    write(repo / "folder7/f", "edited\n")
    assert client.precheck(repo)["dirtyCount"] == 1


def test_a_linked_refs_folder_is_not_cached(box, repo, client):
    shutil.move(repo / ".git/refs", box.root / "refs")
    (repo / ".git/refs").symlink_to(box.root / "refs")
    client.precheck(repo)
    client.call("daemon.settle")
    assert "symbolic link" in client.tree(repo)["reason"]
    box.git(repo, "update-ref", "-d", "refs/heads/main")
    assert client.precheck(repo) == oracle.precheck(box, repo)


@needs_program("setpriv")
@pytest.mark.linux_only
def test_folders_that_the_user_cannot_read(box, repo):
    box.commit(repo, "tracked/f")
    write(repo / "private/f").parent.chmod(0)
    assert b"listening" in box.popen(*without_privileges("worktreed")).stderr.readline()
    client = box.connect()
    assert client.warm(repo)["dirtyCount"] == 0
    (repo / "private").chmod(0o755)
    assert client.warm(repo)["dirtyCount"] == 1
    (repo / "tracked").chmod(0o311)
    client.precheck(repo)
    client.call("daemon.settle")
    assert "cannot be read" in client.tree(repo)["reason"]
    write(repo / "tracked/f", "edited\n")
    assert client.precheck(repo)["dirtyCount"] == 2


def test_callers_whose_git_would_answer_differently_do_not_share_answers(box, repo, client):
    write(repo / "new")
    write(box.root / "other-home/.config/git/ignore", "new\n")
    quiet = {"GIT_CONFIG_KEY_0": "status.showUntrackedFiles", "GIT_CONFIG_VALUE_0": "no"}
    others = [
        {"HOME": box.root / "other-home", "XDG_CONFIG_HOME": None},
        {"XDG_CONFIG_HOME": box.root / "other-home/.config"},
        {"GIT_CONFIG_COUNT": "1", **quiet},
        {"GIT_CONFIG_PARAMETERS": "'status.showUntrackedFiles'='no'"},
    ]
    client.warm(repo)
    for env in others * 2:
        assert box.ctl(repo, "precheck", env=env).json["dirtyCount"] == 0
        client.call("daemon.settle")
    assert box.ctl(repo, "precheck").json["dirtyCount"] == 1


@pytest.mark.anyio
@pytest.mark.parametrize("fails", [False, True])
async def test_callers_share_only_a_read_that_began_after_they_arrived(fails):
    memo, release, reads, answers = Memo(), anyio.Event(), [], []

    async def read():
        reads.append(number := len(reads) + 1)
        await release.wait()
        if fails:
            raise operational_failure(str(number), "")
        return number

    async def ask():
        try:
            answers.append(await memo.get(logical_now, read))
        except Failure as failure:
            answers.append(int(failure.message))

    async with anyio.create_task_group() as tasks:
        for _ in range(6):
            tasks.start_soon(ask)
        await anyio.wait_all_tasks_blocked()
        release.set()
    assert answers == [1, 2, 2, 2, 2, 2]
    await ask()
    assert answers[-1] == 3


@pytest.mark.anyio
async def test_a_running_read_is_shared_if_nothing_has_changed_since_it_began():
    memo, release, reads, changed = Memo(), anyio.Event(), [], logical_now()

    async def read():
        reads.append(1)
        await release.wait()

    async with anyio.create_task_group() as tasks:
        for _ in range(6):
            tasks.start_soon(memo.get, lambda: changed, read)
        await anyio.wait_all_tasks_blocked()
        release.set()
    assert len(reads) == 1
