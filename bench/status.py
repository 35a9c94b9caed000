"""`status` of 50 worktrees, beside the git calls that give the same fields, and after an edit."""

import contextlib
import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from bench import peers, trees
from bench.listing import FILES, WORKTREES
from bench.rig import Rig, request
from bench.table import Row, Samples, at_most, in_turns
from bench.trees import file_name

_FEW_WORKTREES, _FIRST_WORKTREES = 5, 20
# These are the calls of `peers.SHELL_STATUS`, for as many worktrees at once as there are cores.
_STATUS_ON_ALL_CORES = (
    "bash",
    "-c",
    """git worktree list --porcelain | sed -n 's/^worktree //p' |
    xargs -d '\\n' -n 1 -P "$(nproc)" sh -c '
        cd "$0"
        git --no-optional-locks status --porcelain --untracked-files=all
        git log -1 --format="%ct %s"
        git rev-list --count --left-right "@{u}...HEAD" 2>/dev/null
        git merge-base --is-ancestor HEAD main
        git rev-list --count --left-right main...HEAD
        git --no-optional-locks diff --numstat --merge-base main'""",
)


def fields_by_git(rig: Rig, path: Path) -> dict[str, int]:
    """No worktree here has untracked or binary files."""
    counts = rig.run(path, "git", "rev-list", "--count", "--left-right", "main...HEAD").split()
    diff = rig.run(path, "git", "--no-optional-locks", "diff", "--numstat", "--merge-base", "main")
    files = [line.split() for line in diff.splitlines()]
    return {
        "dirtyCount": rig.dirty_count(path),
        "behind": int(counts[0]),
        "ahead": int(counts[1]),
        "files": len(files),
        "added": sum(int(each[0]) for each in files),
        "deleted": sum(int(each[1]) for each in files),
    }


def agrees(rows: list[Any], expected: dict[Path, dict[str, int]]) -> bool:
    found = {row["path"]: {"dirtyCount": row["dirtyCount"], **(row["base"] or {})} for row in rows}
    return all(fields.items() <= found[str(path)].items() for path, fields in expected.items())


@contextlib.contextmanager
def editing(rig: Rig, tree: Path) -> Iterator[Path]:
    """Yield a file to edit, and put it back afterwards."""
    file = tree / file_name(0)
    try:
        yield file
    finally:
        rig.run(tree, "git", "checkout", "-q", "--", file)
        rig.refresh_index(tree)


def _first(rig: Rig) -> Row:
    paths = trees.with_worktrees(rig, _FIRST_WORKTREES, FILES)
    expected = {path: fields_by_git(rig, path) for path in paths[1:]}

    def ours() -> Samples:
        with rig.new_daemon():
            rig.call("daemon.settle")
            return rig.line.time(
                request("status", path=paths[0]),
                lambda reply: agrees(reply["result"]["worktrees"], expected),
            )

    first, git = in_turns(7, ours, lambda: rig.hyperfine(paths[0], _STATUS_ON_ALL_CORES, 1)[0])
    work = f"first `status`, socket, {_FIRST_WORKTREES} worktrees of {FILES:,} files"
    return at_most(work, first, "git, for the same fields, on all cores", git, 1.2)


def measure(rig: Rig, sizes: list[int], real: bool) -> Iterator[Row]:
    yield _first(rig)
    many = trees.with_worktrees(rig, WORKTREES, FILES)
    few = trees.with_worktrees(rig, _FEW_WORKTREES, FILES)
    expected = {path: fields_by_git(rig, path) for path in many[1:]}
    line_counts = itertools.cycle(range(1, 30))

    def is_right(reply: Any) -> bool:
        return agrees(reply["result"]["worktrees"], expected)

    def after_edit(paths: list[Path], file: Path) -> Samples:
        rig.call("daemon.settle")
        file.write_text("edited\n" * next(line_counts))
        return rig.line.time(
            request("status", path=paths[0]),
            lambda r: agrees(r["result"]["worktrees"], {paths[2]: fields_by_git(rig, paths[2])}),
        )

    with rig.new_daemon():
        for paths in (many, few):
            rig.warm("status", paths[0])
        warm, shell = in_turns(
            7,
            partial(rig.line.time, request("status", path=many[0]), is_right, 20),
            lambda: rig.hyperfine(many[0], peers.SHELL_STATUS, 1)[0],
        )
        with editing(rig, many[2]) as in_many, editing(rig, few[2]) as in_few:
            with_many, with_few = in_turns(
                41, partial(after_edit, many, in_many), partial(after_edit, few, in_few)
            )
    work = f"warm `status`, socket, {WORKTREES} worktrees of {FILES:,} files"
    yield at_most(work, warm, "git, for the same fields", shell, 1 / 100)
    peer = f"the same with {_FEW_WORKTREES} worktrees"
    yield at_most("`status` after an edit in one of those", with_many, peer, with_few, 2)
