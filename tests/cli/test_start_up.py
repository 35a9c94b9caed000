"""A command loads only what it needs, and the daemon loads everything before its first request."""

import json
import shlex
import sys

import pytest

from tests.support.hooks import shell_event
from tests.support.sandbox import write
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
    *("worktreed.server", "worktreed.client", "worktreed.install", "worktreed.landing"),
    *("worktreed.provision", "worktreed.lifecycle", "worktreed.forge", "worktreed.cli.parser"),
}
NOT_FOR_VERDICT = {"tree_sitter", "worktreed.hooks", "worktreed.rewind"}
NOT_FOR_PRECHECK = {
    *("sqlite3", "psutil", "ctypes"),
    *("worktreed.rescue", "worktreed.verdict", "worktreed.agents.catalog"),
}


@pytest.mark.parametrize(
    ("command", "answer", "unneeded"),
    [
        ("precheck", '"state":"CLEAN"', NOT_FOR_VERDICT | NOT_FOR_PRECHECK),
        ("verdict", "VERDICT=", NOT_FOR_VERDICT),
        ("hook claude", "", set()),
    ],
)
def test_without_the_daemon_a_command_loads_no_other_feature(box, repo, command, answer, unneeded):
    argv = sys.executable, "-c", RUN_AND_LIST_MODULES, *command.split()
    ran = box.run(*argv, cwd=repo, stdin=json.dumps(shell_event("ls -l", repo)))
    assert answer in ran.stdout if answer else not ran.stdout
    loaded = set(ran.stderr.split())
    assert f"worktreed.api.{command.split()[0].replace('hook', 'hooks')}" in loaded
    assert sorted(loaded & (NEVER_LOADED | unneeded)) == []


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


DAEMON_THAT_NOTES_IMPORTS = """
import os, sys
class Notes:
    def find_spec(self, name, *_):
        if os.path.exists(os.environ["READY"]):
            with open(os.environ["READY"], "a") as imported:
                print(name, file=imported)
sys.meta_path.insert(0, Notes())
from worktreed.server.main import main
main()
"""


def test_no_request_makes_the_daemon_import_a_module(box, repo):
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
