"""A network namespace for one test, in which the mock model is the only thing to reach.

This file is also the program that holds the namespace open. When the test ends, or the suite is
killed, that program ends every process that the test started there.
"""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys

import psutil

# Only root may make a network namespace without a user namespace. The user keeps their own uid.
HAS_USER_NAMESPACE = os.geteuid() != 0
_UNSHARE_USER = ["--user", "--map-current-user", "--keep-caps"] if HAS_USER_NAMESPACE else []
_ENTER_USER = ["--user", "--preserve-credentials"] if HAS_USER_NAMESPACE else []


def find_ip():
    return shutil.which("ip", path=f"{os.environ['PATH']}:/usr/sbin:/sbin")


class Network:
    def __init__(self):
        self._channel, theirs = socket.socketpair()
        holder = [sys.executable, "-P", __file__, find_ip(), _namespace_of("self")]
        with theirs:
            self._holder = subprocess.Popen(
                ["unshare", "--net", *_UNSHARE_USER, *holder],
                stdin=theirs,
                cwd="/",
                env={"PATH": os.environ["PATH"]},
                start_new_session=True,
            )
        _, received, _, _ = socket.recv_fds(self._channel, 1, 1)
        assert received, "no network namespace could be made: see stderr"
        # A socket stays in the namespace where it was made, whichever process uses it.
        self.listener = socket.socket(fileno=received[0])
        # A command line that begins with these words runs in the namespace.
        self.enter = ["nsenter", f"--target={self._holder.pid}", "--net", *_ENTER_USER]

    def processes(self):
        """What the test started in the namespace, and has not ended."""
        return _processes_beside(self._holder.pid)

    def close(self):
        self._channel.close()
        assert self._holder.wait() == 0


def _namespace_of(pid):
    return os.readlink(f"/proc/{pid}/ns/net")


def _processes_beside(holder_pid):
    namespace, found = _namespace_of(holder_pid), set()
    for process in psutil.process_iter():
        with contextlib.suppress(OSError, psutil.Error):
            if process.pid != holder_pid and _namespace_of(process.pid) == namespace:
                # An agent's sandbox puts its commands in yet another namespace.
                found |= {process, *process.children(recursive=True)}
    return found


def _hold(ip, outer_namespace):
    if _namespace_of("self") == outer_namespace:
        sys.exit("this must run in a network namespace of its own")
    subprocess.run([ip, "link", "set", "lo", "up"], check=True)
    with socket.socket(fileno=0) as channel:
        try:
            with socket.create_server(("127.0.0.1", 0)) as listener:
                socket.send_fds(channel, [b"."], [listener.fileno()])
            channel.recv(1)
        finally:
            # A process may start another just before it is killed.
            while processes := _processes_beside(os.getpid()):
                for process in processes:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.send_signal(signal.SIGKILL)


if __name__ == "__main__":
    _hold(*sys.argv[1:])
