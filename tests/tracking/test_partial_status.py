"""The refresh that looks only at what changed, compared with git entry by entry."""

import contextlib
import os
import random
import shutil
import sys

import anyio
import pytest

from tests.support import oracle
from tests.support.hunt import HUNT, longer
from tests.support.monitors import ON_FSMONITOR
from tests.support.processes import DEADLINE_S, stopped
from tests.support.sandbox import IS_PORTABLE, script, spy_on_git, write
from tests.support.spelled_files import commit_files_to_respell
from worktreed.base.supervisor import Supervisor
from worktreed.base.tuning import Tuning
from worktreed.git.runner import Git
from worktreed.git.status import read_status
from worktreed.tracking.tracker import Tracker

# Around the slash in git's order, special in a pathspec, not UTF-8, and ignored.
NAMES = {"a": 6, "b": 6, "a.b": 1, "a0": 1, ":*\udcff": 1, "é": 1, "x.db": 1, "vendor": 1}
UPHEAVALS = [
    "checkout .",
    "add -A",
    "add -A",
    "add -N .",
    "add -u",
    "reset --hard",
    "rm -rq --cached a/a",
    "mv b/a b/moved",
    "commit -qm staged",
    "commit -qam all",
    "reset --soft HEAD~",
    "reset",
]


def random_path(rng, root):
    return root.joinpath(*rng.choices(list(NAMES), list(NAMES.values()), k=rng.randint(1, 4)))


def disturb(rng, root):
    """On Linux, git's fsmonitor itself loses a folder that comes from outside, or that is renamed
    twice between two questions. So tests on it leave out the first, and ask after each change."""
    path, other = random_path(rng, root), random_path(rng, root)
    from_outside = [
        lambda: (path.rename(root.parent / "out"), (root.parent / "out").rename(other)),
        lambda: (root.parent / "out").rename(path),
    ]
    actions = [
        lambda: write(path, rng.choice(["tracked\n", "changed\n", "tracked\r\n"])),
        lambda: write(path, "new\n"),
        lambda: path.mkdir(parents=True),
        lambda: path.unlink(),
        lambda: shutil.rmtree(path),
        lambda: path.rename(other),
        *(() if IS_PORTABLE else from_outside),
        lambda: path.symlink_to("nowhere"),
        lambda: path.chmod(0o755),
    ]
    with contextlib.suppress(OSError):
        rng.choice(actions)()


async def assert_equals_git(tracker, git, repo, step):
    opened = await tracker.open(git, str(repo))
    assert await opened.status(opened.here) == await read_status(git, opened.here), step


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("untracked", "index_version", "hash_name"),
    [("normal", 2, "sha1"), ("all", 4, "sha1"), ("normal", 4, "sha256"), ("no", 2, "sha256")],
)
async def test_partial_refreshes_list_the_same_entries_as_git(
    box, untracked, index_version, hash_name
):
    rng = random.Random(f"{untracked}{hash_name}{HUNT}")
    repo = box.repo("repo", f"--object-format={hash_name}")
    box.git(repo, "config", "status.showUntrackedFiles", untracked)
    box.git(repo, "update-index", f"--index-version={index_version}")
    for number in range(200):
        write(repo / f"a-{'long' * (number % 50)}/{number}", f"{number}\n")
        with contextlib.suppress(OSError):
            write(random_path(rng, repo / rng.choice("ab")), "tracked\n")
    write(repo / "a/.gitattributes", "* text\n")
    box.git(repo, "add", "-f", ".")
    box.git(repo, "commit", "-qm", "files")
    (repo / "a/.gitattributes").unlink()
    git = await Git.checked(box.env)
    async with anyio.create_task_group() as tasks:
        tracker = Tracker(Supervisor(tasks), Tuning(partial_files=0, fsmonitor_timeout=DEADLINE_S))
        for step in range(longer(160)):
            if step % 4 == 1:
                box.git(repo, *rng.choice(UPHEAVALS).split(), check=False)
            for _ in range(rng.randint(1, 4)):
                if IS_PORTABLE:
                    await assert_equals_git(tracker, git, repo, step)
                disturb(rng, repo)
            await assert_equals_git(tracker, git, repo, step)
            if step % 8 == 1:
                await tracker.settle()
        (tree,) = tracker.report()[0].worktrees
        tasks.cancel_scope.cancel()
    assert tree.partial_refreshes > longer(30)


