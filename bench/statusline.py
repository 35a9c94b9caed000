"""A warm status line among 50 worktrees and 10 sessions, beside a warm precheck."""

import contextlib
import json
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench import trees
from bench.listing import FILES, WORKTREES
from bench.rig import CTL, Rig, require
from bench.table import Row, adds_at_most, in_turns

_SESSIONS = 10
_MAX_EXTRA_MS = 2
# The start of Python drifts by more than the allowance, so the turns are many and short.
_TURNS = 201


@contextlib.contextmanager
def _waiting_session(rig: Rig, agent: Path, tree: Path) -> Iterator[None]:
    """Run a shell that passes for an agent, whose hook has reported a request for permission."""
    with subprocess.Popen(
        [agent], cwd=tree, env=rig.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as shell:
        assert shell.stdout
        for name in ("SessionStart", "UserPromptSubmit", "PermissionRequest"):
            event = {"hook_event_name": name, "session_id": tree.name, "cwd": str(tree)}
            event |= {"prompt": "work", "tool_name": "Bash"}
            print(f"echo '{json.dumps(event)}' | {CTL} hook claude >/dev/null", file=shell.stdin)
        print("echo sent", file=shell.stdin, flush=True)
        shell.stdout.readline()
        yield


def measure(rig: Rig, sizes: list[int], real: bool) -> Iterator[Row]:
    paths = trees.with_worktrees(rig, WORKTREES, FILES)
    tree = paths[1]
    with rig.new_daemon(), contextlib.ExitStack() as stack:
        (agent := rig.root / "claude").symlink_to("/bin/sh")
        stack.callback(agent.unlink)
        for path in paths[1 : 1 + _SESSIONS]:
            stack.enter_context(_waiting_session(rig, agent, path))
        rig.wait_for_reliable_timestamps()
        rig.warm("status", tree)
        rig.run(tree, CTL, "statusline", "--wait", "60")
        ahead = int(rig.run(tree, "git", "rev-list", "--count", "main..HEAD"))
        line = f"{tree.name} *{rig.dirty_count(tree)} +{ahead} | {_SESSIONS} waiting\n"
        said = rig.run(tree, CTL, "precheck")
        require(json.loads(said) == rig.precheck_by_git(tree), "worktreectl precheck")
        ours, precheck = in_turns(
            _TURNS,
            partial(rig.time_command, tree, (CTL, "statusline"), line.encode(), 2),
            partial(rig.time_command, tree, (CTL, "precheck"), said, 2),
        )
    work = f"warm `worktreectl statusline`, {WORKTREES} worktrees, {_SESSIONS} sessions"
    yield adds_at_most(work, ours, "`worktreectl precheck`", precheck, _MAX_EXTRA_MS)
