"""A private HOME and daemon, and the ways to ask and time them."""

import contextlib
import json
import os
import shlex
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import psutil

from bench.table import Samples
from bench.turns import hand_over

BIN = Path(sys.executable).parent
CTL = BIN / "worktreectl"
STATUS = ("git", "--no-optional-locks", "status", "--porcelain")
Argv = Sequence[str | Path]


def require(condition: bool, what: str) -> None:
    """End the run if an answer is wrong, because its time would mean nothing."""
    if not condition:
        sys.exit(f"wrong answer: {what}")


def request(method: str, **params: object) -> bytes:
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return json.dumps(message, default=str).encode() + b"\n"


class Line:
    """A socket that speaks one JSON text a line, as both worktreed and watchman do."""

    def __init__(self, path: Path) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(str(path))
        self._replies = self.socket.makefile("rb")

    def close(self) -> None:
        self._replies.close()
        self.socket.close()

    def receive(self) -> Any:
        return json.loads(self.receive_text())

    def receive_text(self) -> bytes:
        return self._replies.readline()

    def time(self, message: bytes, is_right: Callable[[Any], bool], times: int = 1) -> Samples:
        """Time from the first byte sent to the last received. Check the replies afterwards."""
        samples, replies = [], set()
        for _ in range(times):
            began = time.perf_counter()
            self.socket.sendall(message)
            reply = self._replies.readline()
            samples.append((time.perf_counter() - began) * 1000)
            replies.add(reply)
        for reply in replies:
            require(is_right(json.loads(reply)), f"{message!r} gave {reply[:500]!r}")
        hand_over()
        return samples


class Rig:
    def __init__(self, root: Path, trees: Path) -> None:
        self.root, self.trees = root, trees
        self.socket_path = root / "worktreed/socket"
        self.env = {
            "HOME": str(root),
            "XDG_RUNTIME_DIR": str(root),
            "PATH": f"{BIN}:{os.environ['PATH']}",
            "GIT_CONFIG_NOSYSTEM": "1",
        }
        (root / ".gitconfig").write_text(
            "[user]\nname = Bench\nemail = bench@example.com\n"
            "[gc]\nauto = 0\n[maintenance]\nauto = false\n"
        )

    @contextlib.contextmanager
    def new_daemon(self) -> Iterator[None]:
        """Run a daemon that knows no repository, for the length of the block."""
        (self.root / ".local/state/worktreed/registry.json").unlink(missing_ok=True)
        with subprocess.Popen([BIN / "worktreed"], env=self.env, stderr=subprocess.PIPE) as daemon:
            try:
                assert daemon.stderr
                daemon.stderr.readline()
                self.daemon = psutil.Process(daemon.pid)
                with contextlib.closing(Line(self.socket_path)) as self.line:
                    yield
            finally:
                daemon.terminate()

    def cpu_s(self) -> float:
        """Return the CPU time of the daemon, and of the programs that it has run."""
        return sum(self.daemon.cpu_times()[:4])

    def memory_mb(self) -> float:
        return self.daemon.memory_info().rss / 1e6

    def run(self, cwd: Path, *argv: str | Path, stdin: bytes | None = None) -> bytes:
        done = subprocess.run(argv, cwd=cwd, env=self.env, input=stdin, capture_output=True)
        if done.returncode:
            sys.exit(f"{argv} failed: {done.stderr.decode()}")
        return done.stdout

    def call(self, method: str, **params: object) -> Any:
        self.line.socket.sendall(request(method, **params))
        return self.line.receive()["result"]

    def wait_for_reliable_timestamps(self) -> None:
        """The daemon also reads each file that it checks with `stat`, until the file is 3 s old."""
        time.sleep(3)

    def warm(self, method: str, path: Path) -> None:
        for _ in range(2):
            self.call(method, path=path)
            self.call("daemon.settle")

    def time_command(self, cwd: Path, argv: Argv, expected: bytes, runs: int = 1) -> Samples:
        """Time a command with hyperfine. Every run has to print `expected`."""
        samples, said = self.hyperfine(cwd, argv, runs)
        require(said == expected * runs, f"{argv} said {said[:500]!r}")
        return samples

    def hyperfine(self, cwd: Path, argv: Argv, runs: int) -> tuple[Samples, bytes]:
        """Return the time of each run, and all that the runs printed."""
        report = self.root / "hyperfine.json"
        said = self.run(
            cwd, "hyperfine", "--shell=none", "--style=none", "--output=inherit", f"--runs={runs}",
            f"--export-json={report}", shlex.join(map(str, argv)),
        )  # fmt: skip
        hand_over()
        return [s * 1000 for s in json.loads(report.read_text())["results"][0]["times"]], said

    def dirty_count(self, tree: Path) -> int:
        return self.run(tree, *STATUS).count(b"\n")

    def precheck_by_git(self, tree: Path) -> dict[str, object]:
        """Return what `precheck` must answer. No branch of the benchmark has an upstream."""
        dirty = self.dirty_count(tree)
        return {
            "state": "DIRTY" if dirty else "CLEAN",
            "dirtyCount": dirty,
            "ahead": 0,
            "behind": 0,
        }

    def time_precheck(self, tree: Path) -> Samples:
        """Time one `precheck`. git checks the answer afterwards, so that it warms no cache."""
        return self.line.time(
            request("precheck", path=tree),
            lambda reply: reply["result"] == self.precheck_by_git(tree),
        )

    def refresh_index(self, *trees: Path) -> None:
        # git rereads each file that is as new as the index, which would slow it several times.
        time.sleep(1.1)
        for tree in trees:
            self.run(tree, "git", "update-index", "-q", "--refresh", "--force-write-index")
        os.sync()
