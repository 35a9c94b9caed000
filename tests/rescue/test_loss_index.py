"""The worktrees that `status` marks as having lost work are those where `verdict` reports some."""

import contextlib
import shutil
import sqlite3

import pytest

from tests.support.sandbox import write
from worktreed.git.runner import Git
from worktreed.rescue.lost_work import roots_with_lost_work
from worktreed.rescue.snapshots import WARNING_LIFETIME_S, Snapshots
from worktreed.tracking.repo import DirectSource

pytestmark = pytest.mark.anyio


class Project:
    def __init__(self, box, repo):
        self.box, self.repo, self.snapshots = box, repo, Snapshots()
        self.database = box.state / "snapshots/index.db"

    async def open(self, tree):
        return await DirectSource().open(Git(self.box.environment()), str(tree))

    async def snapshot(self, tree):
        repo = await self.open(tree)
        await self.snapshots.take_snapshot(repo, repo.here, "edits")

    async def lose(self, tree, name="notes"):
        write(tree / name, f"{name} of {tree}\n")
        await self.snapshot(tree)
        (tree / name).unlink()
        await self.snapshot(tree)

    async def marked(self):
        return await roots_with_lost_work(self.snapshots, await self.open(self.repo))

    def ctl(self, tree, *args):
        ran = self.box.ctl(tree, "--no-daemon", *args)
        assert ran.status == 0, ran
        return ran

    async def assert_lost_in(self, tree, expected):
        assert await self.marked() == ({str(tree)} if expected else set())
        assert bool(self.ctl(tree, "verdict", "--json").json["lost"]) is expected


@pytest.fixture
def project(box, repo):
    return Project(box, repo)


@pytest.mark.parametrize("remedy", [("restore", "--lost"), ("forget", "notes")])
async def test_a_loss_is_marked_until_it_is_restored_or_forgotten(box, repo, project, remedy):
    tree = box.worktree(repo)
    await project.lose(box.repo("other"))
    await project.assert_lost_in(tree, False)
    await project.lose(tree)
    await project.assert_lost_in(tree, True)
    project.ctl(tree, "rescue", *remedy)
    await project.assert_lost_in(tree, False)


async def test_a_reported_loss_ages_out_and_a_new_one_is_marked_again(repo, project):
    await project.lose(repo)
    await project.assert_lost_in(repo, True)
    await project.assert_lost_in(repo, True)
    with contextlib.closing(sqlite3.connect(project.database)) as database, database:
        database.execute("UPDATE versions SET told = told - ?", [WARNING_LIFETIME_S])
    await project.assert_lost_in(repo, False)
    await project.lose(repo, "plan")
    await project.assert_lost_in(repo, True)


async def test_nothing_is_marked_with_snapshots_off(box, repo, project):
    await project.lose(repo)
    box.git(repo, "config", "worktreed.snapshots", "false")
    await project.assert_lost_in(repo, False)


async def test_a_worktree_whose_folder_is_gone_is_not_marked(box, repo, project):
    await project.lose(tree := box.worktree(repo))
    shutil.rmtree(tree)
    assert await project.marked() == set()


async def test_asking_neither_creates_nor_repairs_the_store(box, repo, project):
    assert await project.marked() == set()
    assert not project.database.parent.exists()
    await project.lose(repo)
    before = project.database.read_bytes()
    assert await project.marked() == {str(repo)}
    assert project.database.read_bytes() == before
    write(project.database, "rubbish" * 1000)
    assert await project.marked() == set()
    assert project.database.read_text() == "rubbish" * 1000
