"""32 clients at once, while another repository is rewritten."""

import contextlib
import json
import os
import select
import signal
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from bench import trees
from bench.rig import Line, Rig, request, require
from bench.table import Row, Samples, ms, p50, p99

_CLIENTS = 32
_FILES = 10_000
_SECONDS = 10
_MIN_A_SECOND = 3000
_MAX_SPREAD = 10


def measure(rig: Rig, sizes: list[int], real: bool) -> Iterator[Row]:
    calm, other = trees.generated(rig, _FILES), trees.generated(rig, _FILES, "other")
    with trees.borrowed(rig, other), rig.new_daemon():
        for name in other.files:
            (other.path / name).write_text("rewritten\n")
        rig.run(other.path, "git", "commit", "-qam", "every file")
        for tree in (calm, other):
            rig.warm("precheck", tree.path)
        loop = "while git checkout -qf start && git checkout -qf main; do :; done"
        with subprocess.Popen(
            ["sh", "-c", loop], cwd=other.path, env=rig.env, start_new_session=True
        ) as rewriter:
            try:
                samples = _ask_together(rig, calm.path)
                require(rewriter.poll() is None, "the rewriting")
            finally:
                os.killpg(rewriter.pid, signal.SIGTERM)
        time.sleep(0.5)
        rig.time_precheck(other.path)
    rate, spread = len(samples) / _SECONDS, p99(samples) / p50(samples)
    work = f"{_CLIENTS} clients, while {_FILES:,} files are rewritten nearby"
    target = f"{_MIN_A_SECOND:,}/s"
    yield Row(work, f"{rate:,.0f}/s", target=target, met=rate >= _MIN_A_SECOND)
    times = ms(p50(samples)), ms(p99(samples)), "p99 to p50", "", f"{spread:.1f}"
    yield Row("", *times, str(_MAX_SPREAD), spread < _MAX_SPREAD)


def _ask_together(rig: Rig, repo: Path) -> Samples:
    """Time the prechecks of many clients. Each client asks again as soon as it has its answer."""
    asked, samples, replies = request("precheck", path=repo), [], set()
    with contextlib.ExitStack() as stack, select.epoll() as ready:
        waiting = {}
        for _ in range(_CLIENTS):
            client = stack.enter_context(contextlib.closing(Line(rig.socket_path))).socket
            ready.register(client, select.EPOLLIN)
            waiting[client.fileno()] = client, time.perf_counter()
            client.sendall(asked)
        end = time.perf_counter() + _SECONDS
        while time.perf_counter() < end:
            for fd, _ in ready.poll():
                client, began = waiting[fd]
                replies.add(client.recv(4096))
                samples.append((time.perf_counter() - began) * 1000)
                waiting[fd] = client, time.perf_counter()
                client.sendall(asked)
    expected = rig.precheck_by_git(repo)
    require(all(json.loads(reply)["result"] == expected for reply in replies), "under load")
    return samples
