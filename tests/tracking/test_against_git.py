"""Random histories of everything a user does, with git's answer checked after each step.

Nothing waits between a step and the question. Before most steps the daemon finishes its
background work, so that the step lands on a warm cache, where a missed change would show.
"""

import contextlib
import itertools
import os
import random
import shutil

import anyio
import msgspec
import psutil
import pytest
from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from tests.support import oracle
from tests.support.hunt import HUNT, longer
from tests.support.monitors import ON_FSMONITOR, monitors_of
from tests.support.sandbox import write
from worktreed.agents.caller import Caller
from worktreed.api.method_table import METHODS
from worktreed.api.request_context import RequestContext
from worktreed.base.supervisor import Supervisor
from worktreed.base.tuning import Tuning
from worktreed.git.index import read_tracked
from worktreed.git.runner import Git
from worktreed.git.status import read_status
from worktreed.store.registry import Registry
from worktreed.tracking.repo import DirectSource
from worktreed.tracking.tracker import Tracker

FILES = ["f", "a/f", "a/b/f", "a/b/g", "c/f", "build/kept"]
PATHS = [*FILES, "a", "a/b", "c", "n", "n/x", "n/m/x", "a/n/x", "x.log", "build", "build/d/x"]
RULES = ["", "build/", "*.log", "n/", "a/", "x", "*\n!*/\n!f", "build/*\n!build/d", "/c\nm/"]

paths = st.sampled_from(PATHS)
choices = st.integers(0, 5)
# Which worktree a step acts in, and whether the cache is warmed first.
step = {"at": choices, "warm": st.sampled_from([True, True, True, False])}


class InProcess:
    def __init__(self, env):
        self._session = RequestContext(DirectSource(), Registry(), Caller(os.getpid(), env), None)

    def call(self, name, **params):
        if name == "daemon.settle":
            return None
        method = next(method for method in METHODS if method.name == name)
        given = {key: str(value) for key, value in params.items()}
        return msgspec.to_builtins(anyio.run(method.call, self._session, given))


