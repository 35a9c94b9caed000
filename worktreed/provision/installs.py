"""Installs the dependencies of a worktree's environments in parallel, each with a timeout.

An environment is one project folder of one type, such as Python or Node. `toolchains.py` chooses
the commands, and this module runs them. It also puts back a lock file that an installer changed,
and makes git ignore what the installers leave behind.
"""

import contextlib
import hashlib
import os
import re
import secrets
import shlex
from collections import defaultdict
from pathlib import Path

import anyio

from worktreed.base.atomic_write import replace_if_unchanged
from worktreed.base.deleting import move_without_replacing
from worktreed.base.errors import describe
from worktreed.base.paths import is_within, join_relative, read_text
from worktreed.base.programs import find_program, run_program
from worktreed.base.tasks import finish_in_thread, map_concurrently, read_in_thread
from worktreed.base.text import abbreviated_list, shell_word
from worktreed.lifecycle.project_programs import VENV
from worktreed.provision.config import ProjectType
from worktreed.provision.inference import project_types_in
from worktreed.provision.inventory import untracked_files
from worktreed.provision.job import SetupJob
from worktreed.provision.projects import MARKER_FILES
from worktreed.provision.reports import Environment, Reports
from worktreed.provision.toolchains import (
    PACKAGE_FOLDERS,
    REQUIREMENTS,
    InstallCommands,
    install_commands_for,
    lock_files,
    lock_files_created_by,
)

# This matches a path up to the end of the first file or folder that installers are known to create.
_ARTEFACT = re.compile(
    r"(.*?/)??([^/]+\.egg-info|__pycache__|node_modules|\.venv|\.bundle|vendor/bundle"
    r"|\.yarn/(cache|unplugged|install-state\.gz)|\.pnp\.[^/]+)(?=/|$)"
)
# An install also depends on these tracked files: the manifests of a workspace's members, the
# installer's settings, and the files that a manifest includes.
_OTHER_INPUTS = {
    ProjectType.PYTHON: re.compile(
        r"(^|/)(pyproject\.toml|uv\.toml|setup\.py|setup\.cfg|\.python-version"
        r"|[^/]*(requirements|constraints)[^/]*(/[^/]+)?\.(txt|in))$"
    ),
    ProjectType.NODE: re.compile(
        r"(^|/)(package\.json|pnpm-workspace\.yaml|\.npmrc|\.yarnrc(\.yml)?|patches/[^/]+\.patch)$"
    ),
    ProjectType.RUST: re.compile(r"(^|/)Cargo\.toml$"),
    ProjectType.GO: re.compile(r"(^|/)go\.work$"),
    ProjectType.RUBY: re.compile(r"(\.gemspec|(^|/)\.ruby-version)$"),
}
# A path that matches one of those patterns has one of these endings, which is quicker to test.
_INPUT_ENDINGS = (
    ".toml", "setup.py", ".cfg", "-version", ".txt", ".in", "package.json", ".yaml", ".yml", "rc",
    ".patch", ".work", ".gemspec",
)  # fmt: skip


def environments_for(root: str, projects: list[tuple[str, ProjectType]]) -> list[Environment]:
    """Return an `Environment` for each folder and type, with a numbered id such as `01-api`."""

    def slug(directory: str) -> str:
        return re.sub(r"[^A-Za-z0-9_]+", "-", directory).strip("-")[:60]

    return [
        Environment(
            f"{number:02}-{slug(directory) or 'root'}", project_type, join_relative(root, directory)
        )
        for number, (directory, project_type) in enumerate(projects, 1)
    ]


async def run_logged(
    job: SetupJob, argv: list[str], cwd: str, env: dict[str, str], log_path: str, *, since: float
) -> str:
    """Run a program with its output appended to `log_path`. Return how it failed, or else "".

    The install timeout counts from `since`, a time on anyio's clock.
    """
    limit = job.change.git.tuning.install_timeout
    timeout = since + limit - anyio.current_time()
    try:
        with await finish_in_thread(open, log_path, "ab") as output:
            done = await run_program(
                argv, cwd=cwd, env=env, timeout=timeout, umask=job.umask, output=output
            )
    except TimeoutError:
        return f"did not finish in {limit:g} s (WORKTREED_INSTALL_TIMEOUT)"
    except OSError as error:
        return f"could not be started: {describe(error)}"
    return f"failed with exit status {done.status}" if done.status else ""


