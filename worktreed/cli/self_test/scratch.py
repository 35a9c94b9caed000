"""Makes the private place in which the self-test runs, and takes it away again.

It has its own HOME, state, git config and daemon, so nothing of the user's is read or changed.
"""

import contextlib
import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field

from worktreed.base.disk_spelling import real_path
from worktreed.base.errors import Failure, operational_failure
from worktreed.cli import daemon_control
from worktreed.install.native_client import installed_client
from worktreed.lifecycle.directory_trees import delete_tree

TIMEOUT_S = 120
_PREFIX = "worktreed-self-test-"
_DROPPED_PREFIXES = ("GIT_", "XDG_", "WORKTREED_NO_DAEMON")
_GIT_CONFIG = """\
[user]
name = Self-test
email = self-test@example.com
[maintenance]
auto = false
[gc]
auto = 0
"""


class Interrupted(Exception):
    """Raised between two programs, once a signal has asked the self-test to stop."""


@dataclass
class Scratch:
    """The folders of one run. `signals` holds those that have arrived."""

    root: str
    socket_folder: str
    signals: list[int] = field(default_factory=list)

    @property
    def repo(self) -> str:
        return f"{self.root}/repo"

    def git(self, *args: str, cwd: str | None = None) -> str:
        return self._run("git", args, cwd)

    def worktreectl(self, *args: str) -> str:
        """Run the installed client, so that the native one is tested if it was built."""
        return self._run(installed_client() or "worktreectl", args, self.repo)

    def stop_if_interrupted(self) -> None:
        if self.signals:
            raise Interrupted

    def _run(self, program: str, args: tuple[str, ...], cwd: str | None) -> str:
        self.stop_if_interrupted()
        command = " ".join([os.path.basename(program), *args])
        try:
            # In its own session, the program does not get Ctrl-C. It always finishes, and so cannot
            # start a daemon or write a file after the clean-up.
            done = subprocess.run(
                [program, *args],
                cwd=cwd or self.repo,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=TIMEOUT_S,
                start_new_session=True,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise step_failure(f"`{command}` did not end in {TIMEOUT_S} s") from None
        if done.returncode:
            said = " ".join(os.fsdecode(done.stderr or done.stdout).split())
            raise step_failure(f"`{command}` exited with {done.returncode}: {said}")
        return os.fsdecode(done.stdout)


def step_failure(message: str) -> Failure:
    return operational_failure(message, "please report this, with the whole output")


@contextlib.contextmanager
def open_scratch() -> Iterator[Scratch]:
    """Point this process's environment at a new scratch place, for as long as the block runs.

    When the block ends, the scratch daemon is stopped and the folders are deleted. A signal cannot
    cut that short, because it is only recorded.
    """
    with contextlib.ExitStack() as cleanups:
        signals: list[int] = []
        for signum in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            previous = signal.signal(signum, lambda number, _frame: signals.append(number))
            cleanups.callback(signal.signal, signum, previous)
        root = cleanups.enter_context(_new_folder(None))
        # TMPDIR may be too long for a socket's path, or on a disk that cannot hold a socket.
        runtime = os.environ.get("XDG_RUNTIME_DIR", "")
        socket_parent = runtime if os.access(runtime, os.W_OK) and len(runtime) < 50 else "/tmp"
        scratch = Scratch(root, cleanups.enter_context(_new_folder(socket_parent)), signals)
        for name in ("repo", "home", "tmp"):
            os.mkdir(f"{root}/{name}")
        with open(f"{root}/home/.gitconfig", "x") as config:
            config.write(_GIT_CONFIG)
        cleanups.callback(_set_environment, dict(os.environ))
        _set_environment(_private_environment(scratch))
        cleanups.callback(daemon_control.stop)
        yield scratch


@contextlib.contextmanager
def _new_folder(parent: str | None) -> Iterator[str]:
    folder = real_path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
    try:
        yield folder
    finally:
        delete_tree(folder)


def _private_environment(scratch: Scratch) -> dict[str, str]:
    """Keep what chooses the programs and the cache's back end, and replace every place."""
    home = f"{scratch.root}/home"
    kept = {
        name: value
        for name, value in os.environ.items()
        if name == "GIT_EXEC_PATH" or not name.startswith(_DROPPED_PREFIXES)
    }
    return {
        **kept,
        "HOME": home,
        "XDG_STATE_HOME": f"{home}/state",
        "TMPDIR": f"{scratch.root}/tmp",
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_CEILING_DIRECTORIES": scratch.root,
        "WORKTREED_SOCKET": f"{scratch.socket_folder}/socket",
        # The scratch repository is small, but should be refreshed in the way that a large one is.
        "WORKTREED_PARTIAL_FILES": "0",
    }


def _set_environment(variables: dict[str, str]) -> None:
    os.environ.clear()
    os.environ.update(variables)
