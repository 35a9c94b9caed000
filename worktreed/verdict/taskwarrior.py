"""Reads taskwarrior's active tasks without changing anything, and again only after a change."""

import json
import os
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from string import Template

import msgspec

from worktreed.base.boundaries import error_boundary, log_error
from worktreed.base.errors import Failure, describe, operational
from worktreed.base.paths import read_text
from worktreed.base.programs import find_program, folders_of, run_program
from worktreed.base.tasks import read_in_thread
from worktreed.base.wire import Model
from worktreed.tracking.memo import Memo, now
from worktreed.watch.probe import Probe

# Left to itself, an export runs hooks, renumbers tasks, spawns recurrences and makes folders.
_EXPORT = (
    "rc.hooks=off rc.gc=off rc.recurrence=off rc.context= rc.verbose=nothing rc.json.array=on "
    "rc.exit.on.missing.db=1 +ACTIVE export".split()
)
_DECISIVE = ("PATH", "HOME", "TASKRC", "TASKDATA", "XDG_CONFIG_HOME", "XDG_DATA_HOME")
_DATA_FILES = ("pending.data", "taskchampion.sqlite3", "taskchampion.sqlite3-wal")
_NAMES_A_PATH = re.compile(
    r"^[ \t]*(?:(include)[ \t]|data\.location[ \t]*=)([^#\n]*)", re.MULTILINE
)
_MAX_SETUPS = 16
_MAX_RC_BYTES = 1 << 20
_MAX_RC_FILES = 100
# A failure is kept this long, or a `task` that hangs would delay every verdict.
_RETRY_S = 30
_TENDED_S = 1800


class Task(Model):
    id: int = 0
    uuid: str = ""
    description: str = ""
    project: str = ""
    start: str = ""
    # User-defined attributes have whatever type the user declared.
    agent: str | int | float = ""
    branch: str | int | float = ""
    host: str | int | float = ""
    pid: str | int | float = ""
    worktree: str | int | float = ""


@dataclass(frozen=True, slots=True)
class _Export:
    # None where taskwarrior is not installed, or not set up.
    tasks: list[Task] | None
    failure: Failure | None = None
    at: float = 0


