"""Installs a worktree's environments side by side, each with a deadline."""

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
from worktreed.base.paths import beneath, is_within, read_text
from worktreed.base.programs import find_program, run_program
from worktreed.base.tasks import finish_in_thread, map_concurrently, read_in_thread
from worktreed.base.text import shell_word, some_of
from worktreed.provision.config import ProjectType
from worktreed.provision.inference import kinds_in
from worktreed.provision.inventory import untracked_files
from worktreed.provision.job import Job
from worktreed.provision.projects import MARKERS
from worktreed.provision.reports import Environment, Reports
from worktreed.provision.toolchains import (
    OUTPUTS,
    REQUIREMENTS,
    VENV,
    Recipe,
    lock_files,
    locks_it_makes,
    recipe_for,
)

_ARTEFACT = re.compile(
    r"(.*?/)??([^/]+\.egg-info|__pycache__|node_modules|\.venv|\.bundle|vendor/bundle"
    r"|\.yarn/(cache|unplugged|install-state\.gz)|\.pnp\.[^/]+)(?=/|$)"
)


def environments_for(root: str, targets: list[tuple[str, ProjectType]]) -> list[Environment]:
    def slug(directory: str) -> str:
        return re.sub(r"[^A-Za-z0-9_]+", "-", directory).strip("-")[:60]

    return [
        Environment(f"{number:02}-{slug(directory) or 'root'}", kind, beneath(root, directory))
        for number, (directory, kind) in enumerate(targets, 1)
    ]


async def run_logged(
    job: Job, argv: list[str], cwd: str, env: dict[str, str], log: str, *, since: float
) -> str:
    """Returns how it failed, or nothing. The deadline counts from `since`."""
    limit = job.change.git.tuning.install_timeout
    timeout = since + limit - anyio.current_time()
    try:
        with await finish_in_thread(open, log, "ab") as output:
            done = await run_program(
                argv, cwd=cwd, env=env, timeout=timeout, umask=job.umask, output=output
            )
    except TimeoutError:
        return f"did not finish in {limit:g} s (WORKTREED_INSTALL_TIMEOUT)"
    except OSError as error:
        return f"could not be started: {describe(error)}"
    return f"failed with exit status {done.status}" if done.status else ""


