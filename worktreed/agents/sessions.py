"""What the hooks have recorded about the sessions that one process hosts.

A session is one conversation with an agent. Its host is the process that runs its hooks: the agent
itself, an editor, or a daemon that serves several of the agent's windows. A session has workers,
which are its main thread and its running subagents.

Each host has one file in the state directory, named after its pid, so that a hook that runs without
the daemon shares it. Losing a file loses no work: the host's process then stands for its sessions,
and no changed file counts as theirs. Everything here does blocking I/O.
"""

import contextlib
import json
import os
from collections.abc import Iterator

import msgspec

from worktreed.agents.last_events import keep_latest, remember_events
from worktreed.agents.turns import Turn
from worktreed.base.atomic_write import write_own_file
from worktreed.base.deleting import delete_own_file
from worktreed.base.file_cache import FileCache
from worktreed.base.paths import names_in, read_text, state_dir
from worktreed.base.wire import Model, to_json
from worktreed.git.worktrees import added_at_ns
from worktreed.store.formats import NewerFormat, Versioned, parse_versioned
from worktreed.system.processes import is_in_pid_sandbox, process_start_id

FORMAT = 2
# This is the key of the main thread among a session's workers. A subagent's key is its id.
MAIN_THREAD = ""
# An agent may never announce the end of a subagent or of a cleared session. So one that has been
# silent for this long may be taken as ended.
MAX_SILENCE_S = 1800


class UncheckedEdits(Model):
    """A worker's edits in one checkout, which have yet to be checked for conflicts."""

    root: str
    # The tool calls named these files. The paths start at the root.
    paths: list[str]
    # A command may change files that it does not name, so any file that has changed since this time
    # counts too. It is None if no command ran.
    since: float | None
    # These parties have been checked already. See `status/edit_conflicts.py`.
    checked: list[str] = msgspec.field(default_factory=list)
    # This many hooks have run out of time while checking.
    attempts: int = 0


class ToldConflicts(Model):
    """What a worker's model has been told about the conflicts of one checkout."""

    # This maps each other party to the files that conflicted with it at the last check.
    files: dict[str, list[str]] = msgspec.field(default_factory=dict)
    # The last check against each of these parties failed.
    failures: list[str] = msgspec.field(default_factory=list)


class Worker(Model):
    """A session's main thread, or one of its subagents. Times are in seconds since the epoch."""

    # These are the git directories of the checkouts in which it last worked. One command can work
    # in several.
    checkouts: list[str]
    began: float
    seen: float
    # This is when it last started a command that was not a mere read.
    last_command: float = 0
    # These files were changed already when a subagent began. None means that they are unknown.
    changed_at_start: list[str] | None = None
    # Its model has yet to be told these. See `session_notices.py`.
    notices: list[str] = msgspec.field(default_factory=list)
    # The keys of these two are git directories. See `hooks/conflict_notices.py`.
    unchecked: dict[str, UncheckedEdits] = msgspec.field(default_factory=dict)
    told: dict[str, ToldConflicts] = msgspec.field(default_factory=dict)


class Edit(Model):
    """A session's change to one file."""

    # This is the `file_version` that the session's last edit left. It is None if someone else may
    # have changed the file too.
    version: str | None
    # These are the keys of the workers that edited the file.
    editors: list[str]
    time: float
    # This is the file's blob in HEAD after the edit, or empty if HEAD lacks the file. Once HEAD has
    # another blob, the edit has been committed.
    committed_blob: str


class Visit(Model):
    """What a session has done in one checkout."""

    root: str
    # This is when the session last came to work in the checkout, or None if it has left.
    arrived: float | None
    # This is the `checkout_stamp`, or None if it is unknown.
    stamp: int | None = None
    # This is true if the session started in the checkout, created it or has edited a file in it.
    is_own: bool = False
    # This is when the session first ran a command there that was not a mere read. It goes back to
    # None when the session leaves, and the files that changed meanwhile are added to `edits`.
    working_since: float | None = None
    # The keys are paths from the checkout's root.
    edits: dict[str, Edit] = msgspec.field(default_factory=dict)


