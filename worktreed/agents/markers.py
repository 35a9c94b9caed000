"""Session markers, and whether the sessions that wrote them are still there. Blocks."""

import os
import time
from datetime import datetime

from worktreed.agents.claim_files import (
    MARKER_NAME,
    ClaimFiles,
    ClaimIdentity,
    files_of,
    read_extension,
    read_file,
)
from worktreed.agents.process_scan import Census
from worktreed.base.paths import names_in
from worktreed.base.wire import Model
from worktreed.watch.processes import birth, pid_space

UNVERIFIABLE_LIVES_S = 86400
# A marker's time is cut to the second, and a process's start is known no better.
_SLACK_S = 2
_MAX_BYTES = 8192


class Marker(Model):
    pid: int
    file: str
    contents: str
    live: bool
    own: bool


def markers_in(git_dir: str, census: Census) -> list[Marker]:
    markers = []
    for match in filter(None, map(MARKER_NAME.fullmatch, names_in(git_dir))):
        files = files_of(git_dir, match[1])
        try:
            written = os.lstat(files.marker).st_mtime
        except FileNotFoundError:
            continue
        markers.append(_judge(int(match[1]), files, written, census))
    return markers


def contents_of(marker: str) -> str:
    """Empty if it cannot be read: its name still gives the pid."""
    try:
        return read_file(marker, _MAX_BYTES)
    except (OSError, ValueError):
        return ""


def fields_of(contents: str) -> dict[str, str]:
    lines = (line.partition("=") for line in contents.split("\n"))
    return {key.strip(): value.strip() for key, _, value in lines}


def _judge(pid: int, files: ClaimFiles, written: float, census: Census) -> Marker:
    fields = fields_of(contents := contents_of(files.marker))
    try:
        claimed = datetime.fromisoformat(fields.get("started", "")).timestamp()
    except (ValueError, OverflowError):
        claimed = written
    identity = read_extension(files.identity, ClaimIdentity)
    if identity and identity.marker != contents:
        identity = None
    host = pid_space().partition("/")[0].partition(".")[0]
    same_host = (fields.get("host") or host).partition(".")[0] == host
    same_space = identity is None or identity.pid_space in (None, pid_space())

    if census.caller.sandboxed or not (same_host and same_space):
        live = abs(time.time() - claimed) < UNVERIFIABLE_LIVES_S
        own = same_host and census.caller.sandboxed and pid == census.session_pid
        return Marker(pid, files.marker, contents, live or own, own)
    if identity and identity.birth:
        live = birth(pid) == identity.birth
    else:
        # A process that began after the claim was made has only inherited the pid.
        process = census.table.get(pid)
        live = process is not None and process.started <= claimed + _SLACK_S
    return Marker(pid, files.marker, contents, live, live and census.is_own_claim(pid))
