"""A command loads only what it needs, and the daemon loads everything before its first request."""

import ast
import json
import shlex
import sys
from pathlib import Path

import platformdirs
import pytest

import worktreed
from tests.support.hooks import shell_event
from tests.support.sandbox import write
from worktreed.base.paths import state_dir
from worktreed.cli.parser import COMMANDS, parse
from worktreed.cli.quick_parser import parse_quickly

RUN_AND_LIST_MODULES = """
import sys
from worktreed.cli.local import run_locally
status = run_locally(sys.argv[1:], "unwanted")
print(*sys.modules, file=sys.stderr)
sys.exit(status)
"""
NEVER_LOADED = {
    *("yaml", "rich", "textual", "structlog", "shtab", "watchfiles", "jsonrpcserver"),
    "platformdirs",
    *("worktreed.server", "worktreed.client", "worktreed.install", "worktreed.landing"),
    *("worktreed.provision", "worktreed.lifecycle", "worktreed.forge", "worktreed.cli.parser"),
}
NOT_FOR_VERDICT = {"tree_sitter", "worktreed.hooks", "worktreed.rewind"}
NOT_FOR_PRECHECK = {
    *("sqlite3", "psutil"),
    *("worktreed.rescue", "worktreed.verdict", "worktreed.agents.catalog"),
}


@pytest.mark.parametrize(
    ("command", "answer", "unneeded"),
    [
        ("precheck", '"state":"CLEAN"', NOT_FOR_VERDICT | NOT_FOR_PRECHECK),
        ("verdict", "VERDICT=", NOT_FOR_VERDICT),
        ("hook claude", "", {"worktreed.git.trial_merges", "worktreed.api.notifier"}),
    ],
)
def test_without_the_daemon_a_command_loads_no_other_feature(box, repo, command, answer, unneeded):
    argv = sys.executable, "-c", RUN_AND_LIST_MODULES, *command.split()
    ran = box.run(*argv, cwd=repo, stdin=json.dumps(shell_event("ls -l", repo)))
    assert answer in ran.stdout if answer else not ran.stdout
    loaded = set(ran.stderr.split())
    assert f"worktreed.api.{command.split()[0].replace('hook', 'hooks')}" in loaded
    assert sorted(loaded & (NEVER_LOADED | unneeded)) == []


@pytest.mark.parametrize("state_home", [None, "", " ", "/", "/a/b", "/a/b/", "/a/b ", "a/b", "~/a"])
def test_the_state_folder_is_the_one_that_platformdirs_names(monkeypatch, state_home):
    monkeypatch.delenv("XDG_STATE_HOME")
    if state_home is not None:
        monkeypatch.setenv("XDG_STATE_HOME", state_home)
    assert state_dir() == platformdirs.user_state_dir("worktreed")


@pytest.mark.parametrize("command", ["verdict", "hook claude"])
def test_without_the_daemon_a_query_reads_the_config_once(box, repo, command):
    trace, event = box.root / "trace", json.dumps(shell_event("ls -l", repo))
    argv = "worktreectl", "--no-daemon", *command.split()
    box.run(*argv, cwd=repo, env={"GIT_TRACE": trace}, stdin=event)
    assert trace.read_text().count("git config ") == 1


def test_the_quick_parser_reads_a_line_as_the_full_one_does():
    def values(args):
        return {**vars(args), "all_commands": None, "command_parser": args.command_parser.prog}

    read_quickly = set()
    for command in COMMANDS:
        example = shlex.split(command.example)
        for argv in (example, ["--json", "-C", "verdict", *example], [*example, "--", "-a", "-b"]):
            if args := parse_quickly(argv):
                assert values(args) == values(parse(argv)), argv
                read_quickly.add(command.name)
    assert {"precheck", "verdict", "hook", "statusline", "rescue list"} <= read_quickly


@pytest.mark.parametrize(
    "line",
    ["", "--help", "precheck -h", "help", "prechek", "precheck --jsn", "hook", "__init__", "a.b"],
)
def test_the_quick_parser_leaves_help_and_errors_to_the_full_one(line):
    assert parse_quickly(line.split()) is None


SOURCE = Path(worktreed.__file__).parent
ONLY_IN_THE_CALLERS_PROCESS = {
    *("rich.live", "watchfiles", "worktreed.cli.dashboard.app", "worktreed.cli.watch_table"),
    "worktreed.cli.fallback",
}
DAEMON_THAT_NOTES_IMPORTS = """
import os, sys
class Notes:
    def find_spec(self, name, *_):
        # What Python and the libraries put off within themselves differs between their versions.
        is_new_library = "." not in name and name not in sys.stdlib_module_names
        if (is_new_library or name.startswith("worktree")) and os.path.exists(os.environ["READY"]):
            with open(os.environ["READY"], "a") as imported:
                print(name, file=imported)
sys.meta_path.insert(0, Notes())
from worktreed.server.main import main
main()
"""


def test_the_daemon_starts_with_every_module_that_a_function_imports(box):
    script = "import sys, worktreed.server.main as m; m.import_everything(); print(*sys.modules)"
    loaded = set(box.run(sys.executable, "-c", script).stdout.split())
    late = {
        node.module if isinstance(node, ast.ImportFrom) else node.names[0].name
        for path in (SOURCE.parent / f"{name.replace('.', '/')}.py" for name in loaded)
        if path.is_relative_to(SOURCE) and path.exists()
        for function in ast.walk(ast.parse(path.read_text()))
        if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef)
        for node in ast.walk(function)
        if isinstance(node, ast.Import | ast.ImportFrom)
    }
    assert "worktreed.hooks.conflict_check" in late
    assert late - loaded <= ONLY_IN_THE_CALLERS_PROCESS


def test_no_request_makes_the_daemon_import_a_module_of_ours_or_a_library(box, repo):
    imported = box.root / "imported"
    daemon = box.popen(sys.executable, "-c", DAEMON_THAT_NOTES_IMPORTS, env={"READY": imported})
    assert b"is listening" in daemon.stderr.readline()
    imported.touch()
    write(repo / "new")
    for line in ("precheck", "verdict", "create t", "list", "status", "run t -- true", "rm t"):
        assert box.ctl(repo, *line.split()).status == 0, line
    assert box.ctl(repo, "completions", "bash").status == 0
    client = box.connect()
    client.call("hook", agent="claude", event=shell_event("cd . && git reset --hard", repo))
    client.call("daemon.settle")
    assert imported.read_text().split() == []
