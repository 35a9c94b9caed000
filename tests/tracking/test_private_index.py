"""The refresh that looks only at what changed, compared with git entry by entry."""

import contextlib
import random
import shutil

import anyio
import pytest

from tests.support import oracle
from tests.support.hunt import HUNT, longer
from tests.support.sandbox import script, write
from worktreed.base.tuning import Tuning
from worktreed.git.runner import Git
from worktreed.git.status import read_status
from worktreed.tracking.tracker import Tracker

NAMES = ["a", "b", "c", "x.db", "vendor"]


def random_path(rng, root):
    return root.joinpath(*rng.choices(NAMES, [3, 3, 3, 1, 1], k=rng.randint(1, 4)))


def disturb(rng, root):
    path, other = random_path(rng, root), random_path(rng, root)
    actions = [
        lambda: write(path, rng.choice(["tracked\n", "changed\n"])),
        lambda: write(path, "new\n"),
        lambda: path.mkdir(parents=True),
        lambda: path.unlink(),
        lambda: shutil.rmtree(path),
        lambda: path.rename(other),
        lambda: (path.rename(root.parent / "out"), (root.parent / "out").rename(other)),
        lambda: (root.parent / "out").rename(path),
        lambda: path.symlink_to("nowhere"),
        lambda: path.chmod(0o755),
    ]
    with contextlib.suppress(OSError):
        rng.choice(actions)()


@pytest.mark.anyio
@pytest.mark.parametrize("untracked", ["normal", "all"])
async def test_partial_refreshes_list_the_same_entries_as_git(box, repo, untracked):
    rng = random.Random(f"{untracked}{HUNT}")
    box.git(repo, "config", "status.showUntrackedFiles", untracked)
    for _ in range(30):
        with contextlib.suppress(OSError):
            write(random_path(rng, repo / rng.choice("ab")), "tracked\n")
    box.git(repo, "add", "-f", ".")
    box.git(repo, "commit", "-qm", "files")
    git = await Git.checked(box.env)
    async with anyio.create_task_group() as tasks:
        tracker = Tracker(tasks, Tuning(private_index_files=0), str(box.root / "tmp"))
        for step in range(longer(200)):
            if step % 40 == 1:
                box.git(repo, *rng.choice([("checkout", "."), ("add", "-A"), ("reset", "--hard")]))
            for _ in range(rng.randint(1, 6)):
                disturb(rng, repo)
            opened = await tracker.open(git, str(repo))
            assert await opened.status(opened.here) == await read_status(git, opened.here), step
            if step % 40 == 1:
                await tracker.settle()
        (tree,) = tracker.report()[0].worktrees
        tasks.cancel_scope.cancel()
    assert tree.partial_refreshes > 5 * tree.full_refreshes


@pytest.fixture
def client(box):
    return box.serve(private_index_files=0)


def test_an_edit_costs_no_full_status(box, repo, client):
    client.warm(repo)
    before = client.tree(repo)
    write(repo / "f", "edited\n")
    write(repo / "new/deep/file")
    assert client.precheck(repo)["dirtyCount"] == 2
    after = client.tree(repo)
    assert after["fullRefreshes"] == before["fullRefreshes"]
    assert after["partialRefreshes"] > before["partialRefreshes"]


def test_a_private_index_that_was_cleaned_away_is_not_read_as_empty(box, repo, client):
    client.warm(repo)
    (index,) = (box.home / "cache/worktreed").glob("*/index-*")
    index.unlink()
    write(repo / "f", "edited\n")
    assert client.precheck(repo) == oracle.precheck(box, repo)


def test_the_users_own_fsmonitor_state_is_not_trusted(box, repo, client):
    silent = script(box.root / "fsmonitor", r"printf 'token\0'")
    for _ in range(2):
        box.git(repo, "-c", f"core.fsmonitor={silent}", "-c", "core.untrackedCache=true", "status")
    write(repo / "f", "edited behind that fsmonitor's back\n")
    client.warm(repo)
    write(repo / "new")
    assert client.precheck(repo)["dirtyCount"] == 2


def test_with_nowhere_to_keep_one_the_answers_are_still_right(box, repo):
    write(box.home / "cache", "a file, so no folder can be made")
    client = box.serve(private_index_files=0)
    client.warm(repo)
    write(repo / "f", "edited\n")
    assert client.precheck(repo)["dirtyCount"] == 1
    assert client.tree(repo)["partialRefreshes"] == 0


def test_a_write_to_one_of_two_hard_linked_files_changes_both(box, repo):
    (repo / "twin").hardlink_to(repo / "f")
    box.git(repo, "add", "twin")
    box.git(repo, "commit", "-qm", "twin")
    client = box.serve(private_index_files=1)
    client.warm(repo)
    write(repo / "f", "edited\n")
    assert client.precheck(repo) == oracle.precheck(box, repo)
    assert client.warm(repo)["dirtyCount"] == 2
