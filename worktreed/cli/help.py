"""Writes the overviews of the commands, for `worktreectl --help` and `worktreectl help --all`.

The functions take the commands sorted by group.
"""

import argparse
import textwrap
from collections.abc import Sequence
from itertools import groupby

from worktreed.cli.arguments import subcommands_of
from worktreed.cli.command import Command

COLUMNS = 80
# The short overview starts with these commands, in the order in which a task needs them.
DAILY = (
    "switch",
    "status",
    "watch",
    "create",
    "wait",
    "diff",
    "rewind",
    "sync",
    "land",
    "remove",
    "undo",
)
# It lists these by name only. Any other command gets its summary, without an example.
FOR_SCRIPTS = (
    "precheck", "verdict", "list", "detect-context", "provision", "path", "ids", "claim",
    "release", "hook", "register", "unregister", "repos",
)  # fmt: skip

_INTRODUCTION = """\
Run several coding agents in one git repository, without losing anyone's work.
On a terminal, `worktreectl` alone shows the status."""
_WHICH_RESTORES = """\
Which command gets it back?
  undo     restores a whole worktree that was removed, or undoes a land or sync
  rewind   undoes all that an agent's turn did to the files
  rescue   restores uncommitted files that git reset, git clean or rm wiped
  recover  repairs a checkout that git suddenly calls bare; it restores no files"""
FOOTER = """\
`worktreectl help COMMAND` lists a command's options.
`worktreectl help --all` shows every command, with an example."""
_INDENT = 18


def hide_list_of_commands(parser: argparse.ArgumentParser) -> None:
    """Leave argparse's own list of the commands out of the help, since an overview replaces it."""
    subcommands_of(parser).help = argparse.SUPPRESS


def short_overview(commands: Sequence[Command]) -> str:
    daily = [command for name in DAILY for command in commands if command.name == name]
    # A command with actions, such as `trash`, gets one entry for all of them.
    others = {
        command.name.partition(" ")[0]: command.parent_summary or command.summary
        for command in commands
        if command.name not in (*DAILY, *FOR_SCRIPTS)
    }
    for_scripts = textwrap.fill(
        ", ".join(FOR_SCRIPTS), COLUMNS, initial_indent="  ", subsequent_indent="  "
    )
    sections = [
        "\n".join(["Every day:", *map(_entry_with_example, daily)]),
        "\n".join(["Now and then:", *(_entry(name, summary) for name, summary in others.items())]),
        f"For scripts and skills:\n{for_scripts}",
    ]
    return "\n\n".join([_INTRODUCTION, *sections])


def full_overview(commands: Sequence[Command]) -> str:
    sections = [
        "\n".join([f"{group.value}:", *map(_entry_with_example, members)])
        for group, members in groupby(commands, lambda command: command.group)
    ]
    return "\n\n".join([_INTRODUCTION, *sections, _WHICH_RESTORES])


def _entry(label: str, summary: str) -> str:
    start = f"  {label}".ljust(_INDENT)
    return textwrap.fill(summary, COLUMNS, initial_indent=start, subsequent_indent=" " * _INDENT)


def _entry_with_example(command: Command) -> str:
    entry = _entry(", ".join([command.name, *command.aliases]), command.summary)
    return f"{entry}\n{'':{_INDENT}}$ worktreectl {command.example}"
