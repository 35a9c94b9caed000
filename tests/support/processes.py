"""Processes outside the suite's own tree, so that no agent that runs the suite is above them."""

import contextlib
import ctypes
import json
import os
import select
import shlex
import signal
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

DEADLINE_S = 60

# The subshell waits until its parent has exited, then runs the command and notes its status.
_ORPHANED = 'exec 3<&0; { read _ <&3; (cd "$WHERE" && exec "$@") <&3 3<&-; echo $? > "$0"; } &'


@dataclass
class Ran:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    def values(self, key):
        """Of the KEY=value lines with this key."""
        lines = self.stdout.split("\n")
        return [line.partition("=")[2] for line in lines if line.startswith(key + "=")]

    @property
    def verdict(self):
        (verdict,) = self.values("VERDICT")
        assert self.status == 0, self
        return verdict

    @property
    def code(self):
        """The error's code. Progress and warnings may come before it."""
        said = [line for line in self.stderr.splitlines() if line.partition(":")[0].isupper()]
        return said[0].partition(":")[0] if said else None


def detach(argv, cwd, env, status_file=os.devnull):
    process = subprocess.Popen(
        ["/bin/sh", "-c", _ORPHANED, status_file, *argv],
        cwd="/",
        env={**env, "WHERE": str(cwd)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    process.wait()
    process.stdin.write(b"\n")
    process.stdin.flush()
    return process


def open_pidfd(pid):
    """conda's Python has no `os.pidfd_open`. The call has this number on every architecture."""
    if (fd := ctypes.CDLL(None, use_errno=True).syscall(434, pid, 0)) < 0:
        raise OSError(ctypes.get_errno(), f"no pidfd for {pid}")
    return fd


def wait_for_exit(pid):
    with contextlib.suppress(ProcessLookupError):
        fd = open_pidfd(pid)
        try:
            assert select.select([fd], [], [], DEADLINE_S)[0], f"pid {pid} is still running"
        finally:
            os.close(fd)


def is_running(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


class StandIn:
    """A shell that runs what it is told, as an agent runs its tools."""

    def __init__(self, argv, cwd, box):
        self._box, self.env = box, box.environment()
        self._process = detach(argv, cwd, self.env)
        self.pid = int(self.tell("echo $$"))

    def tell(self, line):
        """Send a line of shell that prints one line, and return that."""
        self._process.stdin.write(os.fsencode(line + "\n"))
        self._process.stdin.flush()
        assert select.select([self._process.stdout], [], [], DEADLINE_S)[0], line
        return self._process.stdout.readline().decode().strip()

    def ctl(self, *args):
        self._box.fork_daemon_for(args, self.env)
        with tempfile.TemporaryDirectory(dir=self._box.root) as scratch:
            command = shlex.join(["worktreectl", *map(str, args)])
            status = self.tell(f"{command} </dev/null >{scratch}/out 2>{scratch}/err; echo $?")
            return Ran(int(status), *(Path(scratch, name).read_text() for name in ("out", "err")))

    def move_to(self, directory):
        assert self.tell(f"cd {shlex.quote(str(directory))}; echo $?") == "0"

    def spawn(self, program="/bin/sh", cwd="."):
        """Start a child shell that waits, and return its pid once it is running."""
        waits = "echo $$; exec >/dev/null; while sleep 600; do :; done"
        return int(self.tell(f"(cd {cwd} && exec {program} -c '{waits}') &"))

    def kill(self):
        if self._process.stdin.closed:
            return
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        wait_for_exit(self.pid)
        for pipe in (self._process.stdin, self._process.stdout, self._process.stderr):
            pipe.close()


@contextlib.contextmanager
def stopped(child):
    child.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, child.pid, os.WSTOPPED)
    yield
    child.send_signal(signal.SIGCONT)
