"""Whole commands without the daemon, and the first command when no daemon is running yet."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from bench import trees
from bench.rig import CTL, Argv, Rig, require
from bench.table import Row, Samples, at_most, in_turns
from bench.trees import Tree
from bench.turns import hand_over

_ROUNDS, _FIRST_ROUNDS = 21, 11
# No command that runs on asyncio, anyio and msgspec can start faster than this.
_LIBRARIES = (
    "import gc, os; gc.disable(); "
    "import anyio._backends._asyncio, argparse, json, msgspec; os._exit(0)"
)


def measure(rig: Rig, sizes: list[int], real: bool) -> Iterator[Row]:
    for size in sizes:
        tree = trees.generated(rig, size)
        with trees.borrowed(rig, tree):
            (tree.path / "untracked").touch()
            if size == min(sizes):
                yield from _without_daemon(rig, tree)
            yield _first_command(rig, tree)


def _time(
    rig: Rig, cwd: Path, argv: Argv, is_right: Callable[[bytes], bool], stdin: bytes = b""
) -> Samples:
    """Time a command until it has exited and closed its output, which an agent waits for."""
    began = time.perf_counter()
    said = rig.run(cwd, *argv, stdin=stdin)
    samples = [(time.perf_counter() - began) * 1000]
    require(is_right(said), f"{argv} said {said[:500]!r}")
    hand_over()
    return samples


def _time_precheck(rig: Rig, tree: Tree, *options: str) -> Samples:
    expected = rig.precheck_by_git(tree.path)
    argv = CTL, *options, "precheck"
    return _time(rig, tree.path, argv, lambda said: json.loads(said) == expected)


def _without_daemon(rig: Rig, tree: Tree) -> Iterator[Row]:
    def hook_event(command: str) -> bytes:
        event = {
            "hook_event_name": "PreToolUse",
            "session_id": "start-up",
            "cwd": str(tree.path),
            "tool_name": "Bash",
            "tool_input": {"command": command},
        }
        return json.dumps(event).encode()

    def is_verdict(said: bytes) -> bool:
        verdict = json.loads(said)
        return (verdict["repoRoot"], verdict["verdict"]) == (root, "clear")

    def is_silent(said: bytes) -> bool:
        return not said

    root = rig.run(tree.path, "git", "rev-parse", "--show-toplevel").decode().strip()
    timer, ctl = partial(_time, rig, tree.path), (CTL, "--no-daemon")
    hook = partial(timer, (*ctl, "hook", "claude"), is_silent, hook_event("ls -l"))
    python, libraries, precheck, verdict = in_turns(
        _ROUNDS,
        partial(timer, (sys.executable, "-c", "pass"), is_silent),
        partial(timer, (sys.executable, "-c", _LIBRARIES), is_silent),
        partial(_time_precheck, rig, tree, "--no-daemon"),
        partial(timer, (*ctl, "verdict", "--json"), is_verdict),
    )
    # The hooks come last, because they record a session that a verdict would report.
    python_beside_hook, hooks = in_turns(
        _ROUNDS, partial(timer, (sys.executable, "-c", "pass"), is_silent), hook
    )
    ended = {"hook_event_name": "SessionEnd", "session_id": "start-up", "cwd": str(tree.path)}
    rig.run(tree.path, *ctl, "hook", "claude", stdin=json.dumps(ended).encode())
    bare = "a bare Python start"
    yield at_most(f"`precheck` without the daemon, {tree}", precheck, bare, python, 8)
    yield at_most(f"`verdict` without the daemon, {tree}", verdict, bare, python, 8)
    yield at_most("a hook for `ls` without the daemon", hooks, bare, python_beside_hook, 8)
    yield at_most("importing asyncio, anyio and msgspec alone", libraries, bare, python, None)


def _first_command(rig: Rig, tree: Tree) -> Row:
    def first() -> Samples:
        try:
            return _time_precheck(rig, tree)
        finally:
            stop = [CTL, "daemon", "stop", "--json"]
            stopped = subprocess.run(stop, env=rig.env, capture_output=True, check=True)
            require(json.loads(stopped.stdout)["pid"], "the first command started no daemon")

    ours, alone = in_turns(_FIRST_ROUNDS, first, partial(_time_precheck, rig, tree, "--no-daemon"))
    return at_most(f"first `precheck`, no daemon yet, {tree}", ours, "`--no-daemon`", alone, 1.5)
