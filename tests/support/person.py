"""A person at a terminal, with no agent above them, whoever runs the suite."""

import contextlib
import os
import pty
import termios
import time

from tests.support.nursery import Forked
from tests.support.processes import DEADLINE_S
from tests.support.sandbox import BIN, CLIENT_ENTRY
from tests.support.terminal import Terminal

QUESTION = "? [y/N] "


class Screen(Terminal):
    """A pseudo-terminal with no program on it yet."""

    def __init__(self, box, size=(24, 80)):
        self._ours, self._theirs = pty.openpty()
        box.defer(os.close, self._ours)
        termios.tcsetwinsize(self._theirs, size)
        self._shown, self._seen = b"", 0
        self._deadline = time.monotonic() + DEADLINE_S

    def start(self, box, cwd, *args, env=None):
        box.fork_daemon_for(args, box.environment())
        return self._fork(box, CLIENT_ENTRY, [BIN / "worktreectl", *args], cwd, env)

    def start_program(self, box, cwd, *argv):
        return self._fork(box, "tests.support.own_session", argv, cwd, None)

    def _fork(self, box, entry, argv, cwd, env):
        env = box.environment({"TERM": "xterm", **(env or {})})
        with open(self._theirs, "r+b", buffering=0) as stream:
            self.process = Forked(entry, argv, cwd, env, [stream] * 3)
        box.defer(self.process.close)
        return self

    def answer(self, keys):
        self.expect(QUESTION)
        self.type(keys)
        return self

    def finish(self):
        while self._read():
            pass
        assert "Traceback" not in self.shown, self.shown
        return self.process.wait()


def at_terminal(box, cwd, *args, size=(24, 80), env=None):
    return Screen(box, size).start(box, cwd, *args, env=env)


def approve(box, repo):
    terminal = at_terminal(box, repo, "trust", "--no-daemon").answer("y\n")
    assert terminal.finish() == 0, terminal.shown


def states(box, repo):
    ran = box.ctl(repo, "trust", "--list", "--json", "--no-daemon")
    with contextlib.suppress(KeyError):
        return {each["name"]: each["state"] for each in ran.json["commands"]}
    raise AssertionError(ran)
