"""precheck: the first, a warm one, and one straight after an edit, a commit or a switch."""

import contextlib
import time
from collections.abc import Callable, Iterator
from functools import partial

from bench import peers, trees
from bench.agent import Agent
from bench.rig import STATUS, Rig, request, require
from bench.table import Row, Samples, at_most, in_turns
from bench.trees import Tree

_MEDIUM, _LARGE = 10_000, 100_000
_SWITCHED_FILES = 10
_ROUNDS = 21


def measure(rig: Rig, sizes: list[int], real: bool) -> Iterator[Row]:
    for tree in [trees.generated(rig, size) for size in sizes] + (
        [trees.linux(rig)] if real else []
    ):
        yield _first(rig, tree)
        with trees.borrowed(rig, tree), rig.new_daemon():
            (tree.path / "untracked").write_text(f"{time.time()}\n")
            with peers.watchman(rig, tree.path) as watchman:
                with _agent_at_work(rig, tree):
                    yield from _warm(rig, tree, watchman)
                yield from _after_an_edit(rig, tree)
            yield from _after_git(rig, tree)


def if_large(tree: Tree, ratio: float) -> float | None:
    return ratio if len(tree.files) >= _LARGE else None


def time_status(rig: Rig, tree: Tree) -> Samples:
    return rig.hyperfine(tree.path, STATUS, 1)[0]


def _first(rig: Rig, tree: Tree) -> Row:
    def ours() -> Samples:
        with rig.new_daemon():
            rig.call("daemon.settle")
            return rig.time_precheck(tree.path)

    first, git = in_turns(11, ours, partial(time_status, rig, tree))
    target = 1.2 if len(tree.files) >= _MEDIUM else None
    return at_most(f"first answer, {tree}", first, "`git status`", git, target)


@contextlib.contextmanager
def _agent_at_work(rig: Rig, tree: Tree) -> Iterator[None]:
    """A session is in a turn, with notifications and snapshots on."""
    with contextlib.ExitStack() as stack:
        rig.run(tree.path, "git", "config", "worktreed.notify", "true")
        stack.callback(rig.run, tree.path, "git", "config", "--unset", "worktreed.notify")
        agent = Agent(rig, tree.path, stack)
        for event in ("SessionStart", "UserPromptSubmit"):
            agent.start_hook(event)
            agent.finish_hook()
        rig.call("daemon.settle")
        (row,) = rig.call("list", path=tree.path)["worktrees"]
        require([each["state"] for each in row["agents"]] == ["working"], "the session")
        require(rig.call("rescue.list", path=tree.path)["snapshots"], "the snapshots")
        yield
        agent.start_hook("SessionEnd")
        agent.finish_hook()
    rig.call("daemon.settle")


def _warm(rig: Rig, tree: Tree, watchman: peers.Watchman) -> Iterator[Row]:
    rig.wait_for_reliable_timestamps()
    rig.warm("precheck", tree.path)
    expected, asked = rig.precheck_by_git(tree.path), request("precheck", path=tree.path)
    ours, query, git = in_turns(
        _ROUNDS,
        partial(rig.line.time, asked, lambda reply: reply["result"] == expected, 200),
        partial(watchman.time_query, 200),
        partial(time_status, rig, tree),
    )
    yield at_most(f"warm, socket, {tree}", ours, "watchman's query", query, 1)
    yield at_most("", ours, "`git status`", git, if_large(tree, 1 / 1000))


def edit(tree: Tree, number: int) -> None:
    with open(tree.path / tree.files[number * 7919 % len(tree.files)], "a") as file:
        file.write(f"edit {number}\n")


def _after_an_edit(rig: Rig, tree: Tree) -> Iterator[Row]:
    at_its_best = peers.git_at_its_best(rig, tree.path)
    ours, git, best = [], [], []
    for number in range(_ROUNDS):
        rig.call("daemon.settle")
        edit(tree, number)
        ours += rig.time_precheck(tree.path)
        git += time_status(rig, tree)
        best += rig.time_command(tree.path, at_its_best, rig.run(tree.path, *STATUS))
    yield at_most(f"after an edit, {tree}", ours, "`git status`", git, if_large(tree, 1 / 8))
    yield at_most("", ours, "git at its best", best, if_large(tree, 1))


def _after_git(rig: Rig, tree: Tree) -> Iterator[Row]:
    def add(number: int) -> None:
        edit(tree, number)
        rig.run(tree.path, "git", "add", "-u")

    def commit(number: int) -> None:
        edit(tree, number)
        rig.run(tree.path, "git", "commit", "-qam", "edit")

    def switch(number: int) -> None:
        rig.run(tree.path, "git", "switch", "-q", "main" if number % 2 else "other")

    def after(change: Callable[[int], None]) -> tuple[Samples, Samples]:
        ours, git = [], []
        for number in range(_ROUNDS):
            rig.call("daemon.settle")
            change(number)
            ours += rig.time_precheck(tree.path)
            # The daemon finishes its background work first, so that git has the machine to itself.
            rig.call("daemon.settle")
            git += time_status(rig, tree)
        return ours, git

    def row(name: str, change: Callable[[int], None]) -> Row:
        ours, git = after(change)
        target = if_large(tree, 1 / 8) or (1 / 2 if len(tree.files) >= _MEDIUM else None)
        return at_most(f"after {name}, {tree}", ours, "`git status`", git, target)

    yield row("`git add`", add)
    yield row("a commit", commit)
    rig.run(tree.path, "git", "branch", "-f", "other")
    for number in range(_SWITCHED_FILES):
        edit(tree, number)
    rig.run(tree.path, "git", "commit", "-qam", "edits")
    yield row(f"a switch of {_SWITCHED_FILES} files", switch)
