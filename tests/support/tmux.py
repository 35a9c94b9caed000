"""A real tmux server on a socket of its own."""

import os
import signal
import time

from tests.support.processes import DEADLINE_S, wait_for_exit
from tests.support.sandbox import write

_POLL_S = 0.05


class Tmux:
    """The server is the default one of the sandbox's environment, and of nothing else."""

    def __init__(self, box, config=""):
        self._box = box
        box.env["TMUX_TMPDIR"] = str(box.root / "tmp")
        settings = f"set -g exit-empty off\nset -g default-shell /bin/sh\n{config}"
        self("-f", write(box.root / "tmux.conf", settings), "start-server")
        pid = int(self("display-message", "-p", "#{pid}"))
        box.defer(wait_for_exit, pid)
        box.defer(os.kill, pid, signal.SIGTERM)

    def __call__(self, *args):
        return self._box.run("tmux", *args).stdout.removesuffix("\n")

    def new_pane(self, *command):
        """Run a command such as `new-session`, and return the id of the pane that it made."""
        return self(command[0], "-d", "-P", "-F", "#{pane_id}", *command[1:])

    def screen(self, pane):
        return self("capture-pane", "-p", "-t", pane)

    def expect(self, pane, text):
        """Wait until the pane shows the text. No event tells of that, so this polls."""
        deadline = time.monotonic() + DEADLINE_S
        while text not in (found := self.screen(pane)):
            assert time.monotonic() < deadline, f"{text!r} never came in:\n{found}"
            time.sleep(_POLL_S)
        return found
