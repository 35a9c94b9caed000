"""The steps of a script, which is what the mock model tells an agent to do.

Each agent does a step with its own tools. A relative path is counted from the directory in which
the agent was started. A step may also be a function, which gets the `Script` when its turn comes
and returns a step.
"""

import threading
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Shell:
    command: str
    # Codex and Gemini name this directory in the call. The others begin the command with `cd`.
    cwd: Path | None = None
    # Only with this does Codex ask for a permission. The others ask about any command that writes.
    needs_permission: bool = False


@dataclass
class Write:
    """Create a file with the agent's editing tool."""

    path: Path | str
    text: str


@dataclass
class Edit:
    """Replace whole lines of a file with the agent's editing tool."""

    path: Path | str
    old: str
    new: str


class Question:
    """Ask the person to choose between two colours. The first is selected."""


@dataclass
class Tool:
    """Call one of the agent's tools, by the agent's own name for it."""

    name: str
    arguments: dict | str


@dataclass
class ApiError:
    """The model's server refuses every further request of the script, with this HTTP status."""

    status: int = 400


class Subagent:
    """Have a subagent do the steps. `arguments` go to the tool that starts it.

    Gemini CLI waits for the subagent whatever `waits` says.
    """

    def __init__(self, steps, *, waits=True, **arguments):
        self.steps, self.waits, self.arguments = steps, waits, arguments
        # This is the subagent's own `Script`, once the parent has come to this step.
        self.script = None

    @property
    def results(self):
        return self.script.results


class Hold:
    """The model thinks until `release` is called. The step has no result."""

    def __init__(self):
        self.reached, self.released = threading.Event(), threading.Event()

    def release(self):
        self.released.set()