SPELLINGS = ["a", "a", "a", "A", "b", "b", "c", "\u00e9", "e\u0301", "\u00c9"]


@pytest.mark.anyio
@pytest.mark.usefixtures("new_git")
async def test_partial_refreshes_on_fsmonitor_where_git_ignores_case(box):
    rng, repo = random.Random(f"case{HUNT}"), box.repo()
    box.git(repo, "config", "core.ignoreCase", "true")
    commit_files_to_respell(box, repo)
    git = await Git.checked(box.env)

    def spelled_path():
        return repo.joinpath(*rng.choices(SPELLINGS, k=rng.randint(1, 3)))

    def change():
        path = spelled_path()
        actions = [
            lambda: write(path, rng.choice(["tracked\n", "changed\n"])),
            lambda: write(path, "new\n"),
            lambda: path.unlink(),
            lambda: shutil.rmtree(path),
            lambda: path.rename(path.with_name(path.name.swapcase())),
            lambda: path.rename(spelled_path()),
        ]
        with contextlib.suppress(OSError):
            rng.choice(actions)()

    async with anyio.create_task_group() as tasks:
        tracker = Tracker(Supervisor(tasks), Tuning(**ON_FSMONITOR, partial_files=0))
        for step in range(longer(100)):
            if step % 5 == 4:
                box.git(repo, *rng.choice([*UPHEAVALS, *["clean -fd"] * 4]).split(), check=False)
                await assert_equals_git(tracker, git, repo, step)
            for _ in range(2):
                change()
                await assert_equals_git(tracker, git, repo, step)
            await tracker.settle()
        (tree,) = tracker.report()[0].worktrees
        tasks.cancel_scope.cancel()
    assert tree.partial_refreshes > longer(10)


@pytest.mark.parametrize(
    ("tracked", "edited"), [("f", "F"), ("src/f", "SRC/f"), ("src/deep/f", "src/DEEP/f")]
)
def test_a_second_spelling_of_a_tracked_path_is_not_untracked(box, repo, client, tracked, edited):
    box.commit(repo, tracked)
    box.git(repo, "config", "core.ignoreCase", "true")
    (repo / tracked).unlink()
    client.warm(repo)
    write(repo / edited)
    assert client.precheck(repo)["dirtyCount"] == oracle.precheck(box, repo)["dirtyCount"] == 1


@pytest.fixture
def client(box):
    return box.serve(partial_files=0)


def test_an_edit_costs_no_full_status(box, repo, client):
    client.warm(repo)
    before = client.tree(repo)
    write(repo / "f", "edited\n")
    write(repo / "new/deep/file")
    assert client.precheck(repo)["dirtyCount"] == 2
    after = client.tree(repo)
    assert after["fullRefreshes"] == before["fullRefreshes"]
    assert after["partialRefreshes"] > before["partialRefreshes"]


def test_a_python_without_memfd_does_the_same(box, repo):
    code = "import os; vars(os).pop('memfd_create', 0); import worktreed.__main__"
    daemon = box.popen(sys.executable, "-c", code, env={"WORKTREED_PARTIAL_FILES": 0})
    assert b"is listening" in daemon.stderr.readline()
    client = box.connect()
    client.warm(repo)
    write(repo / "f", "edited\n")
    assert client.precheck(repo)["dirtyCount"] == 1
    assert client.tree(repo)["partialRefreshes"]


