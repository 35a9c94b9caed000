"""Reads the claims on a worktree, and finds out whether their processes are still running.

A claim says "I am working here". It is stored as a small file, called its marker, in the worktree's
git directory. The marker is named after the pid that made the claim. Everything here does blocking
I/O.
"""

import os
import time
from dataclasses import dataclass
from datetime import datetime

from worktreed.agents.claim_files import (
    MARKER_NAME,
    ClaimFiles,
    ClaimIdentity,
    files_of,
    read_companion_file,
    read_file,
)
from worktreed.agents.process_scan import ProcessScan
from worktreed.base.caches import cached_while_busy
from worktreed.base.file_age import has_reliable_timestamps
from worktreed.base.paths import names_in
from worktreed.system.pid_spaces import is_our_host_name, is_our_pid_space
from worktreed.system.processes import had_started_by, is_in_pid_sandbox, process_start_id

# A claim or an owner whose process we cannot see counts as alive for this long after it was made.
UNVERIFIABLE_LIFETIME_S = 86400
_MAX_BYTES = 8192


@dataclass(frozen=True, slots=True)
class ClaimState:
    """One claim on a worktree, as it stood when it was read."""

    pid: int
    file: str
    contents: str
    is_live: bool
    # This is false if the process is on another host or in another pid namespace, or if we are in a
    # sandbox. `is_live` then goes by the claim's age.
    is_verified: bool
    is_on_this_host: bool
    # If the claiming process is itself an agent, this is the agent's name.
    agent_name: str | None = None
    # This is the pid of the nearest agent among the claiming process and its ancestors, if any.
    agent_pid: int | None = None


def read_claims(git_dir: str, scan: ProcessScan) -> list[ClaimState]:
    claims = []
    for pid in claiming_pids(git_dir):
        files = files_of(git_dir, pid)
        try:
            written = os.lstat(files.marker).st_mtime
        except FileNotFoundError:
            continue
        claims.append(_read_claim(int(pid), files, written, scan))
    return claims


def claiming_pids(git_dir: str) -> tuple[str, ...]:
    """Return the pid in the name of each marker. A folder that has not changed costs one `stat`."""
    try:
        info = os.stat(git_dir)
    except (FileNotFoundError, NotADirectoryError):
        return ()
    if not has_reliable_timestamps(info, time.time_ns()):
        return _list_claiming_pids(git_dir)
    return _remembered_claiming_pids(git_dir, (info.st_ino, info.st_mtime_ns, info.st_ctime_ns))


def _list_claiming_pids(git_dir: str) -> tuple[str, ...]:
    return tuple(match[1] for match in map(MARKER_NAME.fullmatch, names_in(git_dir)) if match)


@cached_while_busy
def _remembered_claiming_pids(git_dir: str, _folder_stamp: object) -> tuple[str, ...]:
    return _list_claiming_pids(git_dir)


def contents_of(marker: str) -> str:
    """Return a marker's text, or an empty string if it is unreadable.

    An unreadable marker still counts as a claim, because its name gives the pid.
    """
    try:
        return read_file(marker, _MAX_BYTES)
    except (OSError, ValueError):
        return ""


def parse_marker(contents: str) -> dict[str, str]:
    """Parse the `key=value` lines of a marker."""
    lines = (line.partition("=") for line in contents.split("\n"))
    return {key.strip(): value.strip() for key, _, value in lines}


def _read_claim(pid: int, files: ClaimFiles, written: float, scan: ProcessScan) -> ClaimState:
    fields = parse_marker(contents := contents_of(files.marker))
    try:
        claimed = datetime.fromisoformat(fields.get("started", "")).timestamp()
    except (ValueError, OverflowError):
        claimed = written
    identity = read_companion_file(files.identity, ClaimIdentity)
    if identity and identity.marker != contents:
        identity = None
    same_host = not fields.get("host") or is_our_host_name(fields["host"])
    same_space = identity is None or identity.pid_space is None
    # The companion file can show that the claim was made here, under another name of the host.
    if identity and is_our_pid_space(
        identity.pid_space or "", identity.machine, pid, identity.birth
    ):
        same_host = same_space = True
    is_verified = same_host and same_space and not is_in_pid_sandbox()

    process = scan.table.get(pid)
    if not is_verified:
        is_live = abs(time.time() - claimed) < UNVERIFIABLE_LIFETIME_S
    elif identity and identity.birth:
        is_live = process_start_id(pid) == identity.birth
    else:
        is_live = process is not None and had_started_by(process.started, claimed)
    agent = scan.nearest_agent(pid) if is_live and is_verified else None
    return ClaimState(
        pid=pid,
        file=files.marker,
        contents=contents,
        is_live=is_live,
        is_verified=is_verified,
        is_on_this_host=same_host,
        agent_name=scan.agent_name(process) if process else None,
        agent_pid=agent.pid if agent else None,
    )
