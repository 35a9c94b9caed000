"""Reads the active tasks from taskwarrior, a to-do list in which agents can claim their work.

Reading changes none of taskwarrior's data. The result of `task export` is cached, and the command
runs again only after one of the files that it depends on has changed.
"""

import json
import os
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from string import Template
from typing import Annotated

import msgspec

from worktreed.base.error_boundaries import error_boundary, log_error
from worktreed.base.errors import Failure, describe, operational_failure
from worktreed.base.paths import read_text
from worktreed.base.programs import find_program, path_folders, run_program
from worktreed.base.tasks import read_in_thread
from worktreed.base.wire import Model, about
from worktreed.tracking.memo import Memo, logical_now
from worktreed.watch.stat_probe import Probe

# Without these overrides, an export would run hooks, renumber tasks, create recurring tasks and
# make folders.
_EXPORT_ARGUMENTS = (
    "rc.hooks=off rc.gc=off rc.recurrence=off rc.context= rc.verbose=nothing rc.json.array=on "
    "rc.exit.on.missing.db=1 +ACTIVE export".split()
)
# These variables decide which `task` program, rc file and data are used.
_LOCATING_VARIABLES = ("PATH", "HOME", "TASKRC", "TASKDATA", "XDG_CONFIG_HOME", "XDG_DATA_HOME")
_DATA_FILES = ("pending.data", "taskchampion.sqlite3", "taskchampion.sqlite3-wal")
_RC_LINE_WITH_PATH = re.compile(
    r"^[ \t]*(?:(include)[ \t]|data\.location[ \t]*=)([^#\n]*)", re.MULTILINE
)
_MAX_INSTALLATIONS = 16
_MAX_RC_BYTES = 1 << 20
_MAX_RC_FILES = 100
# A failure is cached for this long. Otherwise a `task` that hangs would delay every verdict.
_RETRY_AFTER_S = 30
# The background refresh stops when no request has asked for the tasks for this long.
_STOP_REFRESHING_AFTER_S = 1800


class Task(Model):
    """An active taskwarrior task. An attribute that the task lacks is empty, or 0 for `id`.

    `agent`, `branch`, `host`, `pid` and `worktree` are user-defined attributes, so each has
    whatever type the user declared for it.
    """

    id: Annotated[int, about("The task's number in taskwarrior.")] = 0
    uuid: Annotated[str, about("The task's permanent id.")] = ""
    description: Annotated[str, about("The task's text.")] = ""
    project: Annotated[
        str,
        about(
            "The task's project, which is matched with the folder name of the worktree or of the "
            "main checkout."
        ),
    ] = ""
    start: Annotated[
        str,
        about("When the task was started, in taskwarrior's format, such as `20250131T120000Z`."),
    ] = ""
    agent: Annotated[str | int | float, about("The name of the agent that claimed the task.")] = ""
    branch: Annotated[
        str | int | float, about("The branch that was recorded when the task was claimed.")
    ] = ""
    host: Annotated[
        str | int | float, about("The host that was recorded when the task was claimed.")
    ] = ""
    pid: Annotated[
        str | int | float,
        about("The pid that was recorded when the task was claimed. It is not checked."),
    ] = ""
    worktree: Annotated[
        str | int | float,
        about(
            "The path of the worktree that the task is for, absolute or relative to the main "
            "checkout."
        ),
    ] = ""


@dataclass(frozen=True, slots=True)
class _Export:
    """The outcome of one `task export`."""

    # This is None if taskwarrior is not installed or not set up, or if the export failed.
    tasks: list[Task] | None
    failure: Failure | None = None
    failed_at: float = 0