def test_an_edit_beside_a_submodule_costs_none_either(box, repo, client):
    inner = box.submodule(repo)
    write(inner / "f", "edited\n")
    client.warm(repo)
    before = client.tree(repo)["fullRefreshes"]
    write(repo / "f", "edited\n")
    assert (client.precheck(repo)["dirtyCount"], client.tree(repo)["fullRefreshes"]) == (2, before)
    write(inner / "f", "one\n")
    assert client.precheck(repo)["dirtyCount"] == 1


def test_an_edit_as_old_as_the_index_and_of_the_same_size_is_seen(box, repo, client):
    box.git(repo, "config", "core.trustCtime", "false")
    times = (long_ago := 10**18, long_ago)
    os.utime(repo / "f", ns=times)
    box.git(repo, "update-index", "--refresh")
    os.utime(repo / ".git/index", ns=times)
    client.warm(repo)
    os.utime(write(repo / "f", "two\n"), ns=times)
    assert client.precheck(repo)["dirtyCount"] == 1
    assert client.tree(repo)["partialRefreshes"]


@pytest.mark.parametrize(
    "preparation",
    [
        "git update-index --split-index",
        "git update-index --assume-unchanged f",
        "git update-index --skip-worktree f",
        "git mv f g && git checkout HEAD f && git rm -q --cached f",
        "cp f g && git add -N g",
        "git switch -qc x && echo x > f && git commit -qam x && git switch -q main"
        " && echo y > f && git commit -qam y && ! git merge x",
    ],
)
def test_an_unusual_index(box, repo, client, preparation):
    box.run("sh", "-c", preparation, cwd=repo)
    client.warm(repo)
    for change in (lambda path: write(path, "edited\n"), os.unlink):
        change(repo / "f")
        assert client.precheck(repo) == oracle.precheck(box, repo)


def test_a_deleted_file_that_resembles_a_conflicted_one(box, repo, client):
    box.commit(repo, "twin")
    merge = "git switch -qc x && echo x > f && git commit -qam x && git switch -q main"
    box.run("sh", "-c", f"{merge} && echo y > f && git commit -qam y && ! git merge x", cwd=repo)
    shutil.copy(repo / "twin", repo / "f")
    client.warm(repo)
    (repo / "twin").unlink()
    assert client.precheck(repo) == oracle.precheck(box, repo)


def test_a_git_that_cannot_open_the_excerpt_is_not_believed(box, repo):
    spy_on_git(box, before='[ -z "$GIT_INDEX_FILE" ] || GIT_INDEX_FILE=/absent')
    client = box.serve(partial_files=0)
    client.warm(repo)
    write(repo / "f", "edited\n")
    assert client.precheck(repo)["dirtyCount"] == 1


def test_the_users_own_fsmonitor_state_is_not_trusted(box, repo, client):
    silent = script(box.root / "fsmonitor", r"printf 'token\0'")
    for _ in range(2):
        box.git(repo, "-c", f"core.fsmonitor={silent}", "-c", "core.untrackedCache=true", "status")
    write(repo / "f", "edited behind that fsmonitor's back\n")
    client.warm(repo)
    write(repo / "new")
    assert client.precheck(repo)["dirtyCount"] == 2


def test_a_write_through_a_hard_link_in_a_new_folder(box, repo):
    box.commit(repo, "src/deep/f")
    daemon, client = box.start_daemon(partial_files=1), box.connect()
    client.warm(repo)
    with stopped(daemon):
        box.run("sh", "-c", "cp -al src copy; echo more >> copy/deep/f", cwd=repo)
    assert client.precheck(repo)["dirtyCount"] == 2


def test_a_write_to_one_of_two_hard_linked_files_changes_both(box, repo):
    (repo / "twin").hardlink_to(repo / "f")
    box.git(repo, "add", "twin")
    box.git(repo, "commit", "-qm", "twin")
    client = box.serve(partial_files=1)
    client.warm(repo)
    write(repo / "f", "edited\n")
    assert client.precheck(repo) == oracle.precheck(box, repo)
    assert client.warm(repo)["dirtyCount"] == 2
