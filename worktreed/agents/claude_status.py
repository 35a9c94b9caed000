"""Reads the status that Claude Code keeps for each of its processes, in `sessions/PID.json`.

The file tells what no hook event does, such as that a permission was given. Its format is not
documented, so whatever does not look as expected is ignored. Everything here does blocking I/O.
"""

import contextlib
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import msgspec

from worktreed.agents.catalog import HOOKS_BY_AGENT
from worktreed.base.file_cache import FileCache
from worktreed.base.paths import names_in, read_bytes
from worktreed.base.wire import Model
from worktreed.system.processes import had_started_by, start_time, started_at_tick

_MAX_BYTES = 1 << 16
_MAX_TIME_MS = 1e14


class _File(Model):
    session_id: str
    # With `shell`, the turn is over and a command still runs in the background.
    status: Literal["busy", "waiting", "idle", "shell"]
    status_updated_at: float
    cwd: str = ""
    entrypoint: str = ""
    proc_start: str | None = None
    waiting_for: str | None = None
    prompted_at: float | None = None


@dataclass(frozen=True, slots=True)
class ClaudeStatus:
    """The status of one process. Times are in seconds since the epoch."""

    session: str
    activity: Literal["busy", "waiting", "idle"]
    since: float
    waiting_for: str
    # This is None before the first prompt, and in versions that do not record it.
    prompted_at: float | None
    # This is the path at which Claude Code usually keeps the session's transcript.
    transcript: str
    # On Linux, this is when the process started, in ticks since the boot.
    process_start: str | None


def status_file(pid: int, env: Mapping[str, str]) -> str:
    """Return the path of the status of a Claude Code that has this pid and this environment."""
    return f"{_status_folder(env)}/{pid}.json"


def _status_folder(env: Mapping[str, str]) -> str:
    return HOOKS_BY_AGENT["claude"].settings_folder(env) + "/sessions"


def read_status(path: str, session: str) -> ClaudeStatus | None:
    """Return the status in this file, unless it is about another session."""
    status = _statuses.get(path) if path else None
    return status if status and status.session == session else None


def status_of_process(pid: int) -> ClaudeStatus | None:
    """Return the status of a process that has sent no event, if it uses our own config folder."""
    if not (status := _statuses.get(status_file(pid, os.environ))):
        return None
    # A process that crashes leaves its file behind, and another may then get its pid.
    if (is_same := started_at_tick(pid, status.process_start)) is None:
        started = start_time(pid)
        is_same = started is not None and had_started_by(started, status.since)
    return status if is_same else None


def pids_with_status() -> list[int]:
    """Return the pids that have a file in our own config folder, whether or not they still run."""
    with contextlib.suppress(OSError):
        stems = (name.removesuffix(".json") for name in names_in(_status_folder(os.environ)))
        return [int(stem) for stem in stems if stem.isdecimal()]
    return []


def _read(path: str, before: ClaudeStatus | None) -> ClaudeStatus | None:
    try:
        document = json.loads(read_bytes(path, _MAX_BYTES))
    except (ValueError, RecursionError):
        # The file may be half written.
        return before
    try:
        file = msgspec.convert(document, _File)
    except msgspec.ValidationError:
        return None
    # Only in a terminal has the status been seen to follow every change.
    if file.entrypoint != "cli" or not 0 < file.status_updated_at < _MAX_TIME_MS:
        return None
    project = re.sub(r"[^A-Za-z0-9]", "-", file.cwd)
    return ClaudeStatus(
        file.session_id,
        "idle" if file.status == "shell" else file.status,
        file.status_updated_at / 1000,
        file.waiting_for or "",
        file.prompted_at and file.prompted_at / 1000,
        f"{os.path.dirname(os.path.dirname(path))}/projects/{project}/{file.session_id}.jsonl",
        file.proc_start,
    )


_statuses = FileCache(_read)
