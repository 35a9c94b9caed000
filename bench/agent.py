"""A stand-in for an agent."""

import contextlib
import json
import subprocess
from pathlib import Path

from bench.rig import CTL, Rig


class Agent:
    """A shell that is named as Claude Code is, and runs the real hook."""

    def __init__(self, rig: Rig, tree: Path, stack: contextlib.ExitStack) -> None:
        self._tree, self._event_file = tree, rig.root / f"event-{tree.name}"
        if not (program := rig.root / "claude").exists():
            program.symlink_to("/bin/sh")
            stack.callback(program.unlink)
        pipe = subprocess.PIPE
        self._shell = stack.enter_context(
            subprocess.Popen([program], cwd=tree, env=rig.env, stdin=pipe, stdout=pipe)
        )

    def start_hook(self, name: str) -> None:
        event = {"hook_event_name": name, "session_id": self._tree.name, "cwd": str(self._tree)}
        self._event_file.write_text(json.dumps({**event, "prompt": "Fix the login"}))
        assert self._shell.stdin
        self._shell.stdin.write(
            f"{CTL} hook claude <{self._event_file} >/dev/null; echo\n".encode()
        )
        self._shell.stdin.flush()

    def finish_hook(self) -> None:
        assert self._shell.stdout
        self._shell.stdout.readline()
