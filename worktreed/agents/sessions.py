"""The stored list of an agent process's sessions, and of the worktree that each is working in.

A session is one conversation with an agent, or one subagent of that conversation. One process may
host several. The hooks keep the list in a file in the state directory, named after the pid, so that
a hook that runs without the daemon shares it. Losing a file loses no work, because claims end with
their process. Everything here does blocking I/O.
"""

import contextlib

import msgspec

from worktreed.base.atomic_write import write_own_file
from worktreed.base.deleting import delete_own_file
from worktreed.base.paths import names_in, read_text, state_dir
from worktreed.base.wire import Model, from_json, to_json
from worktreed.watch.processes import process_start_id

# An agent may never announce the end of a subagent or of a cleared session. So a session that has
# been silent for this long no longer counts.
_MAX_SILENCE_S = 1800


class SessionKey(msgspec.Struct, frozen=True):
    """Tells one session of a process from its others."""

    id: str
    # This is empty for the main conversation.
    subagent: str


class Session(msgspec.Struct, frozen=True, rename="camel"):
    """One row of the stored list."""

    id: str
    subagent: str
    # The git directory of the worktree that the session is in.
    git_dir: str
    # When a hook last reported the session, in seconds since the epoch.
    seen: float

    @property
    def key(self) -> SessionKey:
        return SessionKey(self.id, self.subagent)

    def is_active(self, asker: SessionKey, now: float) -> bool:
        """Return whether the session `asker` should count this session as still working.

        A conversation is silent while its subagent works, so it is always active to that subagent.
        """
        is_askers_parent = self.id == asker.id and not self.subagent
        return is_askers_parent or now - self.seen < _MAX_SILENCE_S


class _SessionsFile(Model):
    """The content of one process's file."""

    # This tells the process that wrote the file from a later one with the same pid.
    # This is the `process_start_id` of the process.
    birth: str | None
    sessions: list[Session]


def sessions_dir() -> str:
    return f"{state_dir()}/sessions"


def read_sessions(pid: int) -> list[Session]:
    """Return a process's sessions.

    A file that is missing, damaged or left by an earlier process with this pid counts as empty.
    """
    with contextlib.suppress(OSError, ValueError):
        if text := read_text(f"{sessions_dir()}/{pid}"):
            stored = from_json(text, _SessionsFile)
            return stored.sessions if stored.birth == process_start_id(pid) else []
    return []


def write_sessions(pid: int, sessions: list[Session]) -> None:
    """Store a process's sessions, and delete the files of processes that have ended.

    The caller must hold the lock of the sessions folder.
    """
    folder = sessions_dir()
    content = to_json(_SessionsFile(process_start_id(pid), sessions)).encode()
    write_own_file(f"{folder}/{pid}", content, durable=False)
    for name in names_in(folder):
        if name.isdecimal() and process_start_id(int(name)) is None:
            delete_own_file(f"{folder}/{name}")
