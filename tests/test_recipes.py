"""The manual's recipes, run as they are written. tests/cli/test_prompts.py has the prompts."""

import contextlib
import http.client
import re
import shlex
from pathlib import Path

from tests.support.processes import DEADLINE_S
from tests.support.sandbox import script, write
from tests.support.sessions import Session
from worktreed.cli.command_parser import Answered
from worktreed.cli.parser import parse

DOCS = Path(__file__).parents[1] / "docs"
RECIPES = (DOCS / "recipes.md").read_text()
DEV_SERVER, FAN_OUT = re.findall(r"```bash\n(.*?)```", RECIPES, re.S)


def test_a_dev_server_serves_its_worktree_on_the_port_that_status_shows(box, repo, client):
    box.commit(repo, ".worktree.yml", re.search(r"```yaml\n(.*?)```", RECIPES, re.S)[1])
    write(Path(client.call("create", path=repo, branch="login")["path"]) / "page", "of login")
    server = box.popen("bash", "-c", f"exec {DEV_SERVER}", cwd=repo)
    port = int(re.search(rb"port (\d+)", server.stdout.readline())[1])
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=DEADLINE_S)
    box.defer(connection.close)
    connection.request("GET", "/page")
    assert (port != 8000, connection.getresponse().read()) == (True, b"of login")
    assert f":{port}" in box.ctl(repo, "status", "--fresh").stdout


def test_the_script_that_fans_out_tasks_waits_for_every_agent(box, repo, client):
    gates = {name: box.gate(name) for name in ("login", "search")}
    held = "".join(f"{name}) {gate.shell};; " for name, gate in gates.items())
    script(box.root / "bin/claude", f'echo "$4" > task; case $WORKTREE_ID in {held}esac')
    box.env["PATH"] = f"{box.root}/bin:{box.env['PATH']}"
    fan_out = box.popen("bash", "-c", FAN_OUT, cwd=repo)
    fan_out.stdin.write(b"login Fix the login\nsearch Find $HOME's files\n")
    fan_out.stdin.close()
    sessions = []
    for name, gate in gates.items():
        gate.wait()
        sessions.append(Session(box, repo / ".claude/worktrees" / name))
        sessions[-1].prompt()
        gate.open()
    assert [(each.cwd / "task").read_text() for each in sessions] == [
        "Fix the login\n",
        "Find $HOME's files\n",
    ]
    sessions[0].finish_turn()
    assert fan_out.poll() is None
    sessions[1].ask_permission()
    assert fan_out.wait(DEADLINE_S) == 0
    assert {b"login done", b"search waiting"} <= set(fan_out.stdout.read().splitlines())


def test_each_command_that_replaces_another_tools_is_one_of_ours():
    rows = re.findall(r"^\|.*", (DOCS / "migrating.md").read_text(), re.MULTILINE)
    commands = re.findall(r"`(worktreectl|wcd) ([^`]+)`", "\n".join(rows))
    assert len(commands) > 15
    for program, arguments in commands:
        # A command that only prints fixed text is answered as it is parsed.
        with contextlib.suppress(Answered):
            assert parse(["switch"] * (program == "wcd") + shlex.split(arguments)).command
