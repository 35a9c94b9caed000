"""Which command lines are agents."""

import pytest

from worktreed.agents.catalog import KNOWN_AGENTS
from worktreed.agents.recognition import agent_kinds, agent_name
from worktreed.base.errors import Failure
from worktreed.git.config import Config
from worktreed.system.processes import Process

NODE, PYTHON, MODULES = "/usr/bin/node", "/usr/bin/python3.12", "/usr/lib/node_modules"


def name(exe, command, rules=KNOWN_AGENTS):
    return agent_name(Process(2, 1, 0, exe, tuple(command.split(" "))), rules)


@pytest.mark.parametrize(
    ("agent", "exe", "command"),
    [
        ("claude", "/h/.local/share/claude/versions/2.1.37", "2.1.37 --resume"),
        ("claude", "/h/.local/bin/claude (deleted)", "x"),
        ("claude", NODE, f"node --no-warnings {MODULES}/@anthropic-ai/claude-code/cli.js"),
        ("claude", NODE, "claude   "),
        ("claude", "/nix/store/abc/bin/.claude-wrapped", "x"),
        ("codex", NODE, "node /usr/bin/codex"),
        ("codex", f"{MODULES}/@openai/codex/vendor/codex", "codex exec"),
        ("gemini", NODE, "node --max-old-space-size=8000 /usr/bin/gemini"),
        ("gemini", NODE, f"node -r hook.js {MODULES}/@google/gemini-cli/dist/index.js"),
        ("cursor-agent", "/h/.local/share/cursor-agent/versions/2026.1/node", "agent index.js"),
        ("aider", PYTHON, "/h/venv/bin/python /h/venv/bin/aider --model x"),
        ("aider", PYTHON, "python3 -m aider"),
        ("aider", PYTHON, "python3 -maider.main"),
        ("gemini", NODE, "node --disable-warning ExperimentalWarning /usr/bin/gemini"),
        ("opencode", f"{MODULES}/opencode-ai/bin/opencode.exe", "opencode.exe"),
        ("goose", "/usr/bin/goose", "goose session"),
        ("amp", "/usr/bin/bun", f"bun {MODULES}/@sourcegraph/amp/dist/main.js"),
        ("copilot", NODE, f"node {MODULES}/@github/copilot/npm-loader.js"),
        ("pi", NODE, "pi  "),
        ("pi", NODE, f"node {MODULES}/@x/pi-coding-agent/dist/cli.js"),
        (None, NODE, "node"),
        (None, NODE, "node server.js claude"),
        (None, NODE, "node /src/claude/server.js"),
        (None, NODE, "node -e claude"),
        (None, NODE, f"node {MODULES}/@github/copilot-language-server/dist/language-server.js"),
        (None, NODE, f"node {MODULES}/typescript/lib/tsserver.js"),
        (None, "/usr/bin/vim", "vim claude/notes.md"),
        (None, "/usr/bin/vim", "vim claude"),
        (None, "/bin/dash", "sh -c claude"),
        (None, "/usr/bin/claude", "claude daemon run"),
        (None, "/usr/bin/claude", "claude bg-pty-host /tmp/socket"),
        (None, "/usr/bin/claude", "claude --bg-spare"),
        (None, "/usr/bin/claude", "rg --files"),
        (None, "/usr/bin/codex", "codex app-server --listen unix:// --managed-daemon"),
        (None, "/usr/bin/codex", "codex app-server daemon pid-update-loop"),
        (None, "/usr/bin/codex", "codex -c a=b app-server"),
        (None, "/usr/bin/codex", "codex-linux-sandbox -- ls"),
        (None, NODE, "node /usr/bin/codex app-server"),
        ("codex", "/usr/bin/codex", "codex exec app-server"),
        (None, "/opt/Claude/Claude", "Claude"),
        (None, "/usr/bin/agent", "agent"),
        (None, "/usr/bin/pi", "pi 1000"),
        (None, PYTHON, "python -m pytest tests/aider"),
        (None, "", ""),
    ],
)
def test_known_agents(agent, exe, command):
    assert name(exe, command) == agent


def configured(*values):
    return agent_kinds(Config({"worktreed.agent": values}, frozenset(), {}))


def test_added_agents():
    rules = configured("crush", " Droid = droid.exe ", "qwen=@qwen-code/qwen-code", "")
    assert name("/usr/bin/crush", "crush", rules) == "crush"
    assert name("/usr/bin/droid", "droid", rules) == "Droid"
    assert name(NODE, f"node {MODULES}/@qwen-code/qwen-code/cli.js", rules) == "qwen"
    assert name("/usr/bin/claude", "claude", rules) == "claude"
    with pytest.raises(Failure, match=r"worktreed\.agent"):
        configured("name=")
