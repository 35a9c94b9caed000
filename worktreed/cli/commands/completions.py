"""Declares `completions`, which prints a completion script that shtab makes from the parser."""

import argparse

from worktreed.cli.arguments import subcommands_of
from worktreed.cli.command import Command, Group

_SHELLS = ("bash", "zsh", "fish")


def _script(parser: argparse.ArgumentParser, shell: str) -> str:
    """Return the script. This adds attributes to `parser`, so it must not be the shared one."""
    # This import is late because no other command needs shtab.
    import shtab

    by_metavar = {
        # shtab has the shell expand what this command prints, so it lists only the ids that need no
        # quoting.
        "ID": shtab.cmd("command worktreectl ids --plain 2>/dev/null"),
        "PATH": shtab.FILE,
        "FILE": shtab.FILE,
        "ASSETS_PATH": shtab.DIRECTORY,
    }
    parsers = [parser]
    for each in parsers:
        for action in each._actions:
            if completer := by_metavar.get(str(action.metavar)):
                vars(action)["complete"] = (
                    shtab.DIRECTORY if action.dest == "directory" else completer
                )
        if subcommands := subcommands_of(each):
            parsers += subcommands.choices.values()
    return shtab.complete(parser, shell) + "\n"


COMMANDS = (
    Command(
        name="completions",
        summary="print a shell's completion script for worktreectl",
        group=Group.SET_UP,
        position=50,
        example="completions fish",
        arguments=lambda parser: parser.add_argument("shell", choices=_SHELLS),
        text=lambda args, build_parser: _script(build_parser(), args.shell),
    ),
)
