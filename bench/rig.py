"""Scratch repositories, a private daemon and timers."""

import contextlib
import json
import os
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

BIN = Path(sys.executable).parent
_FILES_PER_FOLDER = 20
_FOLDERS_PER_PARENT = 50


@dataclass(frozen=True)
class Row:
    work: str
    ours_ms: float
    peer: str
    peer_ms: float
    target: str = ""
    met: bool | None = None

    def __str__(self) -> str:
        outcome = {True: "met", False: "MISSED", None: ""}[self.met]
        cells = (self.work, _ms(self.ours_ms), self.peer, _ms(self.peer_ms))
        ratio = self.ours_ms / self.peer_ms
        return f"| {' | '.join(cells)} | {ratio:.3g} | {self.target} | {outcome} |"


HEADER = "| Work | Ours | Beside | That | Ratio | Target | |\n|---|--:|---|--:|--:|---|---|"


def _ms(value: float) -> str:
    return f"{value:.2f} ms" if value < 10 else f"{value:,.0f} ms"


def at_most(work: str, ours_ms: float, peer: str, peer_ms: float, ratio: float) -> Row:
    return Row(work, ours_ms, peer, peer_ms, f"at most {ratio:g}", ours_ms <= peer_ms * ratio)


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return (time.perf_counter() - began) * 1000


def medians(rounds: int, *measures: Callable[[], float]) -> list[float]:
    """Take turns, in alternating order, so that the machine's moods fall on all alike."""
    samples: list[list[float]] = [[] for _ in measures]
    for number in range(rounds):
        for measure, taken in list(zip(measures, samples, strict=True))[:: -1 if number % 2 else 1]:
            taken.append(measure())
    return list(map(statistics.median, samples))


class Rig:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.env = {
            "HOME": str(root),
            "XDG_RUNTIME_DIR": str(root),
            "PATH": f"{BIN}:{os.environ['PATH']}",
            "GIT_CONFIG_NOSYSTEM": "1",
        }
        (root / ".gitconfig").write_text(
            "[user]\nname = Bench\nemail = bench@example.com\n[gc]\nauto = 0\n"
        )
        self._socket = socket.socket(socket.AF_UNIX)
        self._replies = self._socket.makefile("rb")

    def connect(self) -> None:
        self._socket.connect(str(self.root / "worktreed/socket"))

    def run(self, cwd: Path, *argv: str | Path, stdin: bytes | None = None) -> bytes:
        done = subprocess.run(argv, cwd=cwd, env=self.env, input=stdin, capture_output=True)
        if done.returncode:
            sys.exit(f"{argv} failed: {done.stderr.decode()}")
        return done.stdout

    def call(self, method: str, **params: object) -> Any:
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        self._socket.sendall(json.dumps(request).encode() + b"\n")
        return self.receive()["result"]

    def receive(self) -> Any:
        return json.loads(self._replies.readline())

    def dirty_count(self, tree: Path) -> int:
        return self.run(tree, "git", "--no-optional-locks", "status", "--porcelain").count(b"\n")

    def repository(self, files: int) -> Path:
        """Distinct small files, twenty to a folder, with a fresh index."""
        repo = self.root / f"repo-{files}"
        self.run(self.root, "git", "init", "-q", "-b", "main", repo)
        stream = [b"commit refs/heads/main\ncommitter Bench <bench@example.com> now\ndata 0\n"]
        for number in range(files):
            content = b"line of file %d\n" % number * 20
            path = file_name(number).encode()
            stream.append(b"M 644 inline %s\ndata %d\n%s" % (path, len(content), content))
        self.run(repo, "git", "fast-import", "--quiet", "--date-format=now", stdin=b"".join(stream))
        self.run(repo, "git", "reset", "-q", "--hard")
        self.refresh_index(repo)
        return repo

    def refresh_index(self, tree: Path) -> None:
        # git rereads each file that is as new as the index, which would slow it several times.
        time.sleep(1.1)
        self.run(tree, "git", "update-index", "-q", "--refresh", "--force-write-index")
        os.sync()


def file_name(number: int) -> str:
    folder = number // _FILES_PER_FOLDER
    return f"d{folder // _FOLDERS_PER_PARENT}/d{folder % _FOLDERS_PER_PARENT}/f{number}.txt"


def require(condition: bool, what: str) -> None:
    """No speed may be bought with a wrong answer."""
    if not condition:
        sys.exit(f"wrong answer: {what}")


@contextlib.contextmanager
def running_rig() -> Iterator[Rig]:
    rig = Rig(Path(tempfile.mkdtemp(prefix="wt-bench-")).resolve())
    try:
        with subprocess.Popen([BIN / "worktreed"], env=rig.env, stderr=subprocess.PIPE) as daemon:
            try:
                assert daemon.stderr
                daemon.stderr.readline()
                rig.connect()
                yield rig
            finally:
                daemon.terminate()
    finally:
        shutil.rmtree(rig.root)
