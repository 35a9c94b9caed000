"""A stand-in agent that sends a real agent's recorded events, and keeps that agent's own files."""

import json
import time
import uuid
from datetime import UTC, datetime

from tests.support.hooks import send
from tests.support.recorded_events import load, recorded
from tests.support.sandbox import write

# These are the fields that worktreed reads from each agent's transcript. The tests with real agents
# show that the agents write them.
LINES = {
    "claude": {
        "prompt": {"type": "user", "message": {"content": "do it"}},
        "answer": {"type": "assistant", "message": {"stop_reason": "end_turn"}},
        "esc": {"type": "user", "message": {"content": "[Request interrupted by user]"}},
    },
    "codex": {
        "prompt": {"payload": {"type": "task_started"}},
        "answer": {"payload": {"type": "task_complete"}},
        "esc": {"payload": {"type": "turn_aborted"}},
        "error": {"payload": {"type": "task_complete", "error": {"message": "no"}}},
    },
    "gemini": {
        "prompt": {"type": "user", "content": [{"text": "do it"}]},
        "answer": {"type": "gemini", "content": "done"},
        "call": {"type": "gemini", "content": "I will look.", "toolCalls": [{}]},
        "esc": {"type": "info", "content": "Request cancelled."},
        "error": {"type": "error", "content": "[API Error: no]"},
    },
    "copilot": {
        "prompt": {"type": "assistant.turn_start"},
        "answer": {"type": "assistant.message", "data": {"toolRequests": []}},
        "prompt hook": {"type": "hook.start", "data": {"hookType": "userPromptSubmitted"}},
        "other": {"type": "hook.end"},
        "esc": {"type": "abort"},
        "error": {"type": "session.error"},
    },
}


class RecordedSession:
    def __init__(self, box, cwd, agent, host=None):
        self.box, self.cwd, self.agent, self.id = box, cwd, agent, str(uuid.uuid4())
        self.host = host or box.stand_in(cwd, agent)
        # Only Copilot CLI's transcript is found by its place, as not all of its events name it.
        self.transcript = write(box.home / f".{agent}/session-state/{self.id}/events.jsonl", "")
        self.send("start")

    def event(self, kind, **fields):
        event = recorded(self.agent, kind, self.cwd, self.id, **fields)
        return event | {"transcript_path": str(self.transcript)} | fields

    def send(self, *kinds, **fields):
        for kind in kinds:
            ran = send(self.box, self.host, self.event(kind, **fields), self.agent)
            assert (ran.status, ran.stderr) == (0, ""), ran
            # An agent would pass an answer on to its model, or take it as a decision.
            assert kind in load(self.agent) or ran.stdout in ("", "{}\n"), ran

    def log(self, kind):
        line = LINES[self.agent][kind] | {"timestamp": datetime.now(UTC).isoformat()}
        with self.transcript.open("a") as file:
            print(json.dumps(line), file=file)

    def set_status(self, status, **fields):
        """Write Claude Code's status file. Its hooks run before it changes the status."""
        content = {"sessionId": self.id, "entrypoint": "cli", "status": status}
        content |= {"statusUpdatedAt": time.time() * 1000, **fields}
        folder = self.box.home / ".claude/sessions"
        write(folder / "new", json.dumps(content)).rename(folder / f"{self.host.pid}.json")

    def listed(self):
        trees = self.box.ctl(self.cwd, "list", "--json").json["worktrees"]
        (found,) = (a for tree in trees for a in tree["agents"] if a["session"] == self.id)
        return found

    @property
    def state(self):
        agent = self.listed()
        return agent["state"] + (f" ({agent['detail']})" if agent["detail"] else "")
