"""Tells whether this process was started by a person, for decisions that no agent may make.

A terminal proves nothing, since an agent can make one. So the evidence is the processes above this
one, and the variables that agents give to their commands, which outlast a detaching from the agent.
"""

import os
from collections.abc import Mapping

from worktreed.agents.catalog import KNOWN_AGENTS
from worktreed.agents.process_scan import ProcessScan
from worktreed.agents.recognition import agent_kinds
from worktreed.git.config import Config
from worktreed.system.processes import is_in_pid_sandbox

_AGENT_VARIABLES = (
    *(kind.session_variable for kind in KNOWN_AGENTS if kind.session_variable),
    *("CLAUDECODE", "GEMINI_CLI", "CURSOR_AGENT"),
)


def agent_variable_in(env: Mapping[str, str]) -> str | None:
    """Return the name of a variable that an agent gives to its commands, if `env` has one."""
    return next(filter(env.get, _AGENT_VARIABLES), None)


def sign_of_an_agent(config: Config) -> str | None:
    """Return why this process seems to be an agent's, or None. This does blocking I/O."""
    scan = ProcessScan(agent_kinds(config))
    if (agent := scan.nearest_agent(os.getpid())) and (program := scan.agent_program(agent)):
        return f"this command runs under {program.kind.name} (pid {agent.pid})"
    if variable := agent_variable_in(os.environ):
        return f"{variable} is set, as it is for an agent's commands"
    if is_in_pid_sandbox():
        return "this command runs in a sandbox, which hides who started it"
    return None