class ParallelInstaller:
    """Installs one worktree's environments, and stores each outcome in its `Environment`.

    A failure stops no other install, so that a resumed setup has less left to do.
    """

    def __init__(self, job: SetupJob, reports: Reports, environments: list[Environment]) -> None:
        self._job, self._reports, self._environments = job, reports, environments
        self._running: list[str] = []
        self._ended_count = 0
        # This maps the id of each finished install to its fingerprint. A resumed setup skips an
        # install whose fingerprint has not changed.
        self._fingerprints: dict[str, str] = {}
        # The members of a workspace install one at a time, because they share its lock file and,
        # for Node, the installed packages.
        self._workspace_locks: dict[tuple[str, ProjectType], anyio.Lock] = defaultdict(anyio.Lock)
        self._installer_ids: dict[tuple[str, ProjectType], str] = {}

    async def run(self) -> None:
        job = self._job
        self._fingerprints = await finish_in_thread(self._reports.begin)
        outputs = (
            await read_in_thread(self._package_folder_to_ignore, each)
            for each in self._environments
        )
        await job.ignore([output async for output in outputs if output], installed=True)
        try:
            max_parallel = job.change.git.tuning.install_jobs
            await map_concurrently(self._install, self._environments, max_parallel)
        finally:
            with anyio.CancelScope(shield=True):
                await self._ignore_artefacts()

    def _package_folder_to_ignore(self, environment: Environment) -> str | None:
        """Return the folder that the install fills, such as `.venv/`, if git should ignore it."""
        if environment.type not in PACKAGE_FOLDERS:
            return None
        output = f"{environment.target}/{PACKAGE_FOLDERS[environment.type]}"
        path = self._relative(output)
        if os.path.islink(output) or self._job.files.tracked_beneath(path):
            return None
        return f"{path}/"

    def _relative(self, path: str) -> str:
        return path[len(self._job.root) + 1 :]

    async def prepare(self, environment: Environment) -> None:
        """Get out of the way whatever the install must not build on."""
        if environment.type is ProjectType.PYTHON:
            await self._move_copied_venv_aside(environment.target)

    def is_up_to_date(self, environment: Environment) -> bool:
        """Return whether an earlier setup's install will be kept. This does blocking I/O."""
        fingerprint = self._fingerprint(environment, self._commands_for(environment))
        return self._fingerprints.get(environment.worker_id) == fingerprint

    def _commands_for(self, environment: Environment) -> InstallCommands:
        job, directory = self._job, self._relative(environment.target)
        return install_commands_for(job.root, directory, environment.type, job.search_path)

    async def _install(self, environment: Environment) -> None:
        job, worker_id, project_type = self._job, environment.worker_id, environment.type
        await self.prepare(environment)
        commands = await read_in_thread(self._commands_for, environment)
        async with self._workspace_locks[commands.workspace, project_type]:
            self._running.append(worker_id)
            self._show_activity()
            try:
                await self._install_if_needed(environment, commands)
            finally:
                self._running.remove(worker_id)
                self._ended_count += 1
                self._show_activity()
        await finish_in_thread(self._reports.write, environment, commands.steps)
        if environment.status == "success":
            self._fingerprints[worker_id] = await read_in_thread(
                self._fingerprint, environment, commands
            )
            self._reports.save_fingerprints(self._fingerprints)
        elif environment.status == "warn":
            job.change.warn(f"{worker_id}: {environment.summary}")
        await self.announce_end(environment)

    async def announce_end(self, environment: Environment) -> None:
        await self._job.change.progress(f"{environment.worker_id}: {environment.status}")

    def _show_activity(self) -> None:
        count = f"{self._ended_count}/{len(self._environments)}"
        self._job.change.activity(f"Installing ({count} done): {', '.join(self._running)}")

    async def _install_if_needed(self, environment: Environment, commands: InstallCommands) -> None:
        worker_id, install_key = environment.worker_id, (commands.directory, environment.type)
        if obstacle := await read_in_thread(self._obstacle, environment, commands):
            environment.status, environment.summary = "warn", obstacle
            return
        environment.status = "success"
        previous = self._fingerprints.pop(worker_id, None)
        if previous == await read_in_thread(self._fingerprint, environment, commands):
            environment.summary = "already installed, by the setup that this one resumes"
        elif install_key in self._installer_ids:
            environment.summary = (
                f"installed with its workspace, by {self._installer_ids[install_key]}"
            )
        else:
            self._reports.save_fingerprints(self._fingerprints)
            before = await read_in_thread(_read_files, lock_files(commands, environment.type))
            expected = lock_files_created_by(commands, environment.type)
            try:
                await self._run_steps(environment, commands)
            finally:
                with anyio.CancelScope(shield=True):
                    await finish_in_thread(self._restore_lock_files, worker_id, before, expected)
        if environment.status == "success":
            self._installer_ids.setdefault(install_key, worker_id)

    async def _run_steps(self, environment: Environment, commands: InstallCommands) -> None:
        job, started_at = self._job, anyio.current_time()
        env = {**job.env_in(commands.directory), **commands.env}
        log_path = await finish_in_thread(self._reports.log_path, environment.worker_id)
        for step in commands.steps:
            await job.change.progress(f"{environment.worker_id}: {shlex.join(step)}")
            argv = [find_program(step[0], job.search_path) or step[0], *step[1:]]
            if "/" in step[0]:
                argv[0] = f"{commands.directory}/{step[0]}"
            cause = await run_logged(job, argv, commands.directory, env, log_path, since=started_at)
            if cause:
                environment.status, environment.summary = "fail", f"`{shlex.join(step)}` {cause}"
                return
        took = f"in {anyio.current_time() - started_at:.1f} s"
        last = commands.steps[-1] if commands.steps else None
        environment.summary = f"ran `{shlex.join(last)}` {took}" if last else "nothing to install"

    def _obstacle(self, environment: Environment, commands: InstallCommands) -> str | None:
        """Return why the environment cannot be installed, or None if it can."""
        project_type = environment.type
        needs_marker = project_type is not ProjectType.PYTHON
        if needs_marker and project_type not in project_types_in(environment.target):
            marker = next(name for name in MARKER_FILES if MARKER_FILES[name] is project_type)
            return f"nothing was installed: there is no {marker}"
        if project_type in PACKAGE_FOLDERS:
            output = f"{commands.directory}/{PACKAGE_FOLDERS[project_type]}"
            for folder in (output, *self._package_folders_of_members(commands, project_type)):
                if not is_within(os.path.realpath(folder), self._job.root):
                    link = self._relative(folder)
                    return f"nothing was installed: {link} is a link out of the worktree"
            if self._job.files.tracked_beneath(self._relative(output)):
                return f"nothing was installed: {PACKAGE_FOLDERS[project_type]} holds tracked files"
        for program in (step[0] for step in commands.steps if "/" not in step[0]):
            if not find_program(program, self._job.search_path):
                manual_command = " && ".join(map(shlex.join, commands.steps))
                return (
                    f"{program} is not installed. Install it, then run `worktreectl setup` "
                    f"again, or: cd {shell_word(commands.directory)} && {manual_command}"
                )
        return None

    def _package_folders_of_members(
        self, commands: InstallCommands, project_type: ProjectType
    ) -> list[str]:
        """Return the `node_modules` folder of each workspace member. `npm ci` empties them all."""
        manifests = (
            self._job.files.named("package.json") if project_type is ProjectType.NODE else []
        )
        folders = (os.path.dirname(f"{self._job.root}/{path}") for path in manifests)
        return [
            f"{each}/{PACKAGE_FOLDERS[project_type]}"
            for each in folders
            if is_within(each, commands.directory)
        ]

    def _fingerprint(self, environment: Environment, commands: InstallCommands) -> str:
        """Return a hash that changes when the environment may need installing again.

        That is so when there may be something new to install, or when the installed packages have
        been deleted.
        """
        manifests = (f"{environment.target}/{name}" for name in (*MARKER_FILES, *REQUIREMENTS))
        workspace, tracked = self._relative(commands.workspace), self._job.files.tracked
        others = (
            f"{self._job.root}/{path}"
            for path in (self._job.files.tracked_beneath(workspace) if workspace else tracked)
            if path.endswith(_INPUT_ENDINGS) and _OTHER_INPUTS[environment.type].search(path)
        )
        inputs = _read_files([*manifests, *lock_files(commands, environment.type), *others])
        output = os.path.exists(f"{commands.directory}/{PACKAGE_FOLDERS.get(environment.type, '')}")
        # This time tells the worktree from an earlier one that had the same name.
        dot_git_ctime_ns = os.stat(f"{self._job.root}/.git").st_ctime_ns
        return hashlib.sha256(ascii((inputs, output, dot_git_ctime_ns)).encode()).hexdigest()

    def _restore_lock_files(
        self, worker_id: str, before: dict[str, bytes | None], expected: list[str]
    ) -> None:
        """Undo what the install did to lock files, and warn about each one.

        Every installer is told to leave lock files alone, so this is for an installer that does
        not. The change might also be the user's, so the changed version is always saved first.
        """
        warn = self._job.change.warn
        for path, current in _read_files(list(before)).items():
            name = self._relative(path)
            if current == (original := before[path]):
                continue
            if original is None and path not in expected:
                # These commands do not create this lock file, so it is the user's.
                # `_ignore_artefacts` names it among the files that appeared.
                continue
            saved = None
            if current is not None:
                saved = self._reports.save_lock_file(os.path.basename(path), current)
            replace_if_unchanged(path, current, original, umask=self._job.umask)
            if original is None:
                warn(f"{worker_id}: the install made {name}, which was moved to {saved}")
            else:
                other = f"; that version is in {saved}" if saved else ""
                warn(f"{worker_id}: the install changed {name}, which was put back{other}")

    async def _move_copied_venv_aside(self, target: str) -> None:
        """Rename the folder's virtual environment if it was copied from somewhere else.

        Such a copy still activates the original, and installs packages into the original.
        """
        venv = f"{target}/{VENV}"
        if await read_in_thread(self._is_copied_venv, venv):
            aside = f"{venv}.copied-{secrets.token_hex(3)}"
            await self._job.ignore([self._relative(aside) + "/"], installed=True)
            await finish_in_thread(move_without_replacing, venv, aside)
            self._job.change.warn(f"{venv} was made for another folder, so it is now {aside}")

    def _is_copied_venv(self, venv: str) -> bool:
        if os.path.islink(venv) or self._job.files.tracked_beneath(self._relative(venv)):
            return False
        venv_paths = re.findall(r"VIRTUAL_ENV=(['\"]?/.*)", read_text(f"{venv}/bin/activate") or "")
        strip_quotes = re.compile(r"['\"\\]").sub
        is_relocatable = "relocatable = true" in (read_text(f"{venv}/pyvenv.cfg") or "")
        return (
            bool(venv_paths)
            and not is_relocatable
            and strip_quotes("", venv_paths[-1]) != strip_quotes("", venv)
        )

    async def _ignore_artefacts(self) -> None:
        """Make git ignore the installers' known by-products, and warn about any other new file."""
        job = self._job
        untracked = await untracked_files(job.change.git, job.files.location)
        new = sorted(set(untracked) - set(job.files.untracked))
        artefact_by_path = {path: match[0] for path in new if (match := _ARTEFACT.match(path))}
        to_ignore = {
            name + ("" if name in artefact_by_path else "/") for name in artefact_by_path.values()
        }
        await job.ignore(sorted(to_ignore), installed=True)
        if unknown := [path for path in new if path not in artefact_by_path]:
            job.change.warn(
                "these appeared during the installs, and are not ignored: "
                f"{abbreviated_list(unknown)}"
            )


def _read_files(paths: list[str]) -> dict[str, bytes | None]:
    """Return the content of each file by its path, with None where there is no file."""
    found: dict[str, bytes | None] = dict.fromkeys(paths)
    for path in paths:
        with contextlib.suppress(FileNotFoundError, IsADirectoryError):
            found[path] = Path(path).read_bytes()
    return found
