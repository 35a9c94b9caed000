"""One client's warm `precheck`, while another sends the costliest inputs that we know of."""

import contextlib
import resource
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from bench import trees
from bench.rig import Line, Rig, request, require
from bench.table import Row, Samples, ms, p50, p99

_FILES = 30_000
_ROUNDS = 5
_MEMORY_CAP_BYTES = 500_000_000
_TARGET_MS = 50
# Without a pause, the client that measures would be the load.
_PAUSE_S = 0.002
_NESTED_LOOPS = "for a in src/*/*; do for b in src/*/*; do cmp $a $b; done; done"
_DOUBLING_CHAIN = (
    "".join(f'f{n}() {{ f{n + 1} "$@" "$@"; }}; ' for n in range(24)) + "f24() { :; }; f0 x"
)
_ALIASED_YAML = f"root_symlinks: [&a {'x' * 100_000}{', *a' * 9000}]\n"


def measure(rig: Rig, _sizes: list[int], _real: bool) -> Iterator[Row]:
    quiet = trees.generated(rig, 10_000).path
    with trees.borrowed(rig, trees.with_sources(rig, _FILES)) as busy, rig.new_daemon():
        rig.daemon.rlimit(resource.RLIMIT_DATA, (_MEMORY_CAP_BYTES, _MEMORY_CAP_BYTES))
        (busy / ".worktree.yml").write_text(_ALIASED_YAML)
        for repo in (busy, quiet):
            rig.warm("precheck", repo)
        idle = _prechecks_during(rig, quiet, lambda: time.sleep(1))
        with contextlib.closing(Line(rig.socket_path)) as line:
            loaded = _prechecks_during(rig, quiet, lambda: _send_costly_inputs(line, busy))
        status = Path(f"/proc/{rig.daemon.pid}/status").read_text()
        peak_mb = int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    yield Row(
        "warm `precheck`, while another client sends costly inputs",
        ms(p50(loaded)),
        ms(p99(loaded)),
        "with no other client",
        ms(p50(idle)),
        f"{p50(loaded) / p50(idle):.2f}",
    )
    slowest = max(loaded)
    work = f"the slowest of those {len(loaded):,}"
    yield Row(work, ms(slowest), target=f"{_TARGET_MS} ms", met=slowest < _TARGET_MS)
    yield Row("the daemon's peak memory meanwhile", f"{peak_mb:.0f} MB")


def _prechecks_during(rig: Rig, repo: Path, work: Callable[[], None]) -> Samples:
    expected, message = rig.precheck_by_git(repo), request("precheck", path=repo)
    samples: Samples = []
    with ThreadPoolExecutor(1) as pool:
        working = pool.submit(work)
        while not working.done():
            samples += rig.line.time(message, lambda reply: reply["result"] == expected)
            time.sleep(_PAUSE_S)
        working.result()
    return samples


def _send_costly_inputs(line: Line, repo: Path) -> None:
    def call(method: str, **params: object) -> Any:
        line.socket.sendall(request(method, **params))
        return line.receive()

    for _ in range(_ROUNDS):
        for command in (_NESTED_LOOPS, _DOUBLING_CHAIN):
            event = {
                "hook_event_name": "PreToolUse",
                "cwd": str(repo),
                "tool_name": "Bash",
                "tool_input": {"command": command},
            }
            said = call("hook", agent="claude", event=event)["result"]["message"]
            require("could not read all of a command" in said, f"the guard said {said!r}")
        refusal = call("create", path=repo, branch="costly", setup=True)
        require("expands past" in str(refusal.get("error")), f"`create` gave {refusal}")