class _Setup:
    """taskwarrior as one environment finds it."""

    def __init__(self, env: Mapping[str, str], timeout: float, cwd: str) -> None:
        self.asked_at = time.monotonic()
        self.cwd = cwd
        # Whether it has a relative path, and so is another setup in each directory.
        self.is_relative = False
        self._env = env
        self._timeout = timeout
        self._probes: list[Probe] = []
        self._changed_at = now()
        self._memo: Memo[_Export] = Memo()

    async def export(self) -> _Export:
        last = self._memo.value if self._memo.began else None
        retry = last and last.failure and time.monotonic() - last.at > _RETRY_S
        # A list, so that every probe takes a new look.
        if any([probe.changed() for probe in self._probes]) or retry:  # noqa: C419
            self._changed_at = now()
        return await self._memo.get(lambda: self._changed_at, self._read)

    async def _read(self) -> _Export:
        probes: list[Probe] = []
        try:
            # The probes first: what changes while `task` runs must leave its answer stale.
            try:
                binary = await read_in_thread(self._find, probes)
            finally:
                # After a failure too, so that mending the file at fault is noticed at once.
                self._probes = list(probes)
            return _Export(await self._run(binary) if binary else None)
        except OSError as error:
            cause = describe(error)
        except ValueError as error:
            cause = str(error)
        except BaseException:
            self._changed_at = now()
            raise
        failure = operational(f"`task export` failed: {cause}", "run it in a shell to see why")
        log_error("taskwarrior", failure)
        return _Export(None, failure, time.monotonic())

    def _find(self, probes: list[Probe]) -> str | None:
        """The program, if it is set up. Adds a probe for each file that its answer depends on."""
        env, home = self._env, self._env.get("HOME", "")
        xdg = env.get("XDG_CONFIG_HOME") or f"{home}/.config"
        folders = folders_of(search_path := env.get("PATH", ""))
        rc_files = (
            [env["TASKRC"]] if env.get("TASKRC") else [f"{home}/.taskrc", f"{xdg}/task/taskrc"]
        )
        self.is_relative = False
        rc_files = list(map(self._absolute, rc_files))
        probes += [Probe(path) for path in (*rc_files, *(f"{folder}/task" for folder in folders))]
        # With no rc file, `task` would prompt or make one.
        if not any(map(os.path.isfile, rc_files)):
            return None
        # Every place that might hold the data: it is for `task` to say which does.
        places = [self._absolute(env.get("TASKDATA") or "~/.task")]
        for file in rc_files:
            for is_include, value in _NAMES_A_PATH.findall(read_text(file, _MAX_RC_BYTES) or ""):
                if len(rc_files) + len(places) > _MAX_RC_FILES:
                    raise ValueError(f"{file} names more than {_MAX_RC_FILES} files")
                path = os.path.join(os.path.dirname(file), self._expand(value.strip()))
                if not is_include:
                    places.append(self._absolute(value.strip()))
                elif os.path.normpath(path) not in rc_files:
                    rc_files.append(os.path.normpath(path))
                    probes.append(Probe(path))
        probes += [Probe(f"{place}/{name}") for place in places for name in _DATA_FILES]
        return find_program("task", search_path)

    def _absolute(self, path: str) -> str:
        path = self._expand(path)
        self.is_relative |= not path.startswith("/")
        return os.path.join(self.cwd, path)

    def _expand(self, path: str) -> str:
        return Template(re.sub(r"^~(?=/|$)", "${HOME}", path)).safe_substitute(self._env)

    async def _run(self, binary: str) -> list[Task]:
        try:
            cwd = self.cwd if self.is_relative else "/"
            done = await run_program(
                [binary, *_EXPORT], env=self._env, timeout=self._timeout, cwd=cwd
            )
        except TimeoutError:
            raise ValueError(f"no answer in {self._timeout:g} s (WORKTREED_TASK_TIMEOUT)") from None
        if done.status and b"rc.exit.on.missing.db" in done.stderr + done.stdout:
            return []
        if done.status:
            raise ValueError(done.complaint)
        try:
            # Not strict: taskwarrior 2 leaves control characters in a description as they are.
            return msgspec.convert(json.loads(done.text, strict=False), list[Task])
        except (ValueError, RecursionError):
            raise ValueError("what it printed is not a list of tasks") from None


class TaskReader:
    def __init__(self) -> None:
        self._setups: dict[tuple[object, ...], _Setup] = {}

    def _setup(self, env: Mapping[str, str], timeout: float, cwd: str, *more: str) -> _Setup:
        key = (timeout, *map(env.get, _DECISIVE), *more)
        # Put back at the end, so that the first is the one longest unused.
        setup = self._setups.pop(key) if key in self._setups else _Setup(env, timeout, cwd)
        self._setups[key] = setup
        if len(self._setups) > _MAX_SETUPS:
            del self._setups[next(iter(self._setups))]
        setup.asked_at = time.monotonic()
        return setup

    async def active(self, env: Mapping[str, str], timeout: float, cwd: str) -> list[Task] | None:
        """None where taskwarrior is not installed, or not set up."""
        export = await (setup := self._setup(env, timeout, cwd)).export()
        if setup.is_relative and setup.cwd != cwd:
            export = await self._setup(env, timeout, cwd, cwd).export()
        if failure := export.failure:
            raise Failure(failure.code, failure.message, failure.hint)
        return export.tasks

    async def refresh(self) -> None:
        """Run `task` now for the data that has changed, so that no verdict waits for it."""
        for setup in list(self._setups.values()):
            if time.monotonic() - setup.asked_at < _TENDED_S:
                with error_boundary("taskwarrior"):
                    await setup.export()
