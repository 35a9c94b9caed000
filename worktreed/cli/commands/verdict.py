"""`verdict`: KEY=value lines for scripts, a summary for people."""

import argparse
import sys
from collections.abc import Iterator

from worktreed.api import queries
from worktreed.base.errors import Code, Failure
from worktreed.cli.command import Command, Output, Request, lines, show_failure
from worktreed.coworkers.verdict import Outcome, Verdict


def _arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--exit-code", action="store_true", help="exit 1 unless it is clear and no signal is blind"
    )
    parser.add_argument(
        "--format", choices=["summary", "kv"], help="default: summary on a terminal, kv when piped"
    )


def _wants_kv(request: Request) -> bool:
    return (request.args.format or ("summary" if request.invocation.terminal else "kv")) == "kv"


def _show(result: Verdict, request: Request) -> Output:
    doubtful = result.verdict is not Outcome.CLEAR or bool(result.blind_signals)
    text = _key_values(result) if _wants_kv(request) else _summary(result)
    return Output(lines(*text), exit_code=int(doubtful and request.args.exit_code))


def _show_failure(failure: Failure, request: Request) -> Output:
    output = show_failure(failure, request)
    # What scripts expect outside a repository.
    if failure.code is Code.NOT_A_REPO and _wants_kv(request) and not request.args.json:
        return Output(lines("NOT_A_REPO=true"), output.stderr, int(request.args.exit_code))
    return output


def _key_values(result: Verdict) -> Iterator[str]:
    markers, processes = result.signals.markers, result.signals.processes
    yield f"REPO_ROOT={result.repo_root}"
    yield f"SELF_PID={result.self_pid}"
    yield f"HOSTNAME={result.hostname}"
    yield f"TIMESTAMP={result.timestamp}"
    yield "=== SESSION_MARKERS ==="
    for marker in markers.others:
        yield f"MARKER_PID={marker.pid}"
        yield f"MARKER_FILE={marker.file}"
        yield "MARKER_CONTENTS=" + marker.contents.replace("\n", "|")
    yield from (f"STALE_MARKER={file}" for file in markers.stale)
    yield f"OTHER_MARKER_COUNT={len(markers.others)}"
    yield "=== PROCESS_SCAN ==="
    for agent in processes.others:
        yield f"PROC_PID={agent.pid}"
        yield f"PROC_COMM={agent.name}"
        yield f"PROC_CWD={agent.cwd}"
    yield f"PROC_SCAN_METHOD={'proc' if sys.platform == 'linux' else 'lsof'}"
    yield f"ANCESTORS_EXCLUDED= {' '.join(map(str, processes.ancestors))} "
    yield f"OTHER_PROC_COUNT={len(processes.others)}"
    yield "=== VERDICT ==="
    yield f"VERDICT={result.verdict}"
    yield f"MARKER_COUNT={len(markers.others)}"
    yield f"PROC_COUNT={len(processes.others)}"
    yield f"BLIND_SIGNALS={','.join(result.blind_signals)}"


def _summary(result: Verdict) -> Iterator[str]:
    yield f"Verdict: {result.verdict}"
    for agent in result.signals.processes.others:
        yield f"  {agent.name} (pid {agent.pid}) is running in {agent.cwd}"
    for marker in result.signals.markers.others:
        yield f"  pid {marker.pid} has claimed this checkout"
    if result.blind_signals:
        yield f"  could not check: {', '.join(result.blind_signals)}"
    yield result.advice


COMMAND = Command(
    "verdict",
    "say whether anyone else is working in this checkout",
    queries.verdict,
    _show,
    _arguments,
    show_failure=_show_failure,
)
