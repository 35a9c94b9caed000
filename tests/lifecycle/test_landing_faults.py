"""A kill or a full disk at any step of `land`, `sync` or their undo loses nothing.

Afterwards each branch is at its old commit or its new one, its checkout matches, and the same
command can be run again.
"""

import itertools
import random
import shutil
from pathlib import Path

import pytest

from tests.lifecycle.fault_at import MAX_FILE_BYTES, WITH_SMALL_FILES
from tests.lifecycle.states import uncommitted_work
from tests.lifecycle.test_faults import at_each_step, journal, next_change
from tests.support.hunt import HUNT
from tests.support.sandbox import GIT, script, write

# Outside `make soak`, a sweep strikes at one step in this many.
STRIDE = 9
# Each side changes one end of this, so that the result is a version that neither branch has.
LINES = "top\n1\n2\n3\nbottom\n"


def sweeps(*quick):
    """Every fault at every step for `make soak`, and these faults at a share of the steps."""
    faults = ("kill", "full", "daemon", "client")
    whole = [pytest.param(fault, 1, marks=pytest.mark.soak) for fault in faults]
    return pytest.mark.parametrize(("fault", "stride"), [*whole, *((f, STRIDE) for f in quick)])


def change_files(box, tree, version):
    """Make a commit that adds, changes and deletes files on both sides of a large one."""
    for name in ("a/changed", f"a/only-{version}", "z/changed", f"z/{version}/only"):
        write(tree / name, f"{version}\n")
    write(tree / "large", f"{version}\n" * MAX_FILE_BYTES)
    for path in [*tree.glob("a/only-*"), *tree.glob("z/*/only")]:
        if version not in str(path.relative_to(tree)):
            path.unlink()
    box.git(tree, "add", "a", "large", "z")
    box.git(tree, "commit", "-qm", version)


def begin_work(box, tree):
    write(tree / "f", "staged, and nowhere else\n")
    box.git(tree, "add", "f")
    write(tree / "f", "edited\n")
    write(tree / "a/untracked", "untracked\n")
    write(tree / "z/.env", "SECRET=1\n")


class Scene:
    """The main checkout, in which a person has work, and the worktree `t`."""

    def __init__(self, box, repo, client):
        self.box, self.repo, self.client = box, repo, client
        change_files(box, repo, "old")
        box.commit(repo, "both", LINES)
        self.tree = Path(client.call("create", path=repo, branch="t")["path"])
        write(self.tree / ".env", "SECRET=2\n")

    def history(self, branch):
        """This is the same for two runs of a command, although their commits' times differ."""
        return self.box.git(self.repo, "log", "--topo-order", "--format=%T %s", branch)

    def state(self):
        state = {
            "main": self.history("main"),
            "work in main": uncommitted_work(self.box, self.repo),
        }
        if self.tree.exists():
            state |= {"t": self.history("t"), "work in t": uncommitted_work(self.box, self.tree)}
        return state

    def on_a_copy(self, act):
        original = self.repo.rename(self.box.root / "original")
        self.box.run("cp", "-a", original, self.repo)
        result = act()
        shutil.rmtree(self.repo)
        original.rename(self.repo)
        return result

    def run(self, *words):
        ran = self.box.ctl(self.repo, "--no-daemon", *words)
        assert ran.status == 0, ran
        return self.state()

    def commit_everything(self):
        """A person's `git commit -a` either fails, or commits their own edit and no other."""
        for tree in (self.repo, self.tree):
            if (tree / ".git").exists():
                ran = self.box.run("git", "commit", "-qam", "mine", cwd=tree, check=False)
                if ran.status == 0:
                    assert self.box.git(tree, "show", "--format=", "--name-only") == "f"

    def assert_is_between(self, before, after):
        now = self.state()
        for part, value in now.items():
            assert value in (before.get(part), after.get(part)), part
        left = ("index.lock", ".worktreed-index-*", "HEAD.lock", "main.lock", "t.lock")
        found = [path for name in left for path in self.repo.glob(f".git/**/{name}")]
        # A lock in the scratch worktree is in nobody's way, because the next check rebuilds it.
        scratch = self.repo / ".git/worktreed/scratch"
        assert [path for path in found if scratch not in path.parents] == []
        assert journal(self.repo) == []
        return now

    def sweep(self, fault, stride, *words):
        """Yield after each fault and recovery, once the state has been found sound."""
        before, after = self.state(), self.on_a_copy(lambda: self.run(*words))
        assert before != after
        first, outcomes = random.Random(f"{HUNT} {fault} {words}").randint(1, stride), []
        for ran in at_each_step(
            self.box, self.client, self.repo, fault, *words,
            before_recovery=lambda: self.on_a_copy(self.commit_everything),
            steps=itertools.count(first, stride),
        ):  # fmt: skip
            outcomes.append(now := self.assert_is_between(before, after))
            # With `--all` a skip is no failure, and work that was pushed has landed.
            if now == before and "--all" not in words and "work was pushed" not in ran.stderr:
                assert ran.status != 0, ran
            yield now, before, after
        if stride == 1 and fault != "client":
            assert before in outcomes
            assert any(each != before for each in outcomes)


@pytest.fixture
def scene(box, repo, client):
    return Scene(box, repo, client)