class PendingEdit(Model):
    """A file that a tool call which has not yet ended is going to change."""

    git_dir: str
    path: str
    # These describe the file before the call: its `file_version`, whether it was clean, and
    # whether it was wholly the session's own.
    before: str | None
    was_clean: bool
    was_own: bool
    # This is the `line_digest` that the file should have afterwards, if the call's input tells.
    expected: str | None = None


class ToolCall(Model):
    """One recent call of a tool that may change something."""

    id: str
    began: float
    ended: float | None = None
    is_command: bool = False
    makes_checkouts: bool = False
    # If the command pushes a stash entry, these are the commits of the entries that were there
    # before it.
    stash_before: list[str] | None = None
    # This is the commit of the entry that the command left, if it left exactly one.
    stashed: str | None = None
    # These are the roots of the checkouts that a command which pushes a stash entry works in.
    stash_roots: list[str] = msgspec.field(default_factory=list)
    # The command works in these checkouts, which are not the session's own, and were clean.
    found_clean: list[str] = msgspec.field(default_factory=list)
    pending: list[PendingEdit] = msgspec.field(default_factory=list)
    # Until the call ends, these are the git directories of the checkouts that it may change.
    checkouts: list[str] = msgspec.field(default_factory=list)


class Window(Model):
    """A process in which a person sees a session that a shared daemon hosts."""

    pid: int
    # This is the `process_start_id`, which tells the process from a later one with its pid.
    start_id: str


class Session(Model):
    """One conversation with an agent."""

    id: str
    # This is the name of the agent, as the catalog has it.
    agent: str
    workers: dict[str, Worker]
    # This identifies the session if its agent may change the id midway.
    transcript: str = ""
    # The session is shown in one of these windows. No event says which, so there may be several.
    windows: list[Window] = msgspec.field(default_factory=list)
    # The keys are git directories.
    visits: dict[str, Visit] = msgspec.field(default_factory=dict)
    calls: list[ToolCall] = msgspec.field(default_factory=list)
    # Hooks that an earlier release installed report neither edits nor the ends of tool calls.
    reports_edits: bool = False
    turn: Turn = msgspec.field(default_factory=Turn)

    @property
    def began(self) -> float:
        return min(worker.began for worker in self.workers.values())

    @property
    def seen(self) -> float:
        return max(worker.seen for worker in self.workers.values())

    @property
    def may_have_edits(self) -> bool:
        return any(visit.edits or visit.working_since for visit in self.visits.values())

    def is_named_by(self, id: str | None) -> bool:
        """Return whether this is the id of the session, or of one of its subagents."""
        return id == self.id or (id != MAIN_THREAD and id in self.workers)

    def visit_to(self, git_dir: str) -> Visit | None:
        """Return the visit to this checkout, unless the checkout has been removed since."""
        if visit := self.visits.get(git_dir):
            stamp = checkout_stamp(git_dir)
            return visit if stamp is not None and visit.stamp in (None, stamp) else None
        return None

    def running_workers(self, now: float) -> dict[str, Worker]:
        """Return the main thread, and the subagents that have not fallen silent."""
        return {
            key: worker
            for key, worker in self.workers.items()
            if key == MAIN_THREAD or now - worker.seen < MAX_SILENCE_S
        }

    def working_checkouts(self, now: float) -> set[str]:
        return {each for worker in self.running_workers(now).values() for each in worker.checkouts}


class Host(Versioned):
    """The content of one process's file."""

    # This is the `process_start_id` of the process, which tells it from a later one with its pid.
    birth: str | None
    sessions: list[Session] = msgspec.field(default_factory=list)
    # The hooks have made a claim in the host's name in each of these git directories.
    claimed: list[str] = msgspec.field(default_factory=list)

    def session(self, id: str, transcript: str = "") -> Session | None:
        return next(
            (s for s in self.sessions if s.id == id or (transcript and s.transcript == transcript)),
            None,
        )

    def last_events(self) -> dict[str, float]:
        """Map the git directory of each checkout where a session works to its last event."""
        times: dict[str, float] = {}
        for session in self.sessions:
            checkouts = (each for worker in session.workers.values() for each in worker.checkouts)
            keep_latest(times, dict.fromkeys(checkouts, session.seen))
        return times


