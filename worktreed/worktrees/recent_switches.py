"""Remembers between which worktrees each terminal last switched, for `switch -`.

A terminal is known by the id of its process session. Everything here does blocking I/O.
"""

import os

from worktreed.base.atomic_write import write_own_file
from worktreed.base.locks import folder_lock
from worktreed.base.paths import read_text, state_dir
from worktreed.base.wire import Model, from_json, to_json

_MAX_SWITCHES = 100


class _Switch(Model):
    common_dir: str
    terminal: int
    source: str
    destination: str


def terminal_of(pid: int) -> int:
    """Return the id of the process's session, or 0 if the process cannot be seen."""
    try:
        return os.getsid(pid) if pid else 0
    except OSError:
        return 0


def previous_path(common_dir: str, terminal: int, here: str | None) -> str | None:
    """Return the worktree that this terminal was in before `here`, or None if there was none.

    A terminal that has not switched in this repository goes by the last one that has.
    """
    switches = [each for each in _read() if each.common_dir == common_dir]
    own = [each for each in switches if each.terminal == terminal]
    if not switches:
        return None
    last = (own or switches)[-1]
    return last.source if here == last.destination else last.destination


def record_switch(common_dir: str, terminal: int, source: str, destination: str) -> None:
    os.makedirs(folder := os.path.dirname(_file()), mode=0o700, exist_ok=True)
    with folder_lock(folder):
        others = [
            each for each in _read() if (each.common_dir, each.terminal) != (common_dir, terminal)
        ]
        switches = [*others, _Switch(common_dir, terminal, source, destination)][-_MAX_SWITCHES:]
        write_own_file(_file(), to_json(switches).encode(), mode=0o600, durable=False)


def _file() -> str:
    return f"{state_dir()}/switches/recent.json"


def _read() -> list[_Switch]:
    # The file is not synced, so a power cut can damage it. It then counts as an empty history.
    try:
        return from_json(read_text(_file()) or "[]", list[_Switch])
    except ValueError:
        return []
