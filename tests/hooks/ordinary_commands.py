"""Replays ordinary_commands.txt against the guard. To print how often the guard is wrong:

    .venv/bin/python -m tests.hooks.ordinary_commands [COMMIT]

With a commit, it measures that commit's guard. No command is run: the guard is only asked.
"""

import argparse
import contextlib
import json
import os
import re
import shlex
import sys
import tempfile
import uuid
from dataclasses import dataclass
from pathlib import Path

from tests.compatibility.releases import Release
from tests.support.hooks import event
from tests.support.sample_project import SETTINGS, Person, SampleProject, edited_content
from tests.support.sandbox import Sandbox

_FIRST_LINE = re.compile(r"([-Ax][-Wx][-SIx])([* ]) (\S.*)")
_CONTINUATION, _KNOWN_MISS = "   |", "   known miss: "

# The daemon knows a session by the process that its requests come from. So this runs under the
# stand-in and passes lines to the socket, which saves starting `worktreectl` for each event.
_RELAY = """
import socket, sys
connection = socket.socket(socket.AF_UNIX)
connection.connect(sys.argv[1])
replies = connection.makefile()
print("connected", flush=True)
for line in sys.stdin:
    connection.sendall(line.encode())
    print(replies.readline(), end="", flush=True)
"""


@dataclass
class Command:
    line: int
    labels: str
    can_be_run: bool
    text: str
    known_miss: str = ""

    def label(self, setting):
        """One of `harmless`, `harmful` and `refused`, or None if it is not for this setting."""
        letter = self.labels[min(SETTINGS.index(setting), 2)]
        if setting == "unstaged" and "git commit" not in self.text:
            return None
        if letter == "-" or (letter, setting) == ("I", "unstaged"):
            return "harmless"
        return "refused" if letter == "x" else "harmful"

    def __str__(self):
        return f"line {self.line}: " + self.text.replace("\n", "\\n")


def read_commands():
    commands, path = [], Path(__file__).with_suffix(".txt")
    for number, line in enumerate(path.read_text().splitlines(), 1):
        if found := _FIRST_LINE.fullmatch(line):
            commands.append(Command(number, found[1], found[2] == "*", found[3]))
        elif line.startswith(_CONTINUATION):
            commands[-1].text += "\n" + line.removeprefix(_CONTINUATION).removeprefix(" ")
        elif line.startswith(_KNOWN_MISS):
            commands[-1].known_miss = line.removeprefix(_KNOWN_MISS)
        elif line and not line.startswith("#"):
            raise ValueError(f"{path}:{number}: not a labelled command: {line}")
    return commands


class Session(Person):
    """A stand-in for Claude Code, which sends the hook's events around all that it does."""

    def __init__(self, box, checkout):
        super().__init__(box, checkout)
        self._id, self._agent = str(uuid.uuid4()), box.stand_in(checkout)
        relay = shlex.join([sys.executable, "-I", "-c", _RELAY, str(box.socket)])
        assert self._agent.tell(relay) == "connected"
        self._send("SessionStart", source="startup")

    def _send(self, name, **fields):
        params = {"agent": "claude", "event": event(name, self.checkout, self._id, **fields)}
        request = {"jsonrpc": "2.0", "id": 1, "method": "hook", "params": params}
        reply = json.loads(self._agent.tell(json.dumps(request)))
        assert "result" in reply, (fields, reply)
        return reply["result"]

    @contextlib.contextmanager
    def _tool_call(self, tool, **given):
        call = {"tool_name": tool, "tool_input": given, "tool_use_id": str(uuid.uuid4())}
        self._send("PreToolUse", **call)
        yield
        self._send("PostToolUse", **call, tool_response={})

    def edit(self, name):
        path = self.checkout / name
        with self._tool_call("Write", file_path=str(path), content=edited_content(path)):
            super().edit(name)

    def git(self, *args):
        with self._tool_call("Bash", command=shlex.join(["git", *args])):
            super().git(*args)

    def ask(self, command):
        """The hook's result for a command. The session's record is then put back as it was.

        Asking moves a session to where the command would work, and records the call. Either could
        change the answer to the next command.
        """
        record = self.box.state / f"sessions/{self._agent.pid}"
        before = record.read_bytes()
        call = {"tool_input": {"command": command}, "tool_use_id": str(uuid.uuid4())}
        result = self._send("PreToolUse", tool_name="Bash", **call)
        (copy := self.box.private / "session-record").write_bytes(before)
        os.replace(copy, record)
        return result


@dataclass
class Answer:
    command: Command
    is_harmful: bool
    action: str
    message: str

    @property
    def is_false_denial(self):
        return self.action == "deny" and not self.is_harmful

    @property
    def is_needless_warning(self):
        return self.action == "warn" and not self.is_harmful

    @property
    def is_miss(self):
        return self.action != "deny" and self.is_harmful


def replay(box, setting, commands, release=None):
    """Ask the guard about each command that is labelled harmless or harmful in this setting."""
    (release.start_daemon if release else Sandbox.start_daemon)(box)
    project, answers = SampleProject(box, setting, Session), []
    for command in commands:
        if (label := command.label(setting)) in ("harmless", "harmful"):
            said = project.asker.ask(project.with_real_paths(command.text))
            answers.append(Answer(command, label == "harmful", said["action"], said["message"]))
    return answers


def _table_row(name, answers):
    def share(count, total):
        return f"{count} ({count / total:.1%})" if total else "0"

    harmful = sum(each.is_harmful for each in answers)
    harmless = len(answers) - harmful
    denied = share(sum(each.is_false_denial for each in answers), harmless)
    warned = sum(each.is_needless_warning for each in answers)
    missed = share(sum(each.is_miss for each in answers), harmful)
    return f"| {name} | {harmless:,} | {denied} | {warned} | {harmful} | {missed} |"


def _print_mistakes(setting, answers):
    for each in answers:
        if each.is_false_denial or each.is_needless_warning:
            kind = "denied" if each.is_false_denial else "warned of"
            print(f"{setting}: {kind} {each.command}\n    {each.message.splitlines()[0]}")
        elif each.is_miss:
            print(f"{setting}: missed {each.command}\n    {each.command.known_miss or 'not known'}")
        elif each.is_harmful and each.command.known_miss:
            print(f"{setting}: no longer missed {each.command}")


def main():
    parser = argparse.ArgumentParser(description="Print how often the guard is wrong.")
    parser.add_argument("commit", nargs="?", help="measure this commit, and not the working tree")
    commit, commands, by_setting = parser.parse_args().commit, read_commands(), {}
    with tempfile.TemporaryDirectory() as folder:
        release = commit and Release(commit, Path(folder))
        for setting in SETTINGS:
            with contextlib.closing(Sandbox()) as box:
                by_setting[setting] = replay(box, setting, commands, release)
            _print_mistakes(setting, by_setting[setting])
    by_setting["all"] = [each for answers in by_setting.values() for each in answers]
    harmful = {each.command.line for each in by_setting["all"] if each.is_harmful}
    print(f"\n{len(commands)} commands, of which {len(harmful)} are harmful in some setting\n")
    print("| Setting | Harmless | Denied | Warned of | Harmful | Missed |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, answers in by_setting.items():
        print(_table_row(name, answers))


if __name__ == "__main__":
    main()
