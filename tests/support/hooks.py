"""Agents' hook events, and a checkout that two stand-in agents share."""

import json
import shlex
import tempfile
from pathlib import Path

from tests.support.processes import Ran


def event(name, cwd, session="s1", **fields):
    return {"session_id": session, "cwd": str(cwd), "hook_event_name": name, **fields}


def shell_event(command, cwd, **fields):
    return event("PreToolUse", cwd, tool_name="Bash", tool_input={"command": command}, **fields)


def send(box, agent, given, *args, prefix=""):
    """Have the stand-in run its hook, through a shell as agents do."""
    box.fork_daemon_for(args, agent.env)
    with tempfile.TemporaryDirectory(dir=box.root) as scratch:
        content = given if isinstance(given, bytes) else json.dumps(given).encode()
        Path(scratch, "in").write_bytes(content)
        hook = shlex.quote(shlex.join(["worktreectl", "hook", *(args or ["claude"])]) + "; exit $?")
        status = agent.tell(
            f"cat {scratch}/in | {prefix} sh -c {hook} >{scratch}/out 2>{scratch}/err; echo $?"
        )
        return Ran(int(status), *(Path(scratch, name).read_text() for name in ("out", "err")))


def ask(box, agent, command, cwd, *args, **fields):
    """The guard's decision, and its message."""
    ran = send(box, agent, shell_event(command, cwd, **fields), *args)
    assert (ran.status, ran.stderr) == (0, ""), ran
    if not ran.stdout:
        return "none", ""
    said = ran.json["hookSpecificOutput"]
    if "permissionDecision" in said:
        return said["permissionDecision"], said["permissionDecisionReason"]
    return "warn", said["additionalContext"]