class Checkouts(RuleBasedStateMachine):
    def __init__(self, box, client, number):
        super().__init__()
        self.box, self.client = box, client
        self.counter = itertools.count()
        self.main, self.origin = box.clone(f"r{number}")
        self.elsewhere = box.root / f"r{number}-seed"
        write(self.main / ".gitignore", "build/\n*.log\n")
        for name in FILES:
            write(self.main / name, f"{name}\n" * 20)
        box.git(self.main, "add", "-f", ".")
        box.git(self.main, "commit", "-qm", "files")
        box.git(self.main, "push", "-q")
        self.trees = [self.main]
        self.compare(self.main)

    def teardown(self):
        self.client.call("unregister", path=self.main)
        (self.box.home / "config/git/ignore").unlink(missing_ok=True)

    @contextlib.contextmanager
    def acting(self, at, warm):
        if warm:
            self.client.call("daemon.settle")
        tree = self.trees[at % len(self.trees)]
        # Many random steps are impossible, such as writing beneath a file.
        with contextlib.suppress(OSError):
            yield tree
        self.compare(tree if tree in self.trees else self.main)

    def git(self, tree, *args):
        self.box.git(tree, *args, check=False)

    def compare(self, first):
        answer = self.client.call("precheck", path=first)
        listed = self.client.call("list", path=self.main)["worktrees"]
        expected = {str(tree): oracle.precheck(self.box, tree) for tree in self.trees}
        assert answer == expected[str(first)]
        found = [(entry["path"], entry["head"], entry["branch"]) for entry in listed]
        assert found == oracle.worktrees(self.box, self.main)
        for entry in listed:
            for field in ("dirtyCount", "ahead", "behind"):
                assert entry[field] == expected[entry["path"]][field], (entry["path"], field)
            assert entry["base"] == self.expected_base(entry), entry["path"]

    def expected_base(self, entry):
        """Every branch here starts from main, so that is the target."""
        tree = entry["path"]
        upstream = self.box.git(tree, "rev-parse", "-q", "--verify", "origin/main", check=False)
        landed = ["HEAD"] if entry["mergedInto"] else []
        return oracle.base(self.box, tree, "main", *upstream.split(), *landed)

    @rule(**step, path=paths, original=st.booleans())
    def edit(self, at, warm, path, original):
        with self.acting(at, warm) as tree:
            write(tree / path, f"{path}\n" * 20 if original else f"{next(self.counter)}\n")

    @rule(**step, path=st.sampled_from(FILES))
    def edit_keeping_size_and_time(self, at, warm, path):
        with self.acting(at, warm) as tree, open(tree / path, "r+b") as file:
            file.write(b"%d" % (next(self.counter) % 10))

    @rule(**step, path=paths)
    def change_mode(self, at, warm, path):
        with self.acting(at, warm) as tree:
            if (tree / path).is_file():
                (tree / path).chmod((tree / path).stat().st_mode ^ 0o100)

    @rule(**step, old=paths, new=paths)
    def rename(self, at, warm, old, new):
        with self.acting(at, warm) as tree:
            (tree / old).rename(tree / new)

    @rule(**step, one=st.sampled_from(["a", "c", "n", "build"]))
    def swap_with_a_directory_outside(self, at, warm, one):
        with self.acting(at, warm) as tree:
            outside = self.box.root / f"{self.main.name}-outside"
            outside.mkdir(exist_ok=True)
            (tree / one).rename(f"{outside}.new")
            outside.rename(tree / one)
            os.rename(f"{outside}.new", outside)
        # On Linux, git's fsmonitor reports that such a directory came, but no later change in it.
        self.kill_monitor(tree)

    def kill_monitor(self, tree):
        """Only git's fsmonitor has one."""

    @rule(**step, path=paths, link=st.sampled_from([None, None, "nowhere"]))
    def delete(self, at, warm, path, link):
        with self.acting(at, warm) as tree:
            if (tree / path).is_dir():
                shutil.rmtree(tree / path)
            else:
                (tree / path).unlink()
            if link:
                (tree / path).symlink_to(link)

    @rule(**step, path=paths, depth=st.integers(1, 6), fill=st.booleans())
    def make_deep_directories(self, at, warm, path, depth, fill):
        with self.acting(at, warm) as tree:
            deep = tree.joinpath(path, *"d" * depth)
            deep.mkdir(parents=True, exist_ok=True)
            if fill:
                write(deep / "x")

    @rule(**step, path=paths, how=st.sampled_from(["add", "add -f", "add -N", "rm -r --cached"]))
    def stage(self, at, warm, path, how):
        with self.acting(at, warm) as tree:
            self.git(tree, *how.split(), "--", path)

    @rule(
        **step,
        command=st.sampled_from(
            [
                "commit -qm staged",
                "commit -qam all --allow-empty",
                "stash -u",
                "stash",
                "stash pop",
                "reset --hard",
                "reset --soft HEAD~",
                "clean -fd",
                "status",
                "push -qu origin HEAD",
                "merge --no-edit origin/main",
                "pack-refs --all",
                "branch --unset-upstream",
                "branch -u main",
                "update-ref -d refs/remotes/origin/main",
            ]
        ),
    )
    def run_git(self, at, warm, command):
        with self.acting(at, warm) as tree:
            self.git(tree, *command.split())

    @rule(
        **step,
        how=st.sampled_from(["main", "x", "-c x main", "-c deep/y -t origin/main", "-d HEAD~"]),
    )
    def switch(self, at, warm, how):
        with self.acting(at, warm) as tree:
            self.git(tree, "switch", *how.split())

    @rule(**step)
    def fetch(self, at, warm):
        self.git(self.elsewhere, "pull", "-q", "--rebase", self.origin, "main")
        self.box.commit(self.elsewhere, "theirs")
        self.git(self.elsewhere, "push", "-q", self.origin, "main")
        with self.acting(at, warm) as tree:
            self.git(tree, "fetch", "-q")

    @rule(**step, where=st.integers(0, 4), rules=st.sampled_from(RULES))
    def change_ignore_rules(self, at, warm, where, rules):
        with self.acting(at, warm) as tree:
            files = [tree / ".gitignore", tree / "a/.gitignore", tree / "n/.gitignore"]
            files += [self.main / ".git/info/exclude", self.box.home / "config/git/ignore"]
            write(files[where], rules + "\n")

    @rule(**step, mode=st.sampled_from(["all", "all", "normal", "no"]))
    def change_what_status_shows(self, at, warm, mode):
        with self.acting(at, warm) as tree:
            self.git(tree, "config", "status.showUntrackedFiles", mode)

    @rule(**step, nested=st.booleans())
    def add_worktree(self, at, warm, nested):
        with self.acting(at, warm):
            if len(self.trees) < 3:
                name = f"{self.main.name}-w{next(self.counter)}"
                path = (self.main / "nested" if nested else self.box.root) / name
                self.box.git(self.main, "worktree", "add", "-q", "-b", name, path, "main")
                self.trees.append(path)

    @rule(**step)
    def remove_worktree(self, at, warm):
        with self.acting(at, warm) as tree:
            if tree != self.main:
                self.box.git(self.main, "worktree", "remove", "--force", tree)
                self.trees.remove(tree)


