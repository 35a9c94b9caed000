"""`--help`, completions and `doctor`."""

import contextlib
import re
import shlex
import sys

import pytest

from tests.provision.projects import only_programs
from tests.support.pages import generated_part
from tests.support.sandbox import BIN, script, write
from tests.support.shells import WITHOUT_CONFIG
from tests.support.terminal import Terminal
from tests.support.users import needs_program
from worktreed.cli.help import DAILY, FOR_SCRIPTS
from worktreed.cli.parser import COMMANDS, Answered, parse
from worktreed.install.native_client import is_native

EXAMPLES = {command.name: f"worktreectl {command.example}" for command in COMMANDS}


def test_every_command_has_a_place_and_an_example_that_is_of_it(box):
    assert len(EXAMPLES) == len(COMMANDS), "two commands have one name"
    assert all(command.parent_summary for command in COMMANDS if " " in command.name)
    overview = box.ctl(box.home, "help", "--all", "--no-daemon").stdout
    assert max(map(len, overview.splitlines())) <= 80
    for name, example in EXAMPLES.items():
        assert f"$ {example}\n" in overview
        with contextlib.suppress(Answered):
            assert parse(shlex.split(example)[1:]).command.name == name
        with pytest.raises(Answered) as answered:
            parse([*name.split(), "--help"])
        assert example in answered.value.output.stdout


def test_the_short_help_starts_with_the_daily_commands_and_names_every_other(box):
    overview = box.ctl(box.home, "--help", "--no-daemon").stdout
    assert overview == box.ctl(box.home, "help", "--no-daemon").stdout
    assert max(map(len, overview.splitlines())) <= 80
    daily, others, for_scripts = overview.split("\n\n")[2:5]
    assert re.findall(r"\$ worktreectl (\S+)", daily) == [n for n in DAILY if n in EXAMPLES]
    assert daily.startswith("Every day:\n  switch ")
    assert re.split(r",?\s+", for_scripts)[4:] == list(FOR_SCRIPTS)
    named = [*DAILY, *re.findall(r"(?m)^  (\S+)", others), *FOR_SCRIPTS]
    assert set(named) >= {name.split()[0] for name in EXAMPLES}


@pytest.mark.parametrize("name", ["create", "trash", "rescue restore"])
def test_help_with_a_name_is_the_help_of_that_command(box, name):
    shown = box.ctl(box.home, "help", *name.split())
    assert (shown.status, shown.stdout) == (0, box.ctl(box.home, *name.split(), "-h").stdout)
    assert shown.stdout.startswith(f"usage: worktreectl {name} ")


NEW_COMMAND = """
from worktreed.api import precheck
from worktreed.cli.command import Command, Group, Output

COMMANDS = (
    Command(
        name="dirt",
        summary="count the changes",
        group=Group.LOOK,
        example="dirt --fresh",
        method=precheck.precheck,
        show=lambda result, _request: Output(f"{result.dirty_count} changed"),
    ),
)
"""
WITH_MORE_COMMANDS = """
import sys
from worktreed.cli import commands
commands.__path__.append(sys.argv.pop(1))
from worktreectl.main import main
main()
"""


def test_one_new_file_adds_a_command(box, repo):
    folder = write(box.root / "more/dirt.py", NEW_COMMAND).parent
    ctl = (sys.executable, "-c", WITH_MORE_COMMANDS, folder, "--no-daemon")
    write(repo / "new")
    assert box.run(*ctl, "dirt", cwd=repo).stdout == "1 changed"
    assert "$ worktreectl dirt --fresh\n\nMake and enter" in box.run(*ctl, "help", "--all").stdout
    assert "  dirt            count the changes\n" in box.run(*ctl, "--help").stdout


def test_the_table_of_commands_has_not_drifted():
    rows = ["| Command | Does |", "|---|---|"]
    for name in EXAMPLES:
        with pytest.raises(Answered) as answered:
            parse([*name.split(), "--help"])
        usage, summary = (
            " ".join(p.split()) for p in answered.value.output.stdout.split("\n\n")[:2]
        )
        usage = re.sub(
            r"usage: worktreectl | \[(-h|-C PATH|--json|--fresh|--no-daemon)\]", "", usage
        )
        rows.append("| `{}` | {} |".format(usage.replace("|", r"\|"), summary))
    current = "\n".join(rows) + "\n"
    assert generated_part("commands.md", current) == current, "run `make docs`"


LOAD = {
    "bash": 'eval "$(worktreectl completions bash)"',
    "zsh": 'autoload -U compinit; compinit -uD; eval "$(worktreectl completions zsh)"',
    "fish": "worktreectl completions fish | source",
}


