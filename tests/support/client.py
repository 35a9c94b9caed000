"""A JSON-RPC client that shares no code with the product."""

import itertools
import json
import socket

from tests.support.processes import DEADLINE_S

# On Linux, git's monitor may exit some time after a folder has moved into `.git`, as in a removal.
# The daemon then starts another, and the worktree must be warmed again.
_MONITOR_ATTEMPTS = 3


class RpcError(Exception):
    def __init__(self, error):
        super().__init__(error)
        self.number, self.message = error["code"], error["message"]
        self.code, self.hint = error["data"]["code"], error["data"]["hint"]


class Client:
    def __init__(self, path, *, headers=False):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(DEADLINE_S)
        self.socket.connect(str(path))
        self.notifications = []
        self._file = self.socket.makefile("rb")
        self._headers = headers
        self._ids = itertools.count(1)

    def close(self):
        self._file.close()
        self.socket.close()

    def send(self, message):
        body = message if isinstance(message, bytes) else json.dumps(message, default=str).encode()
        framed = b"Content-Length: %d\r\n\r\n" % len(body) + body if self._headers else body + b"\n"
        self.socket.sendall(framed)

    def receive(self):
        """None at the end of the stream."""
        line = self._file.readline()
        if self._headers and line:
            assert self._file.readline() == b"\r\n"
            line = self._file.read(int(line.removeprefix(b"Content-Length: ")))
        return json.loads(line.decode()) if line else None

    def begin(self, method, **params):
        id = next(self._ids)
        self.send({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
        return id

    def call(self, method, **params):
        id = self.begin(method, **params)
        while "method" in (reply := self.receive()):
            self.notifications.append(reply)
        assert reply["id"] == id
        if "error" in reply:
            raise RpcError(reply["error"])
        return reply["result"]

    def precheck(self, path):
        return self.call("precheck", path=path)

    def listed(self, path):
        return {entry["id"]: entry for entry in self.call("list", path=path)["worktrees"]}

    def tree(self, path):
        """What the daemon says of its cache of one worktree."""
        repos = self.call("daemon.status")["repos"]
        return next((t for r in repos for t in r["worktrees"] if t["path"] == str(path)), None)

    def warm(self, path):
        """Leave the worktree cached, so that a missed change would show as a stale answer."""
        for _ in range(_MONITOR_ATTEMPTS):
            self.precheck(path)
            self.call("daemon.settle")
            before = self.tree(path)
            answer = self.precheck(path)
            after = self.tree(path)
            if (before["cached"] and after["cached"]) or not self._uses_fsmonitor():
                break
        assert before["cached"], before
        assert after == before, "a warm answer needed a refresh"
        return answer

    def _uses_fsmonitor(self):
        return any(repo["watcher"] == "fsmonitor" for repo in self.call("daemon.status")["repos"])
