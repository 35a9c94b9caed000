"""land and sync, beside the git commands that they replace, and a precheck during a check."""

import itertools
import json
import os
import shlex
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from bench import trees
from bench.rig import CTL, Rig, request, require
from bench.table import Row, Samples, at_most, in_turns, timed
from bench.trees import Tree

_TARGETS_AT = 10_000
_WORKTREES, _AT_ONCE, _COMMITS = 20, 10, 3
_ROUNDS = 11
# These rounds take seconds each, or use up worktrees.
_FEW_ROUNDS = 5
_QUEUE_TIMEOUT_S = 120


def measure(rig: Rig, sizes: list[int], _real: bool) -> Iterator[Row]:
    for files in (files for files in sizes if files <= _TARGETS_AT):
        project = _Project(rig, trees.generated(rig, files))
        with rig.new_daemon():
            # The first landing makes the scratch worktree.
            project.time_land(project.worktrees[:1], "--keep")
            yield from _land_and_keep(project)
            yield from _sync(project)
        # This daemon is asked about every worktree, so it ends here, or it would slow later rows.
        with rig.new_daemon():
            yield _precheck_during_a_check(project)
        with rig.new_daemon():
            yield _land_and_remove(project)


class _Project:
    """A clone whose worktrees are made once and serve every row, since a checkout is costly."""

    def __init__(self, rig: Rig, source: Tree) -> None:
        self.rig, self.source = rig, source
        self.folder = rig.root / f"landing-{len(source.files)}"
        self.main = self.folder / "main"
        self.worktrees = [self.folder / f"w{number}" for number in range(_WORKTREES)]
        self._edits = itertools.count()
        self.git(rig.root, "clone", "-q", source.path, self.main)
        self.git(self.main, "remote", "remove", "origin")
        self.git(self.main, "config", "worktreed.check", "true")
        for tree in self.worktrees:
            self.git(self.main, "worktree", "add", "-q", "-b", tree.name, tree, "main")
        rig.refresh_index(self.main, *self.worktrees)

    def git(self, cwd: Path, *args: str | Path) -> str:
        return self.rig.run(cwd, "git", *args).decode().strip()

    def target(self, ratio: float) -> float | None:
        return ratio if len(self.source.files) == _TARGETS_AT else None

    def commit(self, tree: Path) -> None:
        """Each checkout edits a file of its own, so that nothing conflicts."""
        files, position = self.source.files, [self.main, *self.worktrees].index(tree)
        name = files[position * len(files) // (_WORKTREES + 1)]
        with open(tree / name, "a") as file:
            file.write(f"edit {next(self._edits)}\n")
        self.git(tree, "commit", "-qm", "Edit", name)

    def give_work(self, worktrees: Sequence[Path]) -> None:
        """Leave each worktree with its commits, and behind main, so that it needs a real rebase."""
        for tree in worktrees:
            self.git(tree, "reset", "-q", "--hard", "main")
            for _ in range(_COMMITS):
                self.commit(tree)
        self.commit(self.main)

    def time_landing(self, worktrees: Sequence[Path], land: Callable[[], object]) -> Samples:
        """Time `land`, which must put all the work of these worktrees on main."""
        self.give_work(worktrees)
        before = self.git(self.main, "rev-parse", "main")
        os.sync()
        samples = timed(land)
        gained = int(self.git(self.main, "rev-list", "--count", f"{before}..main"))
        require(gained == _COMMITS * len(worktrees), f"main gained {gained} commits")
        require(self.rig.dirty_count(self.main) == 0, "main's checkout after a landing")
        return samples

    def start_land(self, tree: Path, *options: str) -> subprocess.Popen[bytes]:
        argv = CTL, "land", tree.name, "--json", *options
        pipe = subprocess.PIPE
        return subprocess.Popen(argv, cwd=self.main, env=self.rig.env, stdout=pipe, stderr=pipe)

    def time_land(self, worktrees: Sequence[Path], *options: str) -> Samples:
        """Each worktree is landed by a process of its own, and all start at once."""
        return self.time_landing(
            worktrees, lambda: _finish([self.start_land(tree, *options) for tree in worktrees])
        )

    def time_git(self, tree: Path, *, removes: bool) -> Samples:
        def land() -> None:
            self.git(tree, "rebase", "-q", "main")
            self.git(self.main, "merge", "-q", "--ff-only", tree.name)
            if removes:
                self.git(self.main, "worktree", "remove", tree)

        return self.time_landing([tree], land)


def _finish(landings: Sequence[subprocess.Popen[bytes]]) -> None:
    for process in landings:
        said, errors = process.communicate()
        require(process.returncode == 0, f"`land` said {said!r} {errors!r}")
        require(json.loads(said)["landed"][0]["checked"], f"no check ran: {said!r}")


def _land_and_keep(project: _Project) -> Iterator[Row]:
    first, size = project.worktrees[0], project.source
    land_one = partial(project.time_land, [first], "--keep")
    ours, git = in_turns(_ROUNDS, land_one, partial(project.time_git, first, removes=False))
    peer = "`git rebase`, `git merge --ff-only`"
    yield at_most(f"`land --keep`, {size}", ours, peer, git, project.target(3))
    land_ten = partial(project.time_land, project.worktrees[:_AT_ONCE], "--keep")
    ten, one = in_turns(_FEW_ROUNDS, land_ten, land_one)
    yield at_most(f"ten of those at once, {size}", ten, "one", one, project.target(12))


def _land_and_remove(project: _Project) -> Row:
    unused = iter(project.worktrees)

    def time_ours() -> Samples:
        samples = project.time_land([tree := next(unused)])
        require(not tree.exists(), f"the removal of {tree.name}")
        return samples

    ours, git = in_turns(
        _FEW_ROUNDS, time_ours, lambda: project.time_git(next(unused), removes=True)
    )
    peer = "`git rebase`, `git merge --ff-only`, `git worktree remove`"
    return at_most(f"`land`, {project.source}", ours, peer, git, project.target(1))


def _sync(project: _Project) -> Iterator[Row]:
    main, git = project.main, project.git
    origin, requests = project.folder / "origin.git", project.folder / "requests"
    git(main, "clone", "-q", "--bare", "--single-branch", main, origin)
    git(main, "remote", "add", "origin", origin)
    git(main, "push", "-qu", "origin", "main")
    # The remote's side of every fetch leaves a line, whichever git command has asked for it.
    serve = f"echo >> {shlex.quote(str(requests))}; git upload-pack"
    git(main, "config", "remote.origin.uploadpack", serve)
    project.give_work(project.worktrees)
    fetches = []

    def time_sync(sync: Callable[[], object]) -> Samples:
        project.commit(main)
        git(main, "push", "-q")
        requests.write_text("")
        os.sync()
        samples = timed(sync)
        tip = git(main, "rev-parse", "main")
        for tree in project.worktrees:
            is_on_main = git(tree, "rev-parse", f"HEAD~{_COMMITS}") == tip
            require(is_on_main and project.rig.dirty_count(tree) == 0, f"the sync of {tree.name}")
        return samples

    def time_ours() -> Samples:
        samples = time_sync(partial(project.rig.run, main, CTL, "sync", "--all"))
        fetches.append(requests.read_text().count("\n"))
        return samples

    def rebase_each() -> None:
        for tree in project.worktrees:
            git(tree, "rebase", "-q", "main")

    ours, theirs = in_turns(_FEW_ROUNDS, time_ours, partial(time_sync, rebase_each))
    git(main, "remote", "remove", "origin")
    work = f"`sync --all`, {_WORKTREES} worktrees of {project.source}"
    yield at_most(work, ours, "`git rebase` in each", theirs, project.target(1))
    yield Row("", f"{max(fetches)} fetch", target="1 fetch", met=set(fetches) == {1})


def _precheck_during_a_check(project: _Project) -> Row:
    rig, asked, hold = project.rig, project.worktrees[-1], project.folder / "hold"
    check = f"while [ -e {shlex.quote(str(hold))} ]; do echo testing; sleep 0.1; done"
    project.git(project.main, "config", "worktreed.check", check)
    expected, message = rig.precheck_by_git(asked), request("precheck", path=asked)

    def time_prechecks() -> Samples:
        rig.wait_for_reliable_timestamps()
        rig.warm("precheck", asked)
        return rig.line.time(message, lambda reply: reply["result"] == expected, 1000)

    def is_queue_full() -> bool:
        states = [row["landing"] for row in rig.call("list", path=project.main)["worktrees"]]
        return (states.count("checking"), states.count("queued")) == (1, _AT_ONCE - 1)

    def during_a_check() -> Samples:
        project.give_work(project.worktrees[:_AT_ONCE])
        hold.touch()
        landings = [project.start_land(tree, "--keep") for tree in project.worktrees[:_AT_ONCE]]
        try:
            deadline = time.monotonic() + _QUEUE_TIMEOUT_S
            while not is_queue_full():
                require(time.monotonic() < deadline, "the queue never filled")
                time.sleep(0.1)
            samples = time_prechecks()
            require(is_queue_full(), "the check ended early")
        finally:
            hold.unlink()
        _finish(landings)
        return samples

    busy, idle = in_turns(_FEW_ROUNDS, during_a_check, time_prechecks)
    project.git(project.main, "config", "worktreed.check", "true")
    work = f"warm `precheck` during a check, with nine more queued, {project.source}"
    return at_most(work, busy, "with no landing", idle, project.target(2))