class _UnversionedRow(Model):
    """One worker, as the first release stored it."""

    id: str
    subagent: str
    git_dir: str
    seen: float


class _UnversionedHost(Model):
    """A file that the first release wrote."""

    birth: str | None
    sessions: list[_UnversionedRow]

    def migrated(self) -> Host:
        sessions: dict[str, Session] = {}
        for row in self.sessions:
            main_thread = Worker([], row.seen, row.seen)
            session = sessions.setdefault(row.id, Session(row.id, "", {MAIN_THREAD: main_thread}))
            session.workers[row.subagent] = Worker([row.git_dir], row.seen, row.seen)
            # That release kept no record of edits, so any change there may be the session's.
            session.visits[row.git_dir] = Visit("", arrived=0, is_own=True)
        claimed = sorted({row.git_dir for row in self.sessions})
        return Host(FORMAT, self.birth, list(sessions.values()), claimed)


def checkout_stamp(git_dir: str) -> int | None:
    """Return what tells a checkout from a later one with its name, or None if it does not exist."""
    with contextlib.suppress(OSError):
        return added_at_ns(git_dir)
    return 0 if os.path.isdir(git_dir) else None


def sessions_dir() -> str:
    return f"{state_dir()}/sessions"


def read_host(pid: int) -> Host:
    """Return what is stored for a process. Other readers share the result, so do not change it.

    A file that is missing, damaged or left by an earlier process with this pid counts as empty.
    """
    host = stored_host(pid)
    return host if host and is_running(pid, host.birth) else Host(FORMAT, None)


def stored_host(pid: int) -> Host | None:
    """Return what is stored for this pid, even if the process has ended. Do not change it."""
    return _hosts.get(f"{sessions_dir()}/{pid}")


def is_running(pid: int, start_id: str | None) -> bool:
    """Return whether the process with this pid and `process_start_id` is running.

    A sandbox hides the agents outside it. Their hooks run outside too, and keep the files current.
    """
    found = process_start_id(pid)
    return found == start_id if found else is_in_pid_sandbox()


def read_host_for_update(pid: int) -> Host:
    """Return a private copy of what is stored. The caller holds the lock of the sessions folder."""
    host, birth = _parse(f"{sessions_dir()}/{pid}"), process_start_id(pid)
    return host if host and host.birth == birth else Host(FORMAT, birth)


@contextlib.contextmanager
def change_stored_host(pid: int) -> Iterator[Host | None]:
    """Yield what is stored for a process, if anything, and store it again after the block.

    This is for writers other than the process's own hooks. It does not ask which processes run, as
    a sandbox would hide them all. The caller holds the lock of the sessions folder.
    """
    yield (host := _parse(f"{sessions_dir()}/{pid}"))
    if host:
        _write(pid, host)


def stored_pids() -> list[int]:
    """Return the pids that have a file, whether or not they still run."""
    with contextlib.suppress(OSError):
        return [int(name) for name in names_in(sessions_dir()) if name.isdecimal()]
    return []


def _parse(path: str) -> Host | None:
    with contextlib.suppress(OSError, ValueError, NewerFormat):
        text = read_text(path) or ""
        with contextlib.suppress(msgspec.ValidationError):
            host = parse_versioned(path, text, Host, FORMAT)
            return host if all(MAIN_THREAD in each.workers for each in host.sessions) else None
        return msgspec.convert(json.loads(text), _UnversionedHost).migrated()
    return None


_hosts = FileCache[Host](lambda path, _before: _parse(path))


def _write(pid: int, host: Host) -> None:
    write_own_file(f"{sessions_dir()}/{pid}", to_json(host).encode(), durable=False)
    _hosts.forget(f"{sessions_dir()}/{pid}")


def write_host(pid: int, host: Host) -> None:
    """Store a process's sessions, and delete the files of processes that have ended.

    The caller must hold the lock of the sessions folder.
    """
    _write(pid, host)
    for other in stored_pids():
        if other != pid and process_start_id(other) is None:
            if ended := stored_host(other):
                remember_events(ended.last_events())
            delete_own_file(f"{sessions_dir()}/{other}")
            _hosts.forget(f"{sessions_dir()}/{other}")
