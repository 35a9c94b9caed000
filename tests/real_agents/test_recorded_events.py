"""The events that the fast tests use are still what the real agents send.

CONTRIBUTING.md says how to record them again. The events of turns need a terminal, so
`test_states.py` checks those.
"""

import json

import pytest

from tests.real_agents.rig.agents import AGENTS
from tests.real_agents.rig.recorder import Recorder
from tests.real_agents.rig.steps import Edit, Shell, Subagent, Tool, Write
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


def kind_of(event):
    name = event.get("hook_event_name")
    if name in MOMENT_BY_EVENT_NAME:
        given = json.dumps(event["tool_input"])
        call = next((call for text, call in CALL_BY_TEXT.items() if text in given), None)
        return call and f"{MOMENT_BY_EVENT_NAME[name]} {call}"
    return KIND_BY_EVENT_NAME.get(name)


@pytest.mark.parametrize("name", AGENTS)
def test_the_recorded_events_have_the_fields_that_the_agent_sends(lab, name):
    names = ["SessionStart", "SessionEnd", *OTHER_EVENTS_BY_AGENT[name].split()]
    recorder = Recorder(lab, name, names)
    if name == "codex":
        lab.trust_codex_hooks()
    lab.run(name, steps_for(lab, name))
    sent = recorder.first_of_each_kind(kind_of)
    assert {"start", "end", "before shell", "after write", "after edit"} <= sent.keys()
    recorder.check(sent)
