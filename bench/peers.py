"""watchman, git at its best, and the git calls that a shell script would make."""

import contextlib
import json
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from bench.rig import Argv, Line, Rig, require
from bench.table import Samples

SHELL_PRECHECK = (
    "bash",
    "-c",
    'git status --porcelain; git rev-list --count --left-right "@{u}...HEAD" 2>/dev/null || true',
)
# Four calls for each worktree: its changes, last commit and upstream, and whether it is merged.
SHELL_LIST = (
    "bash",
    "-c",
    """git worktree list --porcelain | sed -n 's/^worktree //p' | while read -r tree; do
        git -C "$tree" status --porcelain
        git -C "$tree" log -1 --format='%ct %s'
        git -C "$tree" rev-list --count --left-right '@{u}...HEAD' 2>/dev/null
        git -C "$tree" merge-base --is-ancestor HEAD main
    done; true""",
)
# The calls of `SHELL_LIST`, and those that compare each worktree with main. No branch here is
# behind main, so the script is spared a trial merge.
SHELL_STATUS = (
    "bash",
    "-c",
    """git worktree list --porcelain | sed -n 's/^worktree //p' | while read -r tree; do
        git -C "$tree" --no-optional-locks status --porcelain --untracked-files=all
        git -C "$tree" log -1 --format='%ct %s'
        git -C "$tree" rev-list --count --left-right '@{u}...HEAD' 2>/dev/null
        git -C "$tree" merge-base --is-ancestor HEAD main
        git -C "$tree" rev-list --count --left-right main...HEAD
        git -C "$tree" --no-optional-locks diff --numstat --merge-base main
    done; true""",
)


class Watchman:
    def __init__(self, line: Line, tree: Path) -> None:
        self._line, self._tree = line, str(tree)
        for command in ("watch", "clock"):
            line.socket.sendall(json.dumps([command, self._tree]).encode() + b"\n")
            require("error" not in (reply := line.receive()), f"watchman's {command}: {reply}")
        self.time_query(1)

    def time_query(self, times: int) -> Samples:
        """Ask what has just changed, which is the cheapest query that waits for pending events."""

        def query(since: str) -> bytes:
            asked = {"since": since, "fields": ["name"], "sync_timeout": 60_000}
            return json.dumps(["query", self._tree, asked]).encode() + b"\n"

        self._line.socket.sendall(query("n:bench"))
        clock = self._line.receive()["clock"]
        return self._line.time(query(clock), lambda reply: set(reply["files"]) <= {".git"}, times)


@contextlib.contextmanager
def watchman(rig: Rig, tree: Path) -> Iterator[Watchman]:
    """Run a private watchman server, which git's hook finds through the environment."""
    (home := rig.root / "watchman").mkdir(exist_ok=True)
    files = [f"--{name}={home / name}" for name in ("sockname", "logfile", "pidfile", "statefile")]
    (socket := home / "sockname").unlink(missing_ok=True)
    rig.env["WATCHMAN_SOCK"] = str(socket)
    argv = ["watchman", "--foreground", "--no-save-state", *files]
    with subprocess.Popen(argv, env={**rig.env, "TMPDIR": str(home), "USER": "bench"}) as server:
        try:
            while True:
                with contextlib.suppress(FileNotFoundError, ConnectionRefusedError):
                    line = Line(socket)
                    break
                require(server.poll() is None, "watchman's start")
                time.sleep(0.05)
            with contextlib.closing(line):
                yield Watchman(line, tree)
        finally:
            server.kill()


def git_at_its_best(rig: Rig, tree: Path) -> Argv:
    """Return a `git status` with the untracked cache and watchman, on a copy of the index."""
    index = shutil.copy2(tree / ".git/index", rig.root / "best-index")
    hook = tree / ".git/hooks/fsmonitor-watchman.sample"
    settings = "-c", f"core.fsmonitor={hook}", "-c", "core.untrackedCache=true"
    git = "env", f"GIT_INDEX_FILE={index}", "git", *settings
    for _ in range(3):
        rig.run(tree, *git, "status")
    require(b"FSMN" in Path(index).read_bytes(), "git's use of the fsmonitor")
    # Writing the index back would cost git more time than the newer index saves.
    return *git, "--no-optional-locks", "status", "--porcelain"
