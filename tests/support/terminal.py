"""A program on a terminal of its own, as a person would run it."""

import os
import pty
import select
import time

from tests.support.processes import DEADLINE_S


class Terminal:
    def __init__(self, box, cwd, *argv, env=None):
        self._ours, theirs = pty.openpty()
        box.defer(os.close, self._ours)
        self.process = box.popen(
            "setsid", "--ctty", *argv, cwd=cwd, env={"TERM": "xterm", **(env or {})},
            **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
        )  # fmt: skip
        os.close(theirs)
        self._shown = b""
        self._seen = 0
        self._deadline = time.monotonic() + DEADLINE_S

    @property
    def shown(self):
        return self._shown.decode(errors="replace")

    def _read(self):
        left = self._deadline - time.monotonic()
        assert left > 0, self.shown
        assert select.select([self._ours], [], [], left)[0], self.shown
        try:
            chunk = os.read(self._ours, 65536)
        except OSError:
            return False
        self._shown += chunk
        return True

    def expect(self, text):
        """Wait until it appears, after what was last expected."""
        self._deadline = time.monotonic() + DEADLINE_S
        while (at := self._shown.find(text.encode(), self._seen)) < 0:
            assert self._read(), f"{text!r} was never shown in {self.shown!r}"
        self._seen = at + len(text.encode())

    def type(self, keys):
        os.write(self._ours, keys.encode())

    def finish(self):
        self._deadline = time.monotonic() + DEADLINE_S
        while self._read():
            pass
        return self.process.wait(DEADLINE_S)
