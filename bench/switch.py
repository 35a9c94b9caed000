"""A switch to an existing worktree among 50, beside a warm precheck."""

import json
from collections.abc import Iterator
from functools import partial

from bench import trees
from bench.listing import FILES, WORKTREES
from bench.rig import CTL, Rig, require
from bench.table import Row, adds_at_most, in_turns

_MAX_EXTRA_MS = 5
# The start of Python drifts by more than the allowance, so the turns are many and short.
_TURNS = 101


def measure(rig: Rig, sizes: list[int], real: bool) -> Iterator[Row]:
    paths = trees.with_worktrees(rig, WORKTREES, FILES)
    here, there = paths[1], paths[-1]
    with rig.new_daemon():
        rig.wait_for_reliable_timestamps()
        rig.warm("precheck", here)
        said = rig.run(here, CTL, "precheck")
        require(json.loads(said) == rig.precheck_by_git(here), "worktreectl precheck")
        ours, precheck = in_turns(
            _TURNS,
            partial(rig.time_command, here, (CTL, "switch", there.name), b"%s\n" % bytes(there), 2),
            partial(rig.time_command, here, (CTL, "precheck"), said, 2),
        )
    work = f"`worktreectl switch` to one of {WORKTREES} worktrees"
    yield adds_at_most(work, ours, "`worktreectl precheck`", precheck, _MAX_EXTRA_MS)
