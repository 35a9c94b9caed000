"""A private world for one test: its own HOME, XDG directories, socket and repositories."""

import contextlib
import fcntl
import glob
import json
import os
import select
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from tests.support.client import Client
from tests.support.nursery import Forked
from tests.support.processes import DEADLINE_S, Ran, StandIn, detach, wait_for_exit

BIN = Path(sys.executable).parent
PYTHON_CLIENT = BIN / "worktreectl-python"
CLIENT_ENTRY = "tests.support.installed_client"
GIT = shutil.which("git")
# `make test-tools` installs a git here that has the fsmonitor daemon on Linux.
NEW_GIT = Path(__file__).parents[2] / ".venv/git/bin/git"
_FORMATS = {name: value for name, value in os.environ.items() if name.startswith("GIT_DEFAULT_")}
# `make test-portable` runs the product with the code that it runs on a Mac.
IS_PORTABLE = os.environ.get("TEST_SYSTEM") == "portable"
_PORTABLE = {
    "WORKTREED_SYSTEM": "portable",
    "WORKTREED_WATCHER": "fsmonitor",
    # A loaded machine could miss the usual deadline, and tests that count refreshes would fail.
    "WORKTREED_FSMONITOR_TIMEOUT": str(DEADLINE_S),
}


def days_ago(days):
    """An environment in which git stamps its commits and reflogs that long ago."""
    stamp = f"{int(time.time() - days * 86400)} +0000"
    return {"GIT_AUTHOR_DATE": stamp, "GIT_COMMITTER_DATE": stamp}


