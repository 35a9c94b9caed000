"""A stand-in agent's session, which really does what it tells its hooks that it is doing."""

import itertools
import shlex
from pathlib import Path

from tests.support.hooks import ask, event, send
from tests.support.processes import StandIn
from tests.support.sandbox import write

_numbers = itertools.count(1)


class Session:
    def __init__(self, box, cwd, host=None, *, format="claude", start=True, **fields):
        self.box, self.cwd, self.format = box, cwd, format
        self.host = host or box.stand_in(cwd, format)
        self.fields = {"session": f"session-{next(_numbers)}", **fields}
        self.id = self.fields["session"]
        if start:
            self.send("SubagentStart" if "agent_id" in fields else "SessionStart")

    def subagent(self, cwd=None):
        fields = {"session": self.id, "agent_id": f"agent-{next(_numbers)}"}
        return Session(self.box, cwd or self.cwd, self.host, format=self.format, **fields)

    def send(self, name, cwd=None, **fields):
        given = event(name, cwd or self.cwd, **self.fields, **fields)
        ran = send(self.box, self.host, given, self.format)
        assert (ran.status, ran.stderr, "worktreed warns" in ran.stdout) == (0, "", False), ran
        return ran.stdout

    def use(self, tool, tool_input, act, cwd=None):
        """Send the events before and after a tool call, and call `act` between them.

        Return the answer to the second event.
        """
        call = {"tool_name": tool, "tool_input": tool_input, "tool_use_id": f"t{next(_numbers)}"}
        assert "denied" not in (said := self.send("PreToolUse", cwd, **call)), said
        act()
        return self.send("PostToolUse", cwd, **call)

    def write(self, path, content="mine\n"):
        return self.use(
            "Write", {"file_path": str(path), "content": content}, lambda: write(path, content)
        )

    def edit(self, path, old, new, meanwhile=lambda: None):
        def act():
            meanwhile()
            Path(path).write_text(Path(path).read_text().replace(old, new, 1))

        return self.use("Edit", {"file_path": str(path), "old_string": old, "new_string": new}, act)

    def run(self, command, cwd=None, meanwhile=lambda: None):
        def act():
            line = f"(cd {shlex.quote(str(cwd or self.cwd))} && sh -c {shlex.quote(command)})"
            assert self.host.tell(f"{line} </dev/null >/dev/null 2>&1; echo $?") == "0", command
            meanwhile()

        return self.use("Bash", {"command": command}, act, cwd)

    def prompt(self, text="do it"):
        self.send("BeforeAgent" if self.format == "gemini" else "UserPromptSubmit", prompt=text)

    def ask_permission(self, tool="Bash", command="make"):
        """Gemini CLI asks only for a shell command here. `end_call` gives the permission."""
        if self.format == "gemini":
            details = {"type": "exec", "command": command}
            self.send("Notification", notification_type="ToolPermission", details=details)
        else:
            self.send("PermissionRequest", tool_name=tool, tool_input={"command": command})

    def ask_question(self):
        if self.format == "gemini":
            details = {"type": "ask_user"}
            self.send("Notification", notification_type="ToolPermission", details=details)
        elif self.format == "codex":
            self.send("PreToolUse", tool_name="request_user_input", tool_input={})
        else:
            self.send("PermissionRequest", tool_name="AskUserQuestion", tool_input={})

    def end_call(self, tool="Bash", command="make"):
        name = "AfterTool" if self.format == "gemini" else "PostToolUse"
        self.send(name, tool_name=tool, tool_input={"command": command})

    def finish_turn(self, **fields):
        self.send("AfterAgent" if self.format == "gemini" else "Stop", **fields)

    def fail_turn(self, error="rate_limit"):
        self.send("StopFailure", error=error)

    def interrupt(self):
        self.send("Interrupt")

    def asks(self, command, cwd=None):
        """The guard's decision on a command that is then not run."""
        return ask(self.box, self.host, command, cwd or self.cwd, self.format, **self.fields)[0]


def codex_daemon(box, cwd):
    """A shell whose command line looks like that of the daemon of interactive Codex."""
    box.stand_in(box.home, "codex").kill()
    reads_commands = 'while read -r line; do eval "$line"; done'
    argv = [box.private / "programs/codex", "-c", reads_commands, "app-server", "--managed-daemon"]
    daemon = StandIn(argv, cwd, box)
    box.defer(daemon.kill)
    return daemon


def listed(box, tree):
    """The `agents` of each worktree that has any, by the name of its folder."""
    found = box.ctl(tree, "list", "--json").json["worktrees"]
    return {Path(each["path"]).name: each["agents"] for each in found if each["agents"]}


def whereabouts(box, tree):
    return {name: [a["session"] for a in agents] for name, agents in listed(box, tree).items()}
