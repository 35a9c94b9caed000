"""Saves the hook events that a real agent sends, and compares them with the recorded ones."""

import json
import os
import re

from tests.real_agents.rig.agents import update_json
from tests.support import recorded_events
from tests.support.sandbox import write


class Recorder:
    """Make this before `lab.install`, as it replaces the agent's hooks."""

    def __init__(self, lab, name, event_names):
        self._lab, self._name, self._folder = lab, name, lab.box.root / "events"
        self._folder.mkdir()
        # The names of the files sort by time, and a file has its name only once it is whole.
        part = f"{self._folder}.$$"
        command = f"cat > {part}; mv {part} {self._folder}/$(date +%s%N)"
        if name == "copilot":
            hooks = {each: [{"type": "command", "bash": command}] for each in event_names}
            update_json(lab.home / ".copilot/hooks/record.json", {"version": 1, "hooks": hooks})
            return
        entry = {"hooks": [{"type": "command", "command": command}]}
        if name == "codex":
            # By default, Codex gives some hooks only a second.
            entry["hooks"][0]["timeout"] = 30
        file = "hooks.json" if name == "codex" else "settings.json"
        update_json(
            lab.home / f".{name}" / file, {"hooks": {each: [entry] for each in event_names}}
        )

    def first_of_each_kind(self, kind_of):
        sent = {}
        for file in sorted(self._folder.iterdir()):
            event = json.loads(self._with_neutral_paths(file.read_text()))
            if kind := kind_of(event):
                # The model's name is the agent's default, which changes with every few versions.
                sent.setdefault(kind, event | ({"model": "mock"} if "model" in event else {}))
        return sent

    def check(self, sent, suffix=""):
        """Compare the events with those of a file, which `RECORD_EVENTS=1` writes first."""
        file = recorded_events.FOLDER / f"{self._name}{suffix}.json"
        if os.environ.get("RECORD_EVENTS"):
            write(file, json.dumps(sent, indent=2) + "\n")
        assert _shapes(sent) == _shapes(json.loads(file.read_text()))

    def _with_neutral_paths(self, text):
        # Claude Code names a folder after the repository's path, with dashes for other characters.
        def dashed(path):
            return re.sub(r"\W|_", "-", str(path))

        lab = self._lab
        text = text.replace(str(lab.repo), recorded_events.REPO)
        text = text.replace(dashed(lab.repo), dashed(recorded_events.REPO))
        return text.replace(str(lab.home), "/home/user").replace(str(lab.box.root), "")


def _shapes(events):
    """What stays the same from one run to the next."""
    exact = ("hook_event_name", "tool_name", "tool_input", "cwd", "notification_type", "details")
    return {
        kind: {name: value if name in exact else type(value) for name, value in event.items()}
        for kind, event in events.items()
    }