def write(path, content="content\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(os.fsencode(content))
    return path


def script(path, body):
    write(path, f"#!/bin/sh\n{body}\n").chmod(0o755)
    return path


def _variables(tuning):
    return {f"WORKTREED_{name.upper()}": value for name, value in tuning.items()}


def damage_database(path):
    """Between two of the daemon's transactions, or one of them would write over the damage."""
    with contextlib.closing(sqlite3.connect(path, timeout=DEADLINE_S)) as database:
        database.execute("BEGIN EXCLUSIVE")
        write(path, "rubbish" * 1000)


def _new_folder(parent=None):
    # Not pytest's tmp_path, which is too long for a socket.
    return Path(tempfile.mkdtemp(prefix="wt-", dir=parent)).resolve()


def _remove_folder(folder):
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        subprocess.run(["chmod", "-R", "u+rwX", folder], check=False, capture_output=True)
        shutil.rmtree(folder, ignore_errors=True)


class Sandbox:
    """`root` holds the repositories, and `private` holds HOME, the socket and the gates.

    They are one folder, unless `parent` puts the repositories on another kind of disk.
    """

    parent = None

    def __init__(self):
        self.private = _new_folder()
        self.root = _new_folder(self.parent) if self.parent else self.private
        self.home = self.private / "home"
        self.socket = self.private / "run/worktreed/socket"
        self.state = self.home / "state/worktreed"
        for directory in (self.home, self.private / "run", self.private / "tmp"):
            directory.mkdir()
        self.env = {
            "HOME": str(self.home),
            "XDG_CONFIG_HOME": str(self.home / "config"),
            "XDG_STATE_HOME": str(self.home / "state"),
            "XDG_CACHE_HOME": str(self.home / "cache"),
            "XDG_DATA_HOME": str(self.home / "data"),
            "XDG_RUNTIME_DIR": str(self.private / "run"),
            "TMPDIR": str(self.private / "tmp"),
            "PATH": f"{BIN}:{Path(GIT).parent}:/usr/local/bin:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "TZ": "UTC",
            "GIT_CONFIG_SYSTEM": str(self.home / "system-gitconfig"),
            "GIT_CEILING_DIRECTORIES": str(self.root.parent),
            # A loaded machine could miss the usual deadlines. A test of one sets it itself.
            "WORKTREED_HOOK_TIMEOUT": str(DEADLINE_S),
            "WORKTREED_TASK_TIMEOUT": str(DEADLINE_S),
            **_FORMATS,
            **(_PORTABLE if IS_PORTABLE else {}),
        }
        write(
            self.home / ".gitconfig",
            "[user]\nname = Test\nemail = test@example.com\n[init]\ndefaultBranch = main\n"
            '[protocol "file"]\nallow = always\n[maintenance]\nauto = false\n[gc]\nauto = 0\n',
        )
        # The git that is first on PATH, unless a test puts a script in front of it.
        self.real_git = GIT
        # Off where a test is about how the programs start.
        self.forks = True
        # On where a test simulates a bug. Otherwise a crash in the log fails the test.
        self.expects_crashes = False
        self._cleanups = contextlib.ExitStack()
        self.defer = self._cleanups.callback

    def close(self):
        self._cleanups.close()
        # A test may have moved the socket.
        for depth in range(3):
            for lock in glob.glob(f"{self.private}/{'*/' * depth}*.start"):
                self.wait_for_start(lock)
        # Daemons that the shim started are nobody's children, but each logs its pid.
        for pid in [event["pid"] for event in self.log("daemon.started")]:
            with contextlib.suppress(psutil.Error):
                if psutil.Process(pid).environ().get("HOME") == str(self.home):
                    os.kill(pid, signal.SIGKILL)
                    wait_for_exit(pid)
        crashes = [event for event in self.log() if event["event"].endswith(".crashed")]
        for folder in {self.root, self.private}:
            _remove_folder(folder)
        assert self.expects_crashes or not crashes, crashes[0].get("exception")

    def wait_for_start(self, lock=None):
        """A first command leaves a daemon starting behind it, under a lock beside the socket."""
        with contextlib.suppress(OSError), open(lock or f"{self.socket}.start") as held:
            fcntl.flock(held, fcntl.LOCK_EX)

    def log(self, event=None):
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            # A line that is still being written has no end yet, and is left out.
            *lines, _ = (self.state / "worktreed.log").read_bytes().split(b"\n")
            return [found for found in map(json.loads, lines) if event in (None, found["event"])]
        return []

    def environment(self, changes=None):
        """None removes a variable."""
        merged = {**self.env, **(changes or {})}
        return {name: str(value) for name, value in merged.items() if value is not None}

    def run(self, *argv, cwd=None, env=None, stdin="", check=True):
        done = subprocess.run(
            argv,
            cwd=cwd or self.root,
            env=self.environment(env),
            input=os.fsencode(stdin),
            capture_output=True,
            timeout=DEADLINE_S,
            check=False,
        )
        ran = Ran(done.returncode, os.fsdecode(done.stdout), os.fsdecode(done.stderr))
        assert not check or ran.status == 0, ran
        return ran

    def git(self, cwd, *args, **options):
        return self.run("git", *args, cwd=cwd, **options).stdout.removesuffix("\n")

    def ctl(self, cwd, *args, env=None):
        """Run worktreectl as a person would: with no agent above it, whoever runs the suite."""
        if self.forks:
            self.fork_daemon_for(args, self.environment(env))
            ran = self.run_forked(CLIENT_ENTRY, BIN / "worktreectl", *args, cwd=cwd, env=env)
        else:
            ran = self.run_detached("worktreectl", *args, cwd=cwd, env=env)
        assert "Traceback" not in ran.stderr, ran.stderr
        return ran

    def run_detached(self, *argv, cwd, env=None):
        with tempfile.NamedTemporaryFile("r", dir=self.private) as status:
            process = detach(argv, cwd, self.environment(env), status.name)
            stdout, stderr = process.communicate(timeout=DEADLINE_S)
            return Ran(int(status.read()), os.fsdecode(stdout), os.fsdecode(stderr))

    def run_forked(self, entry, *argv, cwd, env=None):
        with contextlib.ExitStack() as stack:
            streams = [
                stack.enter_context(tempfile.TemporaryFile(dir=self.private)) for _ in range(3)
            ]
            process = Forked(entry, argv, cwd, self.environment(env), streams)
            stack.callback(process.close)
            status = process.wait()
            said = (Path(f"/proc/self/fd/{each.fileno()}").read_bytes() for each in streams[1:])
            return Ran(status, *map(os.fsdecode, said))

    def fork_daemon(self, env, entry="worktreed.server.main", *args):
        reading, writing = os.pipe()
        with open(os.devnull, "r+b") as nothing, open(writing, "wb") as stderr:
            process = Forked(
                entry, [BIN / "worktreed", *args], "/", env, [nothing, nothing, stderr]
            )
        said = self._cleanups.enter_context(open(reading, "rb"))  # noqa: SIM115
        self.defer(process.close)
        return process, said.readline()

    def fork_daemon_for(self, args, env):
        """Stands in for the start that this command line would otherwise make."""
        is_local = {"--no-daemon", "daemon", "install", "uninstall"}.intersection(args)
        is_usual = env.get("XDG_RUNTIME_DIR") == str(self.socket.parents[1]) and not (
            env.keys() & {"WORKTREED_SOCKET", "WORKTREED_NO_DAEMON"}
        )
        if self.forks and is_usual and not is_local and not self.socket.exists():
            self.wait_for_start()
            if not self.socket.exists():
                self.fork_daemon(env)

    def popen(self, *argv, cwd=None, env=None, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(
            argv, cwd=cwd or self.root, env=self.environment(env), **{**pipes, **options}
        )
        self._cleanups.enter_context(process)
        self.defer(process.kill)
        return process

    def start_daemon(self, **tuning):
        """The installed program, as a child of this process."""
        process = self.popen("worktreed", env=_variables(tuning))
        said = process.stderr.readline()
        assert b"is listening" in said, said + process.stderr.read()
        return process

    def connect(self, **options):
        return self._cleanups.enter_context(contextlib.closing(Client(self.socket, **options)))

    def serve(self, **tuning):
        _, said = self.fork_daemon(self.environment(_variables(tuning)))
        assert b"is listening" in said, said
        return self.connect()

    def stand_in(self, cwd, name="claude"):
        """A shell that looks like the program `name`, outside this process's tree."""
        program = self.private / "programs" / name
        if not program.exists():
            program.parent.mkdir(parents=True, exist_ok=True)
            program.symlink_to("/bin/sh")
        process = StandIn([program], cwd, self)
        self.defer(process.kill)
        return process

    def repo(self, name="repo", *init_options):
        """On `main`, with one tracked file, `f`."""
        path = self.root / name
        self.git(self.root, "init", "-q", *init_options, path)
        write(path / ".gitignore", ".env\n*.db\nvendor/\ndata/\n")
        write(path / "f", "one\n")
        self.git(path, "add", ".")
        self.git(path, "commit", "-qm", "first")
        return path

    def clone(self, name="clone"):
        """A clone and the bare repository behind it."""
        origin = self.root / f"{name}-origin.git"
        self.git(self.root, "clone", "-q", "--bare", self.repo(f"{name}-seed"), origin)
        self.git(self.root, "clone", "-q", origin, name)
        return self.root / name, origin

    def worktree(self, repo, name="w", branch=None, start="HEAD", env=None):
        path = self.root / name
        branch = branch or path.name
        self.git(repo, "worktree", "add", "-q", "-b", branch, path, start, env=env)
        return path

    def commit(self, tree, name="g", content=None, *, message=None, env=None):
        path = tree / name
        before = path.read_text() if path.exists() else ""
        write(path, before + "more\n" if content is None else content)
        self.git(tree, "add", "-f", "--", name)
        self.git(tree, "commit", "-qm", message or f"change {name}", env=env)
        return self.git(tree, "rev-parse", "HEAD")

    def submodule(self, repo, path="sub"):
        self.git(repo, "submodule", "add", "-q", self.repo(f"{Path(path).name}-source"), path)
        self.git(repo, "commit", "-qm", "add a submodule")
        return repo / path

    def other_file_system(self):
        """An empty folder from which no rename reaches the sandbox."""
        shared_memory = Path("/dev/shm")
        is_usable = os.access(shared_memory, os.W_OK)
        if not is_usable or shared_memory.stat().st_dev == self.root.stat().st_dev:
            pytest.skip(f"there is no second file system at {shared_memory}")
        folder = self._cleanups.enter_context(tempfile.TemporaryDirectory(dir=shared_memory))
        return Path(folder).resolve()

    def gate(self, name="gate"):
        gate = Gate(self.private / name)
        self.defer(gate.close)
        return gate


class Gate:
    """Holds a shell script at one line until the test lets it go on."""

    def __init__(self, path):
        self._ends = []
        for suffix in ("reached", "opened"):
            os.mkfifo(f"{path}.{suffix}")
            self._ends.append(os.open(f"{path}.{suffix}", os.O_RDWR))
        self.shell = f"echo $$ > {path}.reached; read _ < {path}.opened"

    def wait(self):
        """The pid of the shell that is being held."""
        assert select.select([self._ends[0]], [], [], DEADLINE_S)[0], "the gate was never reached"
        return int(os.read(self._ends[0], 100).split()[0])

    def open(self):
        os.write(self._ends[1], b"\n")

    def close(self):
        for end in self._ends:
            os.close(end)


def spy_on_git(box, before=""):
    """Put a git first on PATH that notes each call, and runs the shell line `before`."""
    calls = write(box.root / "git-calls", "")
    script(box.root / "spy/git", f'echo "$*" >> {calls}\n{before}\nexec {box.real_git} "$@"')
    box.env["PATH"] = f"{box.root / 'spy'}:{box.env['PATH']}"
    return calls
