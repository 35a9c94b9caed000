"""Agents' hook events, and a checkout that two stand-in agents share."""

import json
import shlex
import tempfile
from pathlib import Path

from tests.support.processes import Ran
from tests.support.recorded_events import load, recorded, recorded_shell


def event(name, cwd, session="s1", **fields):
    """The recorded event with this name and tool, and these fields in place of its own.

    It is Claude Code's, unless only Codex or Gemini CLI has that event or tool.
    """
    named = [
        (each.get("tool_name") != fields.get("tool_name"), agent, kind)
        for agent in ("claude", "codex", "gemini")
        for kind, each in load(agent).items()
        if each["hook_event_name"] == name
    ]
    if named:
        _, agent, kind = min(named, key=lambda found: found[0])
        return recorded(agent, kind, cwd, session, **fields)
    # An event that was not recorded has only the fields that all events have.
    start = recorded("claude", "start", cwd, session)
    common = {each: start[each] for each in ("session_id", "transcript_path", "cwd")}
    return {**common, "hook_event_name": name, **fields}


def shell_event(command, cwd, **fields):
    return recorded_shell("claude", command, cwd, **fields)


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