class _Installation:
    """The `task` program, rc files and data that one environment finds, with the last export."""

    def __init__(self, env: Mapping[str, str], timeout: float, cwd: str) -> None:
        self.last_used_at = time.monotonic()
        self.cwd = cwd
        # If a path to an rc file or to the data is relative, each directory has its own tasks.
        self.has_relative_path = False
        self._env = env
        self._timeout = timeout
        self._probes: list[Probe] = []
        self._changed_at = logical_now()
        self._memo: Memo[_Export] = Memo()

    async def export(self) -> _Export:
        last = self._memo.value if self._memo.began else None
        retry = last and last.failure and time.monotonic() - last.failed_at > _RETRY_AFTER_S
        # A probe reports whether its file has changed since the previous call. The results go into
        # a list so that `any` cannot stop early, and every probe is brought up to date.
        if any([probe.changed() for probe in self._probes]) or retry:  # noqa: C419
            self._changed_at = logical_now()
        return await self._memo.get(lambda: self._changed_at, self._read)

    async def _read(self) -> _Export:
        probes: list[Probe] = []
        try:
            # The probes are made before `task` runs, so that a change during the run leaves its
            # result outdated.
            try:
                binary = await read_in_thread(self._find_program_and_files, probes)
            finally:
                # The probes are kept after a failure too, so that a repair of the faulty file is
                # noticed at once.
                self._probes = list(probes)
            return _Export(await self._run(binary) if binary else None)
        except OSError as error:
            cause = describe(error)
        except ValueError as error:
            cause = str(error)
        except BaseException:
            self._changed_at = logical_now()
            raise
        failure = operational_failure(
            f"`task export` failed: {cause}", "run `task export` in a shell to see why"
        )
        log_error("taskwarrior", failure)
        return _Export(None, failure, time.monotonic())

    def _find_program_and_files(self, probes: list[Probe]) -> str | None:
        """Return the path of `task`, or None if taskwarrior is not installed or not set up.

        A probe is appended to `probes` for each file that the list of tasks depends on.
        """
        env, home = self._env, self._env.get("HOME", "")
        xdg = env.get("XDG_CONFIG_HOME") or f"{home}/.config"
        folders = path_folders(search_path := env.get("PATH", ""))
        rc_files = (
            [env["TASKRC"]] if env.get("TASKRC") else [f"{home}/.taskrc", f"{xdg}/task/taskrc"]
        )
        self.has_relative_path = False
        rc_files = list(map(self._absolute, rc_files))
        probes += [Probe(path) for path in (*rc_files, *(f"{folder}/task" for folder in folders))]
        # Without an rc file, `task` would prompt the user or create one.
        if not any(map(os.path.isfile, rc_files)):
            return None
        # Every folder that might hold the data is probed, because only `task` knows which one does.
        data_folders = [self._absolute(env.get("TASKDATA") or "~/.task")]
        for file in rc_files:
            for is_include, value in _RC_LINE_WITH_PATH.findall(
                read_text(file, _MAX_RC_BYTES) or ""
            ):
                if len(rc_files) + len(data_folders) > _MAX_RC_FILES:
                    raise ValueError(f"{file} names more than {_MAX_RC_FILES} files")
                path = os.path.join(os.path.dirname(file), self._expand(value.strip()))
                if not is_include:
                    data_folders.append(self._absolute(value.strip()))
                elif os.path.normpath(path) not in rc_files:
                    rc_files.append(os.path.normpath(path))
                    probes.append(Probe(path))
        probes += [
            Probe(f"{data_folder}/{name}") for data_folder in data_folders for name in _DATA_FILES
        ]
        return find_program("task", search_path)

    def _absolute(self, path: str) -> str:
        path = self._expand(path)
        self.has_relative_path |= not path.startswith("/")
        return os.path.join(self.cwd, path)

    def _expand(self, path: str) -> str:
        return Template(re.sub(r"^~(?=/|$)", "${HOME}", path)).safe_substitute(self._env)

    async def _run(self, binary: str) -> list[Task]:
        try:
            cwd = self.cwd if self.has_relative_path else "/"
            result = await run_program(
                [binary, *_EXPORT_ARGUMENTS], env=self._env, timeout=self._timeout, cwd=cwd
            )
        except TimeoutError:
            raise ValueError(f"no answer in {self._timeout:g} s (WORKTREED_TASK_TIMEOUT)") from None
        if result.status and b"rc.exit.on.missing.db" in result.stderr + result.stdout:
            return []
        if result.status:
            raise ValueError(result.error_summary)
        try:
            # Parsing is not strict, because taskwarrior 2 does not escape control characters in a
            # description.
            return msgspec.convert(json.loads(result.text, strict=False), list[Task])
        except (ValueError, RecursionError):
            raise ValueError("what it printed is not a list of tasks") from None


class TaskReader:
    """Reads the active tasks, and caches them separately for each environment that asks."""

    def __init__(self) -> None:
        self._installations: dict[tuple[object, ...], _Installation] = {}

    def _installation_for(
        self, env: Mapping[str, str], timeout: float, cwd: str, *extra_key: str
    ) -> _Installation:
        key = (timeout, *map(env.get, _LOCATING_VARIABLES), *extra_key)
        # The entry is moved to the end, so that the first entry is the least recently used.
        installation = (
            self._installations.pop(key)
            if key in self._installations
            else _Installation(env, timeout, cwd)
        )
        self._installations[key] = installation
        if len(self._installations) > _MAX_INSTALLATIONS:
            del self._installations[next(iter(self._installations))]
        installation.last_used_at = time.monotonic()
        return installation

    async def active(self, env: Mapping[str, str], timeout: float, cwd: str) -> list[Task] | None:
        """Return the active tasks, or None if taskwarrior is not installed or not set up."""
        export = await (installation := self._installation_for(env, timeout, cwd)).export()
        if installation.has_relative_path and installation.cwd != cwd:
            export = await self._installation_for(env, timeout, cwd, cwd).export()
        if failure := export.failure:
            raise Failure(failure.code, failure.message, failure.hint)
        return export.tasks

    async def refresh(self) -> None:
        """Run `task` now wherever the data has changed, so that no verdict has to wait for it."""
        for installation in list(self._installations.values()):
            if time.monotonic() - installation.last_used_at < _STOP_REFRESHING_AFTER_S:
                with error_boundary("taskwarrior"):
                    await installation.export()