@pytest.fixture
def ready_to_land(box, repo, scene):
    change_files(box, scene.tree, "new")
    box.commit(scene.tree, "both", LINES.replace("top", "t"))
    box.commit(repo, "both", LINES.replace("bottom", "main"))
    begin_work(box, repo)
    return scene


@pytest.fixture
def ready_to_sync(box, repo, scene):
    box.commit(scene.tree, "both", LINES.replace("top", "t"))
    box.commit(repo, "both", LINES.replace("bottom", "main"))
    change_files(box, repo, "new")
    begin_work(box, scene.tree)
    return scene


def sweep_landing(scene, fault, stride, *options):
    box, repo = scene.box, scene.repo
    for now, before, after in scene.sweep(fault, stride, "land", "t", *options):
        if "t" not in now:
            assert now["main"] == after["main"]
            scene.client.call("undo", path=repo, id="t")
            assert uncommitted_work(box, scene.tree) == before["work in t"]
        again = box.ctl(repo, "--no-daemon", "land", "t", *options)
        assert again.status == 0 or "NOTHING_TO_LAND" in again.stderr, again
        if "origin/main lacks" in again.stderr:
            # The work landed when it was pushed, and the local target is merely behind.
            box.git(repo, "merge", "-q", "--ff-only", "origin/main")
        assert scene.assert_is_between(before, after)["main"] == after["main"], again
        yield


@sweeps("kill", "full")
def test_land(ready_to_land, fault, stride):
    assert list(sweep_landing(ready_to_land, fault, stride))


@sweeps()
def test_land_with_a_check_by_a_merge_that_keeps_the_worktree(
    box, repo, ready_to_land, fault, stride
):
    box.git(repo, "config", "worktreed.check", "grep -qx t both && grep -qx main both")
    assert list(sweep_landing(ready_to_land, fault, stride, "--merge", "--keep"))


@sweeps()
def test_land_by_a_squash_that_is_pushed(box, repo, ready_to_land, fault, stride):
    # The remote lies inside the repository, so that it is put back with it after each fault.
    box.git(repo, "init", "-q", "--bare", origin := repo / ".git/origin.git")
    box.git(repo, "remote", "add", "origin", origin)
    box.git(repo, "push", "-qu", "origin", "main")
    for _ in sweep_landing(ready_to_land, fault, stride, "--squash", "--push"):
        assert box.git(origin, "rev-parse", "main") == box.git(repo, "rev-parse", "main")


def sweep_and_repeat(scene, fault, stride, *words):
    for now, before, after in scene.sweep(fault, stride, *words):
        again = scene.box.ctl(scene.repo, "--no-daemon", *words)
        assert again.status == 0 or now == after, again
        assert scene.assert_is_between(before, after) == after, again


@sweeps("kill")
def test_sync(ready_to_sync, fault, stride):
    sweep_and_repeat(ready_to_sync, fault, stride, "sync", "t")


@sweeps()
def test_sync_of_a_stack(box, repo, client, ready_to_sync, fault, stride):
    child = Path(client.call("create", path=repo, branch="child", base="t")["path"])
    box.commit(child, "stacked")
    for _, before, after in ready_to_sync.sweep(fault, stride, "sync", "--all"):
        again = box.ctl(repo, "--no-daemon", "sync", "--all")
        assert ready_to_sync.assert_is_between(before, after) == after, again
        assert box.git(child, "rev-parse", "HEAD~") == box.git(repo, "rev-parse", "t"), again
        assert box.git(child, "status", "--porcelain") == ""


@sweeps("kill")
def test_undo_of_a_landing(box, repo, ready_to_land, fault, stride):
    name = box.ctl(repo, "land", "t", "--json").json["undo"]
    sweep_and_repeat(ready_to_land, fault, stride, "undo", name)


@sweeps()
def test_undo_of_a_sync(box, repo, ready_to_sync, fault, stride):
    name = box.ctl(repo, "sync", "t", "--json").json["undo"]
    sweep_and_repeat(ready_to_sync, fault, stride, "undo", name)


@pytest.mark.parametrize("dies", ["git", "git and worktreectl"])
def test_an_update_that_dies_halfway_through_its_files(box, repo, client, ready_to_land, dies):
    before, witness = ready_to_land.state(), box.root / "halfway"
    halfway = f'({WITH_SMALL_FILES}; exec {GIT} "$@"); wc -c < {repo}/large > {witness}; '
    halfway += "exit 1" if dies == "git" else "kill -9 $PPID; exit 1"
    body = f'case "$*" in *" read-tree -m -u "*) {halfway};; esac; exec {GIT} "$@"'
    env = {"PATH": f"{script(box.root / 'dying/git', body).parent}:{box.env['PATH']}"}
    ran = box.run("worktreectl", "--no-daemon", "land", "t", cwd=repo, env=env, check=False)
    assert (ran.status != 0, int(witness.read_text())) == (True, MAX_FILE_BYTES), ran
    if dies != "git":
        assert "index.lock" in box.run("git", "commit", "-am", "x", cwd=repo, check=False).stderr
        # This deletes the commit that was being landed, as no ref has it yet.
        box.git(repo, "gc", "-q", "--prune=now")
        next_change(client, repo)
    assert ready_to_land.assert_is_between(before, before) == before
    assert ready_to_land.run("land", "t")["work in main"] == before["work in main"]
    assert (repo / "z/new/only").exists()
