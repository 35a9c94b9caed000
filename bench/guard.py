"""A hook on a harmless command, beside a bare Python, and a snapshot, beside `git status`."""

import json
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench import trees
from bench.rig import CTL, STATUS, Rig, require
from bench.table import Row, at_most, in_turns, timed
from bench.trees import file_name

_STAGING = 'cd d0 && git status --short | head -5 && git add d0/f1.txt && git commit -m "no stash"'
READING = "cd d0 && git status --short | head -5 && grep -rn stash . | wc -l"
_SNAPSHOT_TARGET_FROM = 100_000


def _event(name: str, repo: Path, command: str = "") -> dict[str, object]:
    tool = {"tool_name": "Bash", "tool_input": {"command": command}}
    return {"hook_event_name": name, "session_id": "bench", "cwd": str(repo), **tool}


def measure(rig: Rig, sizes: list[int], real: bool) -> Iterator[Row]:
    files = max(sizes)
    with trees.borrowed(rig, trees.generated(rig, files)) as repo, rig.new_daemon():
        rig.call("hook", agent="claude", event=_event("SessionStart", repo))
        rig.call("daemon.settle")
        yield _hook(rig, repo, READING, f"a command that only reads, {files:,} files")
        yield _hook(rig, repo, _STAGING, f"one that stages and commits, {files:,} files")
        yield _snapshot(rig, repo, files)
        rig.call("hook", agent="claude", event=_event("SessionEnd", repo))


def _hook(rig: Rig, repo: Path, command: str, work: str) -> Row:
    def hook(name: str) -> None:
        event = json.dumps(_event(name, repo, command)).encode()
        said = rig.run(repo, CTL, "hook", "claude", stdin=event)
        require(said == b"", "the hook's silence")

    bare = partial(rig.run, repo, sys.executable, "-c", "pass", stdin=b"{}")
    ours, python = in_turns(200, partial(timed, partial(hook, "PreToolUse")), partial(timed, bare))
    hook("SessionEnd")
    return at_most(f"`worktreectl hook`, {work}", ours, "`python -c pass`", python, 1 / 3)


def _snapshot(rig: Rig, repo: Path, files: int) -> Row:
    """Time the snapshot of one edit, which the guard takes before an `rm`."""
    ours, git = [], []
    before_rm = partial(rig.call, "hook", agent="claude", event=_event("PreToolUse", repo, "rm x"))
    for number in range(21):
        rig.call("daemon.settle")
        name, content = file_name(number * 7 % files), f"edit {number}\n"
        (repo / name).write_text(content)
        ours += timed(before_rm)
        git += rig.hyperfine(repo, STATUS, 1)[0]
        newest = rig.call("rescue.list", path=str(repo))["snapshots"][0]
        require(newest["changed"] == [name], "the snapshot")
        # Now and then a background snapshot comes first, and leaves the guard nothing to save.
        if not newest["reason"].startswith("before"):
            ours.pop()
        shown = rig.call("rescue.show", path=str(repo), files=[name])
        require(shown["content"] == content, "the saved content")
    require(len(ours) > len(git) / 2, "the guard's snapshots")
    work = f"snapshot after one edit, {files:,} files"
    return at_most(work, ours, "`git status`", git, 0.2 if files >= _SNAPSHOT_TARGET_FROM else None)
