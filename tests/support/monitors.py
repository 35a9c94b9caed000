"""git's fsmonitor daemons: those that a daemon of ours has started, and a stand-in for one."""

import contextlib
import socket
import threading

import psutil

from tests.support.processes import DEADLINE_S

# On a loaded machine, the usual deadline could pass although nothing is wrong.
ON_FSMONITOR = {"watcher": "fsmonitor", "fsmonitor_timeout": DEADLINE_S}


def monitors_of(client):
    """Each monitor that this daemon has started, by the root of its worktree."""
    found = {}
    for process in psutil.Process(client.call("daemon.status")["pid"]).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            program, *arguments = process.cmdline() or [""]
            if program.endswith("/git") and "fsmonitor--daemon" in arguments:
                found[arguments[1].removeprefix("--work-tree=")] = process
    return found


def packets(*contents):
    return b"".join(b"%04x%s" % (len(each) + 4, each) for each in contents) + b"0000"


class StandInMonitor:
    """Listens where a monitor would, and gives `reply` to every question."""

    TOKEN = b"builtin:stand-in:1\0"

    def __init__(self, box, git_dir):
        self.reply = packets(self.TOKEN)
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(git_dir / "fsmonitor--daemon.ipc"))
        self._listener.listen()
        thread = threading.Thread(target=self._serve, daemon=True)
        thread.start()
        box.defer(self._listener.close)
        box.defer(thread.join, DEADLINE_S)
        box.defer(self._listener.shutdown, socket.SHUT_RDWR)

    def _serve(self):
        with contextlib.suppress(OSError):
            while True:
                with self._listener.accept()[0] as connection, contextlib.suppress(OSError):
                    connection.recv(1000)
                    connection.sendall(self.reply)
