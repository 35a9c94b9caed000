"""The events that the fast tests use are still what the real agents send.

`RECORD_EVENTS=1 make test-agents ARGS='-k recorded'` records them again.
"""

import json
import os
import re

import pytest

from tests.real_agents.rig.agents import AGENTS, update_json
from tests.real_agents.rig.steps import Edit, Shell, Subagent, Tool, Write
from tests.support import recorded_events
from tests.support.sandbox import write

KIND_BY_EVENT_NAME = {
    "SessionStart": "start",
    "SessionEnd": "end",
    "SubagentStart": "subagent start",
    "SubagentStop": "subagent stop",
}
MOMENT_BY_EVENT_NAME = {
    **dict.fromkeys(("PreToolUse", "BeforeTool"), "before"),
    **dict.fromkeys(("PostToolUse", "PostToolUseFailure", "AfterTool"), "after"),
}
OTHER_EVENTS_BY_AGENT = {
    "claude": "SubagentStart SubagentStop PreToolUse PostToolUse PostToolUseFailure",
    "codex": "SubagentStart SubagentStop PreToolUse PostToolUse",
    "gemini": "BeforeTool AfterTool",
    # Copilot sends SubagentStart only in a format of its own.
    "copilot": "SubagentStop PreToolUse PostToolUse PostToolUseFailure",
}
# The input of each tool call in the script holds one of these texts.
CALL_BY_TEXT = {
    "echo hello": "shell",
    "exit 3": "failed shell",
    "echo subagent": "subagent's shell",
    "created": "write",
    "edited": "edit",
    "print(2)": "notebook edit",
}
NOTEBOOK = {
    "cells": [{"id": "c1", "cell_type": "code", "metadata": {}, "outputs": [], "source": "1"}],
    "metadata": {},
    "nbformat": 4,
    "nbformat_minor": 5,
}


def steps_for(lab, name):
    steps = [Shell("echo hello"), Shell("exit 3"), Write("new", "created\n")]
    steps += [Edit("f", "one", "edited"), Subagent([Shell("echo subagent")])]
    if name == "claude":
        path = str(write(lab.repo / "notes.ipynb", json.dumps(NOTEBOOK)))
        change = {"notebook_path": path, "cell_id": "c1", "new_source": "print(2)"}
        steps += [Tool("Read", {"file_path": path}), Tool("NotebookEdit", change)]
    return steps


def install_recorder(lab, name, folder):
    """Have the agent save each event in a file whose name sorts by time."""
    command = f"cat > {folder}/$(date +%s%N)"
    names = ["SessionStart", "SessionEnd", *OTHER_EVENTS_BY_AGENT[name].split()]
    if name == "copilot":
        hooks = {each: [{"type": "command", "bash": command}] for each in names}
        update_json(lab.home / ".copilot/hooks/record.json", {"version": 1, "hooks": hooks})
        return
    hooks = {each: [{"hooks": [{"type": "command", "command": command}]}] for each in names}
    file = "hooks.json" if name == "codex" else "settings.json"
    update_json(lab.home / f".{name}" / file, {"hooks": hooks})
    if name == "codex":
        lab.trust_codex_hooks()


def kind_of(event):
    name = event.get("hook_event_name")
    if name in MOMENT_BY_EVENT_NAME:
        given = json.dumps(event["tool_input"])
        call = next((call for text, call in CALL_BY_TEXT.items() if text in given), None)
        return call and f"{MOMENT_BY_EVENT_NAME[name]} {call}"
    return KIND_BY_EVENT_NAME.get(name)


def with_neutral_paths(lab, text):
    # Claude Code names a folder after the repository's path, with dashes for other characters.
    def dashed(path):
        return re.sub(r"\W|_", "-", str(path))

    text = text.replace(str(lab.repo), recorded_events.REPO)
    text = text.replace(dashed(lab.repo), dashed(recorded_events.REPO))
    return text.replace(str(lab.home), "/home/user").replace(str(lab.box.root), "")


def shape(event):
    """What stays the same from one run to the next."""
    exact = ("hook_event_name", "tool_name", "tool_input", "cwd")
    return {name: value if name in exact else type(value) for name, value in event.items()}


@pytest.mark.parametrize("name", AGENTS)
def test_the_recorded_events_have_the_fields_that_the_agent_sends(box, lab, name):
    (folder := box.root / "events").mkdir()
    install_recorder(lab, name, folder)
    lab.run(name, steps_for(lab, name))
    sent = {}
    for file in sorted(folder.iterdir()):
        event = json.loads(with_neutral_paths(lab, file.read_text()))
        if kind := kind_of(event):
            # The name of the model is the agent's default, which changes with every few versions.
            sent.setdefault(kind, event | ({"model": "mock"} if "model" in event else {}))
    assert {"start", "end", "before shell", "after write", "after edit"} <= sent.keys()
    if os.environ.get("RECORD_EVENTS"):
        write(recorded_events.FOLDER / f"{name}.json", json.dumps(sent, indent=2) + "\n")
    recorded = recorded_events.load(name)
    assert {kind: shape(event) for kind, event in sent.items()} == {
        kind: shape(event) for kind, event in recorded.items()
    }
