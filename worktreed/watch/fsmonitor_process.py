"""Runs git's fsmonitor daemon for one worktree, for no longer than our own daemon lives.

The monitor runs beneath a shell, in a process group that holds only those two. The shell ends the
group when its input is closed, which the kernel does even if our daemon is killed. So no pid has
to be stored or signalled, and a monitor that someone else started can never be stopped by mistake.
"""

import contextlib
import os
import stat
import subprocess

import anyio
from anyio.abc import Process

from worktreed.base.deleting import remove_empty_folders
from worktreed.base.disk_spelling import real_path
from worktreed.base.programs import ProgramResult
from worktreed.git.location import Location
from worktreed.git.runner import Git
from worktreed.git.worktrees import linked_worktree_path
from worktreed.watch.fsmonitor_protocol import (
    SOCKET_NAME,
    MonitorError,
    NoMonitor,
    connect_to_monitor,
)
from worktreed.watch.stat_probe import directory_identity

# The shell gives up its stderr, so that the end of that stream tells us that git has ended. SIGCONT
# lets a suspended monitor act on the SIGTERM.
_SHELL_SCRIPT = (
    '"$@" </dev/null & exec 2>/dev/null; trap "" TERM; read _; kill -TERM 0; kill -CONT 0; wait'
)
_STOP_TIMEOUT_S = 2
_KEPT_ERROR_BYTES = 4000


# These are the monitors that this daemon has started, and that have not ended.
_running: "set[MonitorProcess]" = set()


class MonitorProcess:
    """One run of a monitor. `ended` is set once it is gone, and `error` then says why."""

    def __init__(self, git: Git, location: Location) -> None:
        self.ended = anyio.Event()
        self.error = "it was stopped"
        self._git = git
        self._location = location
        self._scope = anyio.CancelScope()
        self._git_dir_identity = directory_identity(location.git_dir)
        self._folder = _folder_of(location)
        _running.add(self)

    def has_socket_of(self, location: Location) -> bool:
        return self._git_dir_identity == directory_identity(location.git_dir)

    def watches(self, location: Location) -> bool:
        return self._folder == _folder_of(location)

    def has_lost_its_folder(self) -> bool:
        return not self.watches(self._location)

    def stop(self) -> None:
        self._scope.cancel()

    async def run(self) -> None:
        """Run the monitor until it ends, `stop` is called or this task is cancelled."""
        try:
            with self._scope:
                await anyio.lowlevel.checkpoint_if_cancelled()
                with anyio.CancelScope(shield=True):
                    shell = await self._start()
                try:
                    self.error = await _last_words(shell)
                finally:
                    with anyio.move_on_after(_STOP_TIMEOUT_S, shield=True):
                        assert shell.stdin
                        await shell.stdin.aclose()
                        await shell.wait()
                    _delete_leftovers(self._location.git_dir)
        except OSError as error:
            self.error = error.strerror or str(error)
        finally:
            _running.discard(self)
            self.ended.set()

    async def _start(self) -> Process:
        # Neither process may have its directory in a worktree, or it would count as someone who
        # works there. git moves to HOME, which can be a worktree, so HOME is the root too.
        return await anyio.open_process(
            [
                *("/bin/sh", "-c", _SHELL_SCRIPT, "worktreed-fsmonitor", self._git.binary),
                f"--git-dir={self._location.git_dir}",
                f"--work-tree={self._location.require_root()}",
                *("fsmonitor--daemon", "run", "--no-detach", "--ipc-threads=2"),
            ],
            stdout=subprocess.DEVNULL,
            cwd="/",
            env={**self._git.env, "LANGUAGE": "en", "HOME": "/"},
            start_new_session=True,
        )


def _folder_of(location: Location) -> object:
    return location.root, directory_identity(location.require_root())


async def require_own_socket(location: Location) -> None:
    """Raise MonitorError if the monitor on this checkout's socket may watch another folder.

    The socket is in the git directory, and the protocol does not name the folder. A linked worktree
    that was copied, or moved without git, shares its git directory with the old path.
    """
    if location.linked:
        recorded = None
        with contextlib.suppress(OSError):
            recorded = linked_worktree_path(location.git_dir)
        if not recorded or real_path(recorded) != location.root:
            raise MonitorError("git has another folder on record for this worktree")
    for monitor in tuple(_running):
        if monitor.has_socket_of(location) and not monitor.watches(location):
            if not monitor.has_lost_its_folder():
                raise MonitorError("git's fsmonitor watches another folder of this git directory")
            monitor.stop()
            await monitor.ended.wait()


async def _last_words(shell: Process) -> str:
    """Wait for git to end, and return the end of what it wrote to stderr."""
    assert shell.stderr
    said = b""
    async for chunk in shell.stderr:
        said = (said + chunk)[-_KEPT_ERROR_BYTES:]
    return ProgramResult(1, b"", said).error_summary if said.strip() else "it gave no reason"


def _delete_leftovers(git_dir: str) -> None:
    """Delete a monitor's socket and its empty folders, unless another monitor is using them."""
    try:
        connect_to_monitor(git_dir).close()
    except NoMonitor:
        with contextlib.suppress(OSError):
            if stat.S_ISSOCK(os.lstat(path := f"{git_dir}/{SOCKET_NAME}").st_mode):
                os.unlink(path)
        folder = f"{git_dir}/fsmonitor--daemon"
        remove_empty_folders([f"{folder}/cookies", folder])
    except (MonitorError, OSError):
        return