class CheckoutsWithFailingMonitors(Checkouts):
    """The edit follows the failure at once, so the monitor that replaces it never sees the edit."""

    @rule(at=choices, path=st.sampled_from(FILES))
    def edit_without_the_monitor(self, at, path):
        with self.acting(at, warm=True) as tree:
            self.kill_monitor(tree)
            write(tree / path, f"{next(self.counter)}\n")

    def kill_monitor(self, tree):
        with contextlib.suppress(KeyError, psutil.NoSuchProcess):
            monitors_of(self.client)[str(tree)].kill()


@pytest.mark.parametrize(
    ("tuning", "examples"),
    [
        pytest.param({}, 5, id="inotify", marks=pytest.mark.linux_only),
        pytest.param(
            {"partial_files": 0},
            10,
            id="inotify with partial refreshes",
            marks=pytest.mark.linux_only,
        ),
        pytest.param({**ON_FSMONITOR, "partial_files": 0}, 6, id="fsmonitor"),
        pytest.param({"watcher": "watchfiles"}, 2, id="watchfiles"),
        pytest.param(None, 2, id="in-process"),
        pytest.param({"partial_files": 0}, 100, id="at length", marks=pytest.mark.soak),
    ],
)
def test_every_answer_equals_gits(box, request, tuning, examples):
    has_monitors = tuning and tuning.get("watcher") == "fsmonitor"
    if has_monitors:
        request.getfixturevalue("new_git")
    client = InProcess(box.env) if tuning is None else box.serve(**tuning)
    numbers = itertools.count()

    @seed(HUNT + examples)
    def machine():
        kind = CheckoutsWithFailingMonitors if has_monitors else Checkouts
        return kind(box, client, next(numbers))

    run_state_machine_as_test(
        machine,
        settings=settings(
            max_examples=longer(examples),
            stateful_step_count=30,
            phases=[Phase.generate],
        ),
    )


# Each layout has its options for `git init`, the commands that set it up, and whether the cache can
# follow a change to such an index without a full status.
LAYOUTS = {
    "version 2": ("", [], True),
    "version 4": ("", ["update-index --index-version=4", "config index.threads 3"], True),
    "SHA-256": ("--object-format=sha256", ["config status.showUntrackedFiles all"], True),
    "copies": ("", ["config status.renames copies"], True),
    "split": ("", ["config core.splitIndex true", "update-index --split-index"], False),
    "sparse": ("", ["sparse-checkout set --cone --sparse-index a c n wide"], False),
}
MOVES = [
    *["add -A", "add -f -- {}", "add -- {}", "commit -qm staged", "commit -qam all"] * 3,
    *["switch -q main", "switch -q other", "switch -qd HEAD~", "switch -qm other"],
    *["reset -q", "reset -q --hard", "reset -q --soft HEAD~", "reset -q --soft other"],
    *["rm -rq --cached -- {}", "rm -rqf -- {}", "mv -- {} {}", "checkout -q other -- {}"],
    *["stash -q", "stash pop -q", "merge -q --no-edit other", "commit -q --amend -m again"],
    *["update-index --assume-unchanged -- {}", "update-index --no-assume-unchanged -- {}"],
    *["update-index --chmod=+x -- {}", "add -N -- {}", "status", "read-tree HEAD"],
]


