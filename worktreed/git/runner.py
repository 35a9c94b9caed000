"""Runs git. Every call has a timeout and a cleaned environment, and raises if git fails."""

import contextlib
import os
import re
import time
import weakref
from collections.abc import AsyncIterator, Container, Iterable, Mapping, Sequence
from functools import partial
from typing import IO, TYPE_CHECKING, Self

import anyio

from worktreed.base.errors import Code, Failure, operational_failure
from worktreed.base.late_imports import LateModule
from worktreed.base.logs import log
from worktreed.base.programs import ProgramResult, find_program, run_program
from worktreed.base.tasks import finish_in_thread
from worktreed.base.text import shell_word
from worktreed.base.tuning import read_tuning
from worktreed.git.location import Location

if TYPE_CHECKING:
    import shutil
else:
    shutil = LateModule("shutil")

MIN_VERSION = (2, 39)
# Pass this as `ok` to accept every exit status.
ANY_STATUS = range(-128, 256)
# This timeout is for work that grows with the repository or runs the user's own hooks, such as a
# checkout.
LONG_TIMEOUT_S = 3600
# git matches every entry against every pathspec, so beyond this number it is quicker to give none.
MAX_PATHSPECS = 200
_LOG_IF_SLOWER_S = 2
# The limit applies to each directory, so that a repository in which git hangs delays no other.
_MAX_RUNNING_IN_DIRECTORY = 16
_LOCK_RETRIES_S = (0.05, 0.2, 0.5)

