"""Session markers: `.claude-session-<pid>` files in a worktree's git directory. Blocks."""

import os
import re
import time
from datetime import datetime

from worktreed.base.paths import names_in
from worktreed.base.wire import Model
from worktreed.coworkers.census import Census
from worktreed.watch.processes import pid_space

PREFIX = ".claude-session-"
_NAME = re.compile(re.escape(PREFIX) + r"([0-9]{1,10})")
_UNVERIFIABLE_LIVES_S = 86400
# A marker's time is cut to the second, and a process's start is known no better.
_SLACK_S = 2
_MOST_BYTES = 8192


class Marker(Model):
    pid: int
    file: str
    contents: str
    live: bool
    own: bool


def markers_in(git_dir: str, census: Census) -> list[Marker]:
    markers = []
    for match in filter(None, map(_NAME.fullmatch, names_in(git_dir))):
        file = f"{git_dir}/{match[0]}"
        try:
            # Non-blocking, in case it is a pipe.
            with open(os.open(file, os.O_RDONLY | os.O_NONBLOCK), "rb") as opened:
                contents = os.fsdecode(opened.read(_MOST_BYTES) or b"")
        except OSError:
            contents = ""
        try:
            written = os.lstat(file).st_mtime
        except FileNotFoundError:
            continue
        markers.append(_judge(int(match[1]), file, contents, written, census))
    return markers


def _judge(pid: int, file: str, contents: str, written: float, census: Census) -> Marker:
    fields = {
        key.strip(): value.strip()
        for key, _, value in (line.partition("=") for line in contents.split("\n"))
    }
    try:
        claimed = datetime.fromisoformat(fields.get("started", "")).timestamp()
    except (ValueError, OverflowError):
        claimed = written
    if not _is_checkable(fields, census):
        live = time.time() - claimed < _UNVERIFIABLE_LIVES_S
        return Marker(pid, file, contents, live=live, own=False)
    # A process that began after the claim was made has only inherited the pid.
    process = census.table.get(pid)
    live = process is not None and process.started <= claimed + _SLACK_S
    return Marker(pid, file, contents, live=live, own=live and census.is_own_agent(pid))


def _is_checkable(fields: dict[str, str], census: Census) -> bool:
    """Whether the marker's pid means here what it meant to its writer."""
    if census.caller.sandboxed:
        return False
    host = pid_space().partition("/")[0]
    return (fields.get("host") or host).partition(".")[0] == host.partition(".")[0]