@pytest.mark.parametrize("shell", [pytest.param(s, marks=needs_program(s)) for s in LOAD])
def test_a_command_an_option_and_an_id_complete(box, repo, client, shell):
    tree = box.worktree(repo, "zebra")
    box.worktree(repo, "z$(touch pwned)", "odd")
    terminal = Terminal(box, repo, shell, *WITHOUT_CONFIG[shell])
    terminal.type(f"{LOAD[shell]}; printf 'rea%s\\n' dy\n")
    terminal.expect("ready")
    terminal.type("worktreectl detect-c\t\n")
    terminal.expect('"inWorktree"')
    terminal.type("worktreectl path --js\tzeb\t\n")
    terminal.expect(f'"path":"{tree}"')
    terminal.type("worktreectl rewi\t--dry\tzeb\t\n")
    terminal.expect(f"no turn has been marked in {tree}")
    terminal.type("worktreectl ls --all-r\t\n")
    terminal.expect(f"{repo}:")
    assert not list(box.root.rglob("pwned"))


@pytest.mark.parametrize("shell", [pytest.param(s, marks=needs_program(s)) for s in LOAD])
def test_names_that_are_newer_than_the_shell_complete(box, repo, client, shell):
    terminal = Terminal(box, repo, shell, *WITHOUT_CONFIG[shell])
    terminal.type(f"{LOAD[shell]}; printf 'rea%s\\n' dy\n")
    terminal.expect("ready")
    for name in ("login", "zebra", "gone", "back"):
        box.worktree(repo, name)
    box.ctl(repo, "remove", "back")
    box.ctl(repo, "undo")
    box.ctl(repo, "remove", "gone")
    box.git(repo, "branch", "release/2")
    box.git(repo, "branch", "release/$(id)")
    box.git(repo, "tag", "v1.0")
    # From here on, a completed line is printed and not run. Completion calls the program itself.
    show = "printf '<%s>'"
    fish, other = f"function worktreectl; {show} $argv; end", f'worktreectl() {{ {show} "$@"; }}'
    terminal.type(f"{fish if shell == 'fish' else other}\n")
    for typed, completed in (
        *((f"{name} zeb\t", f"<{name}><zebra>") for name in ("switch", "diff", "rewind")),
        *((f"{name} zeb\tlog\t", f"<{name}><zebra><login>") for name in ("land", "sync", "wait")),
        ("undo \t", "<undo><@2>"),
        ("undo @\t", "<undo><@2>"),
        ("trash empty go\t", "<trash><empty><gone@1>"),
        ("land --into release/\t", "<land><--into><release/2>"),
        ("create --base v\t", "<create><--base><v1.0>"),
    ):
        terminal.type(f"worktreectl {typed}\n")
        terminal.expect(completed)


def checks(box, cwd, env=None):
    ran = box.ctl(cwd, "doctor", "--json", env=env)
    found = ran.json["checks"]
    assert all(check["fix"] for check in found if check["status"] != "ok")
    return ran.status, {(check["name"], check["status"]): check["detail"] for check in found}


def test_doctor_on_a_healthy_machine(box, repo):
    only_programs(box)
    box.ctl(repo, "install", "claude")
    status, found = checks(box, repo)
    assert status == 0
    absent = {"direnv", "uv", "task"} | (
        set() if is_native(str(BIN / "worktreectl")) else {"client"}
    )
    assert {name for name, status in found if status != "ok"} == absent
    assert (found["cache", "ok"], found["hooks", "ok"]) == (
        "1 worktree cached",
        "installed for claude",
    )
    assert checks(box, box.home)[0] == 0


def test_doctor_names_what_is_not_cached_or_blind(box, repo):
    script(box.root / "bin/task", "exit 3")
    write(box.home / ".taskrc")
    box.env["PATH"] = f"{box.root}/bin:{box.env['PATH']}"
    box.serve(watcher="inotify", max_watches=1)
    write(box.home / ".claude/settings.json", "{")
    status, found = checks(box, repo)
    assert status == 0
    assert f"{repo} is not cached" in found["cache", "warn"]
    assert "taskwarrior is blind" in found["signals", "warn"]
    assert "settings.json" in found["hooks", "warn"]


def test_doctor_fails_without_git_or_a_socket(box, repo):
    status, found = checks(box, repo, {"WORKTREED_SOCKET": write(box.root / "run/file")})
    assert (status, ("socket", "fail") in found) == (1, True)
    only_programs(box)
    (box.root / "only/git").unlink()
    status, found = checks(box, repo)
    assert (status, found["git", "fail"]) == (1, "git not found on PATH")