# These variables are removed, because they would point git at another repository, or change what
# our own arguments mean.
_REMOVED_VARIABLES = frozenset(
    "GIT_" + name
    for name in (
        "DIR",
        "WORK_TREE",
        "IMPLICIT_WORK_TREE",
        "COMMON_DIR",
        "INDEX_FILE",
        "OBJECT_DIRECTORY",
        "ALTERNATE_OBJECT_DIRECTORIES",
        "QUARANTINE_PATH",
        "NAMESPACE",
        "PREFIX",
        "INTERNAL_SUPER_PREFIX",
        "CONFIG",
        "GRAFT_FILE",
        "SHALLOW_FILE",
        "NO_REPLACE_OBJECTS",
        "REPLACE_REF_BASE",
        "REFLOG_ACTION",
        "LITERAL_PATHSPECS",
        "GLOB_PATHSPECS",
        "NOGLOB_PATHSPECS",
        "ICASE_PATHSPECS",
    )
)
# Variables with these prefixes change git's answers, so callers that differ in them never share a
# cache. PATH is left out: it differs between most callers and seldom matters, so a worktree's cache
# judges it case by case.
_FINGERPRINT_PREFIXES = (
    "HOME",
    "XDG_CONFIG_HOME",
    "SUDO_UID",
    "GIT_CONFIG",
    "GIT_ATTR",
    "GIT_CEILING_DIRECTORIES",
    "GIT_DISCOVERY_ACROSS_FILESYSTEM",
    "GIT_TEST_",
)
# These variables turn off every kind of prompt, and select English messages, because some errors
# are recognised by their text.
_FORCED_ENV = {
    "LANGUAGE": "en",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
}
_READ_ONLY_ENV = {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1"}
# These commands pass the working tree's files through the clean filters.
_FILTERING_COMMANDS = (
    "status",
    "diff",
    "diff-files",
    "diff-index",
    "hash-object",
    "add",
    "update-index",
)
_LFS_SCRATCH_VARIABLE = "WORKTREED_LFS_SCRATCH"

_versions: dict[tuple[str, int], tuple[int, int]] = {}
_slots = weakref.WeakValueDictionary[str, anyio.Semaphore]()


class GitFailure(Failure):
    """Raised when git could not be started, timed out or exited with an unexpected status."""

    def __init__(self, message: str, hint: str) -> None:
        super().__init__(Code.OPERATIONAL_ERROR, message, hint)


class Git:
    """Runs git as one caller would, with that caller's environment, PATH and umask.

    `fingerprint` consists of the git binary and the variables that change git's answers. Callers
    with equal fingerprints can share a cache.
    """

    version: tuple[int, int]

    def __init__(self, env: Mapping[str, str], umask: int = -1) -> None:
        self.env = {name: value for name, value in env.items() if name not in _REMOVED_VARIABLES}
        self.umask = umask
        self.tuning = read_tuning(env)
        self.search_path = env.get("PATH", os.defpath)
        self._real_programs: dict[str, str | None] = {}
        if not (binary := find_program("git", self.search_path)):
            hint = "install git {}.{} or newer".format(*MIN_VERSION)
            raise operational_failure("git not found on PATH", hint)
        self.binary = binary
        relevant = sorted(
            item for item in self.env.items() if item[0].startswith(_FINGERPRINT_PREFIXES)
        )
        self.fingerprint = (self.binary, *relevant)

    @classmethod
    async def checked(cls, env: Mapping[str, str], umask: int = -1) -> Self:
        """Create a Git and set its `version`. Raise a Failure if that version is too old."""
        git = cls(env, umask)
        key = (git.binary, os.stat(git.binary).st_mtime_ns)
        if key not in _versions:
            output = (await git.read("/", "version")).text
            found = re.search(r"(\d+)\.(\d+)", output)
            version = (int(found[1]), int(found[2])) if found else (0, 0)
            if version < MIN_VERSION:
                raise operational_failure(
                    "git {}.{} or newer is needed, but {} says: {}".format(
                        *MIN_VERSION, git.binary, output
                    ),
                    "put a newer git first on PATH",
                )
            _versions[key] = version
        git.version = _versions[key]
        return git

    def set_search_path(self, search_path: str) -> None:
        """Change PATH for this object only. Copies that were made earlier keep their PATH."""
        self.search_path, self.env = search_path, {**self.env, "PATH": search_path}
        self._real_programs = {}

    def real_program(self, name: str) -> str | None:
        """Return the real path of a program on PATH, as it was at the first call for that name."""
        if name not in self._real_programs:
            found = find_program(name, self.search_path)
            self._real_programs[name] = found and os.path.realpath(found)
        return self._real_programs[name]

    async def read(
        self,
        where: Location | str,
        *args: str,
        ok: Container[int] = (0,),
        stdin: bytes = b"",
        config: Mapping[str, str] = {},
        env: Mapping[str, str] = {},
        pass_fds: Sequence[int] = (),
    ) -> ProgramResult:
        """Run a query without taking a lock, using the network or starting the user's fsmonitor.

        git-lfs stores every file that it is shown, and installs its hooks whenever it runs. So
        git-lfs is given a scratch folder for both, which it creates only if it does run.
        """
        run = partial(
            self.run, where, *args, stdin=stdin, config=config, env={**_READ_ONLY_ENV, **env},
            pass_fds=pass_fds, is_read=True,
        )  # fmt: skip
        # With -w, git writes an object, whose LFS content must be kept in the real store.
        if args[0] not in _FILTERING_COMMANDS or "-w" in args:
            return await run(ok=ok)
        temporary = os.path.join("/", self.env.get("TMPDIR") or "/tmp")
        scratch = os.path.normpath(f"{temporary}/worktreed-lfs-{os.urandom(12).hex()}")
        try:
            finished = await run(ok=ANY_STATUS, lfs_scratch=scratch)
        finally:
            if os.path.exists(scratch):
                with anyio.CancelScope(shield=True):
                    await finish_in_thread(partial(shutil.rmtree, scratch, ignore_errors=True))
        # git-lfs names the scratch folder in its error if the folder is full or read-only. The
        # answer matters more than leaving no trace, so git runs again without that folder.
        if os.fsencode(scratch) in finished.stderr:
            return await run(ok=ok)
        if finished.status not in ok:
            raise failure_of(finished, args[0], str(where))
        return finished

    async def run(
        self,
        where: Location | str,
        *args: str,
        ok: Container[int] = (0,),
        stdin: bytes | IO[bytes] = b"",
        config: Mapping[str, str] = {},
        env: Mapping[str, str] = {},
        timeout: float | None = None,
        pass_fds: Sequence[int] = (),
        is_read: bool = False,
        lfs_scratch: str | None = None,
        stdout_to: IO[bytes] | None = None,
    ) -> ProgramResult:
        """Run git, and raise GitFailure unless its exit status is in `ok`.

        If `where` is a Location, git is told its directories explicitly. A missing `.git` file then
        cannot make git search upward and find another repository.
        """
        if timeout is None:
            timeout = self.tuning.git_timeout
        settings = {"core.fsmonitor": "false", **config}
        options = [word for item in settings.items() for word in ("-c", "=".join(item))]
        umask = self.umask
        if lfs_scratch:
            # The path goes in the environment, because other users can read a command line, and
            # could create that folder before git-lfs does.
            options += [
                f"--config-env={key}={_LFS_SCRATCH_VARIABLE}"
                for key in ("lfs.storage", "core.hooksPath")
            ]
            env, umask = {**env, _LFS_SCRATCH_VARIABLE: lfs_scratch}, 0o077
        cwd = str(where)
        if isinstance(where, Location):
            options.append(f"--git-dir={where.git_dir}")
            # For an admin directory alone, git would otherwise try to enter the folder that
            # `core.worktree` names, which may be gone.
            if where.root or where.linked:
                options.append(f"--work-tree={where}")
        command = args[0]
        started = time.monotonic()
        try:
            async with _process_slot(cwd, timeout) if is_read else contextlib.nullcontext():
                # With -C, it is git that waits on a hung mount, and not the spawning thread.
                finished = await run_program(
                    [self.binary, "-C", cwd, *options, *args],
                    env={**self.env, **_FORCED_ENV, **env},
                    timeout=timeout,
                    stdin=stdin,
                    umask=umask,
                    pass_fds=pass_fds,
                    stdout_to=stdout_to,
                )
        except TimeoutError:
            raise GitFailure(
                f"git {command} did not finish in {timeout:g} s in {cwd}",
                "check whether a mount, hook or filter is hanging, or raise WORKTREED_GIT_TIMEOUT",
            ) from None
        except OSError as error:
            raise GitFailure(
                f"cannot run {self.binary}: {error.strerror}", "check that git works in a shell"
            ) from None
        if (elapsed := time.monotonic() - started) > _LOG_IF_SLOWER_S:
            log.info("git.slow", command=command, path=cwd, seconds=round(elapsed, 1))
        if finished.status not in ok:
            raise failure_of(finished, command, cwd)
        return finished

    async def run_despite_locks(
        self, where: Location | str, *args: str, ok: Container[int] = (0,)
    ) -> ProgramResult:
        """Run a quick write, and retry it briefly while another git's lock file is in the way."""
        finished = await self.run(where, *args, ok=ANY_STATUS)
        for pause_s in _LOCK_RETRIES_S:
            if finished.status == 0 or b"lock" not in finished.stderr:
                break
            await anyio.sleep(pause_s)
            finished = await self.run(where, *args, ok=ANY_STATUS)
        if finished.status not in ok:
            raise failure_of(finished, args[0], str(where))
        return finished


@contextlib.asynccontextmanager
async def _process_slot(directory: str, timeout: float) -> AsyncIterator[None]:
    """Wait until another git may run in the directory, or raise TimeoutError.

    The limit keeps a thousand requests from becoming a thousand processes.
    """
    if (slots := _slots.get(directory)) is None:
        slots = _slots[directory] = anyio.Semaphore(_MAX_RUNNING_IN_DIRECTORY, fast_acquire=True)
    try:
        slots.acquire_nowait()
    except anyio.WouldBlock:
        with anyio.fail_after(timeout):
            await slots.acquire()
    try:
        yield
    finally:
        slots.release()


def failure_of(finished: ProgramResult, command: str, cwd: str) -> GitFailure:
    if b"safe.directory" in finished.stderr:
        return GitFailure(
            f"git refuses the repository at {cwd}: another user owns it, "
            "and it is not listed in safe.directory",
            f"if you trust it, `git -C {shell_word(cwd)} status` shows the setting to add",
        )
    return GitFailure(
        f"git {command} failed in {cwd}: {finished.error_summary}",
        "fix the problem that git reports, then try again",
    )


def split_nul(output: bytes) -> list[str]:
    """Split `-z` output into its fields. Bytes that are not UTF-8 are kept as surrogates."""
    return os.fsdecode(output).split("\0")[:-1]


def join_nul(fields: Iterable[str]) -> bytes:
    """Return the input for a git command that is given `-z`. This is the reverse of `split_nul`."""
    return os.fsencode("".join(f"{field}\0" for field in fields))


def join_lines(lines: Iterable[str]) -> bytes:
    """Return the input for a git command that reads one object or revision from each line."""
    return os.fsencode("".join(f"{line}\n" for line in lines))
