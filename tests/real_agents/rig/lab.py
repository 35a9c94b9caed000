"""A repository, the mock model and the real agents, for one test.

    lab.install("claude", "codex")
    hold = Hold()
    first = lab.start("claude", [Write("new", "mine\\n"), hold]).wait_at(hold)
    second = lab.run("codex", [Shell("git clean -fd")], terminal=True)
    assert "worktreed denied this" in second.results[0]

Everything runs with the environment of the test's `Sandbox` and a dummy key, in a network namespace
where only the mock model can be reached.
"""

import json
import shlex
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import pytest

from tests.real_agents.rig.agents import AGENTS
from tests.real_agents.rig.mock_model import MockModel, Script
from tests.real_agents.rig.network import HAS_USER_NAMESPACE, Network, find_ip
from tests.real_agents.rig.runs import Run
from tests.support.sandbox import write

INSTALLED = Path(sys.prefix, "agents")


class Lab:
    def __init__(self, box):
        if not (INSTALLED / ".ready").exists():
            pytest.skip("the agents are not installed: make test-agents")
        if not find_ip():
            pytest.skip("ip is not installed")
        self.box, self.home, self.repo = box, box.home, box.repo()
        self.network = Network()
        self.model = MockModel(self.network.listener)
        box.defer(self.model.close)
        box.defer(self.network.close)
        programs = box.root / "agent-programs"
        programs.mkdir()
        for name in AGENTS:
            (programs / name).symlink_to(INSTALLED / name / "bin" / name)
        own_node = INSTALLED / "node/bin/node"
        (programs / "node").symlink_to(own_node if own_node.exists() else shutil.which("node"))
        # These variables are added to the sandbox's own, for all that runs in the namespace.
        self.env = {
            "PATH": f"{programs}:{box.env['PATH']}",
            "SHELL": "/bin/bash",
            "TERM": "xterm-256color",
        }
        # Codex runs commands in a login shell, and /etc/profile resets PATH.
        write(self.home / ".profile", f"export PATH={shlex.quote(self.env['PATH'])}\n")
        self.agents = {name: kind(self.home) for name, kind in AGENTS.items()}
        for agent in self.agents.values():
            self.env |= agent.set_up(self.model.url)
        self.trust_folder(self.repo)

    def command(self, *argv, cwd=None, env=None):
        """Run any program in the namespace, as a person would. It may be an agent's subcommand."""
        given = self.env | (env or {})
        return self.box.run_detached(*self.network.enter, *argv, cwd=cwd or self.repo, env=given)

    def _start_daemon_outside(self, args=(), env=None):
        """For an ordinary user, start the daemon before anything in the namespace can.

        In the test's user namespace, the daemon could not read the directories of that user's other
        agents, such as those of a parallel test. It would then call every verdict blind.
        """
        if HAS_USER_NAMESPACE:
            self.box.fork_daemon_for(args, self.box.environment(env))

    def ctl(self, *args, **options):
        self._start_daemon_outside(args, options.get("env"))
        ran = self.command("worktreectl", *args, **options)
        assert "Traceback" not in ran.stderr, ran.stderr
        return ran

    def agents_in(self, tree=None):
        """The entries of the worktree's `agents`, in `worktreectl list`."""
        trees = self.ctl("list", "--json").json["worktrees"]
        return next(each["agents"] for each in trees if each["path"] == str(tree or self.repo))

    def names_in(self, tree=None):
        return sorted(agent["name"] for agent in self.agents_in(tree))

    def install(self, *names, options=(), trust=True):
        """Install our hooks as a user would, and have Codex trust them unless `trust` is false."""
        for name in dict.fromkeys(names):
            ran = self.ctl("install", name, *options)
            assert ran.status == 0, ran
        if trust and "codex" in names:
            self.trust_codex_hooks()

    def trust_folder(self, folder):
        """Answer each agent's question about a folder. Only `repo` is trusted from the start."""
        for agent in self.agents.values():
            agent.trust_folder(folder)

    def turn_on_sandbox(self, name, **settings):
        """`settings` go in Claude's `sandbox`, or in Codex's `sandbox_workspace_write`."""
        for program in ("bwrap", "socat"):
            if not shutil.which(program):
                pytest.skip(f"{program} is not installed")
        self.agents[name].turn_on_sandbox(**settings)

    def codex_hooks(self):
        """The hooks as Codex itself lists them, each with its key, hash and trust."""
        server = self.box.popen(
            *self.network.enter, "codex", "app-server",
            cwd=self.repo, env=self.env, stderr=subprocess.DEVNULL, text=True,
        )  # fmt: skip
        client = {"name": "tests", "version": "1"}
        for message in (
            {"id": 1, "method": "initialize", "params": {"clientInfo": client}},
            {"method": "initialized"},
            {"id": 2, "method": "hooks/list", "params": {"cwds": [str(self.repo)]}},
        ):
            print(json.dumps(message), file=server.stdin, flush=True)
        answer = next(each for each in map(json.loads, server.stdout) if each.get("id") == 2)
        server.stdin.close()
        server.wait()
        return answer["result"]["data"][0]["hooks"]

    def trust_codex_hooks(self):
        """Store what Codex stores when a person trusts each new hook in `/hooks`."""
        for hook in self.codex_hooks():
            trust = f'trusted_hash = "{hook["currentHash"]}"'
            self.agents["codex"].add_table(f'[hooks.state."{hook["key"]}"]', trust)

    def script(self, name, steps, cwd=None):
        """A script for the agent `name`, which begins when that agent is given its `prompt`."""
        return Script(self.model, self.agents[name], steps, cwd or self.repo)

    def command_line(self, name, script, *, terminal=False, options=(), permissions=None):
        agent = self.agents[name]
        permissions = agent.permissions if permissions is None else permissions
        before_prompt = agent.terminal_prompt if terminal else agent.headless_prompt
        prompt = [] if terminal and agent.shown_when_ready else [*before_prompt, script.prompt]
        return [name, *map(str, options), *permissions, *prompt]

    def start(self, name, steps, *, terminal=False, cwd=None, env=None, **how):
        """Start an agent with a prompt that calls for these steps.

        `options` are added to its command line. `permissions` replace the options that let it use
        its tools without asking.
        """
        self._start_daemon_outside(env=env)
        script = self.script(name, steps, cwd)
        run = Run(
            self.network,
            self.command_line(name, script, terminal=terminal, **how),
            cwd=cwd or self.repo,
            env=self.box.environment(self.env | (env or {})),
            folder=Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self.box.root)),
            terminal=terminal,
            script=script,
            new_script=partial(self.script, name, cwd=cwd),
            quit_command=self.agents[name].quit_command,
        )
        if terminal and (text := self.agents[name].shown_when_ready):
            run.expect(text).enter(script.prompt, lambda: script.requests)
        return run

    def run(self, name, steps, **how):
        """Start an agent, and wait until it has done the steps and exited."""
        return self.start(name, steps, **how).finish()