def wide_path(number):
    """These fill many blocks of the index, so that a change can fall on a block's edge."""
    return f"wide/{number // 50}/{number}"


class MovingCheckout:
    """A checkout whose cached status is compared with git's, entry by entry."""

    def __init__(self, box, layout):
        options, commands, _ = LAYOUTS[layout]
        self.box, self.root = box, box.repo("repo", *options.split())
        for name in (*FILES, "far/f", *map(wide_path, range(0, 600, 2))):
            write(self.root / name, f"{name}\n" * 20)
        write(self.root / ".gitignore", "build/\n*.log\n")
        self.git("add -f .", "commit -qm files", "switch -qc other")
        for name in ("a/f", "n/m/x", *map(wide_path, range(0, 600, 75))):
            write(self.root / name, "other\n")
        self.git("rm -q c/f", "add -A", "commit -qm other", "switch -q main", "branch -u other")
        self.git(*commands)

    def git(self, *commands, check=True):
        for command in commands:
            self.box.git(self.root, *command.split(), check=check)

    async def compare(self, tracker, git, step):
        """Return the number of full statuses so far."""
        repo = await tracker.open(git, str(self.root))
        ours, gits = await repo.status(repo.here), await read_status(git, repo.here)
        assert ours == gits, f"{step}: {set(ours.entries) ^ set(gits.entries)}"
        await tracker.settle()
        (cache,) = tracker._all_caches()
        assert cache.trees[repo.here].watch.dirs.tracked == await read_tracked(git, repo.here), step
        return tracker.report()[0].worktrees[0].full_refreshes


@pytest.mark.anyio
@pytest.mark.parametrize("layout", LAYOUTS)
async def test_every_entry_equals_gits_after_the_index_or_head_moves(box, layout):
    rng, checkout = random.Random(f"{layout}{HUNT}"), MovingCheckout(box, layout)
    git, is_followed = await Git.checked(box.env), LAYOUTS[layout][2]

    def random_path():
        kinds = [rng.choice(PATHS), wide_path(rng.randrange(600)), f"wide/{rng.randrange(13)}"]
        return rng.choices(kinds, [6, 3, 1])[0]

    async with anyio.create_task_group() as tasks:
        tracker = Tracker(Supervisor(tasks), Tuning(partial_files=0))
        # The first status is read before the watches exist, so a second one follows it.
        for _ in range(2):
            full = await checkout.compare(tracker, git, "start")
        for edited, command in [
            (None, "switch -q other"),
            (None, "switch -q main"),
            ("a/f", "add a/f"),
            (None, "commit -qm edit"),
            ("a/b/g", "commit -qam edit"),
            (None, "reset -q --soft HEAD~"),
            (None, "reset -q"),
            (None, "rm -q c/f"),
            (None, "commit -qm removal"),
            (None, "stash -q"),
        ]:
            if edited:
                write(checkout.root / edited, f"{command}\n")
            checkout.git(command)
            before, full = full, await checkout.compare(tracker, git, command)
            assert (full == before) == is_followed, command
        steps, shortcuts = longer(40 if is_followed else 10), 0
        for step in range(steps):
            for _ in range(rng.randint(0, 3)):
                path = checkout.root / random_path()
                with contextlib.suppress(OSError):
                    if rng.random() < 0.8:
                        write(path, rng.choice([f"{step}\n", "a/b/f\n" * 20]))
                    elif path.is_dir():
                        shutil.rmtree(path)
                    else:
                        path.unlink()
            moves = [m.format(random_path(), random_path()) for m in rng.sample(MOVES, 2)]
            checkout.git(*moves[: rng.randint(1, 2)], check=False)
            before, full = full, await checkout.compare(tracker, git, (step, moves))
            shortcuts += full == before
        tasks.cancel_scope.cancel()
    assert shortcuts >= steps // 5 or not is_followed
