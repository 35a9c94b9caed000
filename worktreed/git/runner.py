"""Spawns git. Every call has a deadline and a clean environment, and a failure is an error."""

import contextlib
import os
import re
import shutil
import time
import weakref
from collections.abc import AsyncIterator, Container, Mapping, Sequence
from functools import partial
from typing import IO, Self

import anyio

from worktreed.base.errors import Code, Failure, operational
from worktreed.base.logs import log
from worktreed.base.programs import Finished, find_program, run_program
from worktreed.base.tasks import finish_in_thread
from worktreed.base.text import shell_word
from worktreed.base.tuning import read_tuning
from worktreed.git.location import Location

OLDEST_VERSION = (2, 39)
ANY_STATUS = range(-128, 256)
# For work that grows with the repository or runs the user's own hooks, such as a checkout.
LONG_DEADLINE_S = 3600
_SLOW_S = 2
# Counted by directory, so that a repository in which git hangs holds up no other.
_MAX_RUNNING_IN_DIRECTORY = 16
_LOCK_RETRIES_S = (0.05, 0.2, 0.5)

# These would point git at another repository, or change what our own arguments mean.
_REDIRECTS = frozenset(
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
# These change git's answers, so callers that differ in them never share a cache. PATH differs
# between most callers and seldom matters, so a worktree's cache judges it case by case.
_DECISIVE = (
    "HOME",
    "XDG_CONFIG_HOME",
    "SUDO_UID",
    "GIT_CONFIG",
    "GIT_ATTR",
    "GIT_CEILING_DIRECTORIES",
    "GIT_DISCOVERY_ACROSS_FILESYSTEM",
    "GIT_TEST_",
)
# English messages, which some errors are recognised by, and no prompt of any kind.
_ALWAYS = {
    "LANGUAGE": "en",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
}
_INVISIBLE = {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1"}
# These pass the working tree's files through the clean filters.
_FILTERING_COMMANDS = ("status", "diff-files", "diff-index", "hash-object", "add")
_LFS_SCRATCH = "WORKTREED_LFS_SCRATCH"

_versions: dict[tuple[str, int], tuple[int, int]] = {}
_turns = weakref.WeakValueDictionary[str, anyio.Semaphore]()


class GitFailure(Failure):
    def __init__(self, message: str, hint: str) -> None:
        super().__init__(Code.OPERATIONAL_ERROR, message, hint)


class Git:
    """git as one caller would run it."""

    version: tuple[int, int]

    def __init__(self, env: Mapping[str, str], umask: int = -1) -> None:
        self.env = {name: value for name, value in env.items() if name not in _REDIRECTS}
        self.umask = umask
        self.tuning = read_tuning(env)
        self.search_path = env.get("PATH", os.defpath)
        self._real_programs: dict[str, str | None] = {}
        if not (binary := find_program("git", self.search_path)):
            hint = "install git {}.{} or newer".format(*OLDEST_VERSION)
            raise operational("git not found on PATH", hint)
        self.binary = binary
        decisive = sorted(item for item in self.env.items() if item[0].startswith(_DECISIVE))
        self.fingerprint = (self.binary, *decisive)

    @classmethod
    async def checked(cls, env: Mapping[str, str], umask: int = -1) -> Self:
        git = cls(env, umask)
        key = (git.binary, os.stat(git.binary).st_mtime_ns)
        if key not in _versions:
            said = (await git.read("/", "version")).text
            found = re.search(r"(\d+)\.(\d+)", said)
            version = (int(found[1]), int(found[2])) if found else (0, 0)
            if version < OLDEST_VERSION:
                raise operational(
                    "git {}.{} or newer is needed, but {} says: {}".format(
                        *OLDEST_VERSION, git.binary, said
                    ),
                    "put a newer git first on PATH",
                )
            _versions[key] = version
        git.version = _versions[key]
        return git

    def set_search_path(self, search_path: str) -> None:
        """Copies that were made earlier keep the PATH that they had."""
        self.search_path, self.env = search_path, {**self.env, "PATH": search_path}
        self._real_programs = {}

    def real_program(self, name: str) -> str | None:
        """The file that this name led to on PATH when it was first asked for, links followed."""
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
    ) -> Finished:
        """Ask without taking a lock, touching the network or starting the user's fsmonitor.

        git-lfs stores every file that it is shown, and installs its hooks whenever it runs. So it
        is given a scratch folder for both, which it creates only if it does run.
        """
        run = partial(
            self.run, where, *args, stdin=stdin, config=config, env={**_INVISIBLE, **env},
            pass_fds=pass_fds, is_read=True,
        )  # fmt: skip
        # An object that is written needs its LFS content kept.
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
        # git-lfs names the folder if it is full or read-only. The answer matters more.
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
    ) -> Finished:
        """Given a Location, git is pinned to it: a lost `.git` file cannot send it upward."""
        if timeout is None:
            timeout = self.tuning.git_timeout
        settings = {"core.fsmonitor": "false", **config}
        options = [word for item in settings.items() for word in ("-c", "=".join(item))]
        umask = self.umask
        if lfs_scratch:
            # Other users can read a command line, and could make that folder before git-lfs does.
            options += [
                f"--config-env={key}={_LFS_SCRATCH}" for key in ("lfs.storage", "core.hooksPath")
            ]
            env, umask = {**env, _LFS_SCRATCH: lfs_scratch}, 0o077
        cwd = str(where)
        if isinstance(where, Location):
            options.append(f"--git-dir={where.git_dir}")
            if where.root:
                options.append(f"--work-tree={where.root}")
        command = args[0]
        started = time.monotonic()
        try:
            async with _turn_in(cwd, timeout) if is_read else contextlib.nullcontext():
                # With -C, it is git that waits on a hung mount, and not the spawning thread.
                finished = await run_program(
                    [self.binary, "-C", cwd, *options, *args],
                    env={**self.env, **_ALWAYS, **env},
                    timeout=timeout,
                    stdin=stdin,
                    umask=umask,
                    pass_fds=pass_fds,
                )
        except TimeoutError:
            raise GitFailure(
                f"git {command} did not finish in {timeout:g} s in {cwd}",
                "look for a hung mount, hook or filter, or raise WORKTREED_GIT_TIMEOUT",
            ) from None
        except OSError as error:
            raise GitFailure(
                f"cannot run {self.binary}: {error.strerror}", "check that git works in a shell"
            ) from None
        if (elapsed := time.monotonic() - started) > _SLOW_S:
            log.info("git.slow", command=command, path=cwd, seconds=round(elapsed, 1))
        if finished.status not in ok:
            raise failure_of(finished, command, cwd)
        return finished

    async def run_despite_locks(
        self, where: Location | str, *args: str, ok: Container[int] = (0,)
    ) -> Finished:
        """For a quick write that another git's lock file may turn away for a moment."""
        for pause in _LOCK_RETRIES_S:
            finished = await self.run(where, *args, ok=ANY_STATUS)
            if finished.status == 0 or b"lock" not in finished.stderr:
                break
            await anyio.sleep(pause)
        if finished.status not in ok:
            raise failure_of(finished, args[0], str(where))
        return finished


@contextlib.asynccontextmanager
async def _turn_in(directory: str, timeout: float) -> AsyncIterator[None]:
    """A thousand requests must not become a thousand processes. Raises TimeoutError."""
    if (turns := _turns.get(directory)) is None:
        turns = _turns[directory] = anyio.Semaphore(_MAX_RUNNING_IN_DIRECTORY, fast_acquire=True)
    with anyio.fail_after(timeout):
        await turns.acquire()
    try:
        yield
    finally:
        turns.release()


def failure_of(finished: Finished, command: str, cwd: str) -> GitFailure:
    if b"safe.directory" in finished.stderr:
        return GitFailure(
            f"git refuses the repository at {cwd}: another user owns it, "
            "and it is not listed in safe.directory",
            f"if you trust it, `git -C {shell_word(cwd)} status` shows the setting to add",
        )
    return GitFailure(
        f"git {command} failed in {cwd}: {finished.complaint}",
        "mend what git reports, then try again",
    )


def records(output: bytes) -> list[str]:
    """The fields of `-z` output. Bytes that are not UTF-8 survive as surrogates."""
    return os.fsdecode(output).split("\0")[:-1]
