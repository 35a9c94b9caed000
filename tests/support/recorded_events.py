"""Hook events as the real agents sent them, one of each kind, moved to a test's own repository.

In `tests/real_agents/`, `test_recorded_events.py` and `test_states.py` record them, and check them
against the agents.
"""

import functools
import json
import os
import uuid
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "recorded_events"
# The recordings name the repository by this path.
REPO = "/home/user/repo"

# The id of the latest tool call with each session, subagent and input.
_latest_call_ids = {}


@functools.cache
def load(agent):
    """The agent's events by their kind, such as "start" or "before shell"."""
    return json.loads((FOLDER / f"{agent}.json").read_text())


@functools.cache
def load_turns(agent):
    """The agent's events that tell only of a turn, such as "prompt" or "permission"."""
    files = (json.loads(file.read_text()) for file in sorted(FOLDER.glob(f"{agent}-*.json")))
    return {kind: event for events in files for kind, event in events.items()}


def recorded(agent, kind, cwd, session="s1", **fields):
    """The agent's event of this kind, as that session would send it from `cwd`."""
    events = load(agent) | load_turns(agent)
    # Each file is the recording of another session.
    first = events["start" if kind in load(agent) else kind]
    replacements = {REPO: str(cwd), first.get("session_id") or first["sessionId"]: session}
    if subagent := events[kind].get("agent_id"):
        replacements[subagent] = fields.get("agent_id", "a1")
    text = json.dumps(events[kind])
    for old, new in replacements.items():
        text = text.replace(old, json.dumps(new)[1:-1])
    event = json.loads(text)
    if "transcript_path" in event:
        event["transcript_path"] = f"{os.path.dirname(event['transcript_path'])}/{session}.jsonl"
    event |= fields
    if "tool_use_id" in event and "tool_use_id" not in fields:
        # Each call has a new id, which the event after the call repeats.
        call = repr([session, event.get("agent_id"), event["tool_input"]])
        if kind.startswith("before") or call not in _latest_call_ids:
            _latest_call_ids[call] = str(uuid.uuid4())
        event["tool_use_id"] = _latest_call_ids[call]
    return event


def recorded_shell(agent, command, cwd, **fields):
    """The agent's event before it runs this command."""
    tool_input = load(agent)["before shell"]["tool_input"] | {"command": command}
    return recorded(agent, "before shell", cwd, tool_input=tool_input, **fields)