class Wave:
    """A failure stops no other install, so that there is less left to resume."""

    def __init__(self, job: Job, reports: Reports, environments: list[Environment]) -> None:
        self._job, self._reports, self._environments = job, reports, environments
        self._running: list[str] = []
        self._ended = 0
        self._done: dict[str, str] = {}
        # The members of a workspace share its lock file and, for node, its install.
        self._turns: dict[tuple[str, ProjectType], anyio.Lock] = defaultdict(anyio.Lock)
        self._installed: dict[tuple[str, ProjectType], str] = {}

    async def run(self) -> None:
        job = self._job
        self._done = await finish_in_thread(self._reports.begin)
        outputs = (await read_in_thread(self._output_to_hide, each) for each in self._environments)
        await job.hide([output async for output in outputs if output], installed=True)
        try:
            at_once = job.change.git.tuning.install_jobs
            await map_concurrently(self._install, self._environments, at_once)
        finally:
            with anyio.CancelScope(shield=True):
                await self._hide_artefacts()

    def _output_to_hide(self, environment: Environment) -> str | None:
        if environment.type not in OUTPUTS:
            return None
        output = f"{environment.target}/{OUTPUTS[environment.type]}"
        path = self._relative(output)
        return (
            None if os.path.islink(output) or self._job.tree.tracked_beneath(path) else f"{path}/"
        )

    def _relative(self, path: str) -> str:
        return path[len(self._job.root) + 1 :]

    async def _install(self, environment: Environment) -> None:
        job, id, kind = self._job, environment.worker_id, environment.type
        if kind is ProjectType.PYTHON:
            await self._set_aside_borrowed_venv(environment.target)
        recipe = await read_in_thread(
            recipe_for, job.root, self._relative(environment.target), kind, job.search_path
        )
        async with self._turns[recipe.workspace, kind]:
            self._running.append(id)
            self._show_activity()
            try:
                await self._attempt(environment, recipe)
            finally:
                self._running.remove(id)
                self._ended += 1
                self._show_activity()
        await finish_in_thread(self._reports.write, environment, recipe.steps)
        if environment.status == "success":
            self._done[id] = await read_in_thread(self._fingerprint, environment, recipe)
            self._reports.note_done(self._done)
        elif environment.status == "warn":
            job.change.warn(f"{id}: {environment.summary}")
        await job.change.progress(f"{id}: {environment.status}")

    def _show_activity(self) -> None:
        count = f"{self._ended}/{len(self._environments)}"
        self._job.change.activity(f"Installing ({count} done): {', '.join(self._running)}")

    async def _attempt(self, environment: Environment, recipe: Recipe) -> None:
        id, place = environment.worker_id, (recipe.directory, environment.type)
        if obstacle := await read_in_thread(self._obstacle, environment, recipe):
            environment.status, environment.summary = "warn", obstacle
            return
        environment.status = "success"
        if self._done.pop(id, None) == await read_in_thread(self._fingerprint, environment, recipe):
            environment.summary = "already installed, by the setup that this one resumes"
        elif place in self._installed:
            environment.summary = f"installed with its workspace, by {self._installed[place]}"
        else:
            self._reports.note_done(self._done)
            before = await read_in_thread(_contents, lock_files(recipe, environment.type))
            expected = locks_it_makes(recipe, environment.type)
            try:
                await self._run_steps(environment, recipe)
            finally:
                with anyio.CancelScope(shield=True):
                    await finish_in_thread(self._restore_locks, id, before, expected)
        if environment.status == "success":
            self._installed.setdefault(place, id)

    async def _run_steps(self, environment: Environment, recipe: Recipe) -> None:
        job, began = self._job, anyio.current_time()
        env = {**job.env_in(recipe.directory), **recipe.env}
        log = await finish_in_thread(self._reports.log_path, environment.worker_id)
        for step in recipe.steps:
            await job.change.progress(f"{environment.worker_id}: {shlex.join(step)}")
            argv = [find_program(step[0], job.search_path) or step[0], *step[1:]]
            if "/" in step[0]:
                argv[0] = f"{recipe.directory}/{step[0]}"
            if cause := await run_logged(job, argv, recipe.directory, env, log, since=began):
                environment.status, environment.summary = "fail", f"`{shlex.join(step)}` {cause}"
                return
        took = f"in {anyio.current_time() - began:.1f} s"
        last = recipe.steps[-1] if recipe.steps else None
        environment.summary = f"ran `{shlex.join(last)}` {took}" if last else "nothing to install"

    def _obstacle(self, environment: Environment, recipe: Recipe) -> str | None:
        kind = environment.type
        if kind is not ProjectType.PYTHON and kind not in kinds_in(environment.target):
            marker = next(name for name in MARKERS if MARKERS[name] is kind)
            return f"nothing was installed: there is no {marker}"
        if kind in OUTPUTS:
            output = f"{recipe.directory}/{OUTPUTS[kind]}"
            for folder in (output, *self._outputs_of_members(recipe, kind)):
                if not is_within(os.path.realpath(folder), self._job.root):
                    link = self._relative(folder)
                    return f"nothing was installed: {link} is a link out of the worktree"
            if self._job.tree.tracked_beneath(self._relative(output)):
                return f"nothing was installed: {OUTPUTS[kind]} holds tracked files"
        for program in (step[0] for step in recipe.steps if "/" not in step[0]):
            if not find_program(program, self._job.search_path):
                by_hand = " && ".join(map(shlex.join, recipe.steps))
                return (
                    f"{program} is not installed. Install it, then run `worktreectl setup` "
                    f"again, or: cd {shell_word(recipe.directory)} && {by_hand}"
                )
        return None

    def _outputs_of_members(self, recipe: Recipe, kind: ProjectType) -> list[str]:
        """`npm ci` empties each of them."""
        manifests = self._job.tree.named("package.json") if kind is ProjectType.NODE else []
        folders = (os.path.dirname(f"{self._job.root}/{path}") for path in manifests)
        return [f"{each}/{OUTPUTS[kind]}" for each in folders if is_within(each, recipe.directory)]

    def _fingerprint(self, environment: Environment, recipe: Recipe) -> str:
        """Differs once there may be something new to install, or the install has been deleted."""
        manifests = (f"{environment.target}/{name}" for name in (*MARKERS, *REQUIREMENTS))
        inputs = _contents([*manifests, *lock_files(recipe, environment.type)])
        output = os.path.exists(f"{recipe.directory}/{OUTPUTS.get(environment.type, '')}")
        made = os.stat(f"{self._job.root}/.git").st_ctime_ns
        return hashlib.sha256(ascii((inputs, output, made)).encode()).hexdigest()

    def _restore_locks(self, id: str, before: dict[str, bytes | None], expected: list[str]) -> None:
        """Every installer is told to leave them alone. This is for one that does not.

        The change may as well be the user's, so the other version is always saved first.
        """
        warn = self._job.change.warn
        for path, now in _contents(list(before)).items():
            name = self._relative(path)
            if now == (was := before[path]):
                continue
            if was is None and path not in expected:
                # It is the user's. `_hide_artefacts` names it among the files that appeared.
                continue
            saved = now is not None and self._reports.save_lock_file(os.path.basename(path), now)
            replace_if_unchanged(path, now, was, umask=self._job.umask)
            if was is None:
                warn(f"{id}: the install made {name}, which was moved to {saved}")
            else:
                other = f"; that version is in {saved}" if saved else ""
                warn(f"{id}: the install changed {name}, which was put back{other}")

    async def _set_aside_borrowed_venv(self, target: str) -> None:
        """A copied one still activates, and installs into, the one that it was copied from."""
        venv = f"{target}/{VENV}"
        if await read_in_thread(self._is_borrowed, venv):
            aside = f"{venv}.copied-{secrets.token_hex(3)}"
            await self._job.hide([self._relative(aside) + "/"], installed=True)
            await finish_in_thread(move_without_replacing, venv, aside)
            self._job.change.warn(f"{venv} was made for another folder, so it is now {aside}")

    def _is_borrowed(self, venv: str) -> bool:
        if os.path.islink(venv) or self._job.tree.tracked_beneath(self._relative(venv)):
            return False
        named = re.findall(r"VIRTUAL_ENV=(['\"]?/.*)", read_text(f"{venv}/bin/activate") or "")
        unquoted = re.compile(r"['\"\\]").sub
        is_relocatable = "relocatable = true" in (read_text(f"{venv}/pyvenv.cfg") or "")
        return bool(named) and not is_relocatable and unquoted("", named[-1]) != unquoted("", venv)

    async def _hide_artefacts(self) -> None:
        job = self._job
        now = await untracked_files(job.change.git, job.tree.location)
        new = sorted(set(now) - set(job.tree.untracked))
        known = {path: match[0] for path in new if (match := _ARTEFACT.match(path))}
        slashed = {name + ("" if name in known else "/") for name in known.values()}
        await job.hide(sorted(slashed), installed=True)
        if rest := [path for path in new if path not in known]:
            job.change.warn(
                f"these appeared during the installs, and are not ignored: {some_of(rest)}"
            )


def _contents(paths: list[str]) -> dict[str, bytes | None]:
    found: dict[str, bytes | None] = dict.fromkeys(paths)
    for path in paths:
        with contextlib.suppress(FileNotFoundError, IsADirectoryError):
            found[path] = Path(path).read_bytes()
    return found
