"""Completion scripts, made by shtab from the parser."""

import argparse

from worktreed.cli.arguments import subcommands_of
from worktreed.cli.command import Command, Group

_SHELLS = ("bash", "zsh", "fish")


def _script(parser: argparse.ArgumentParser, shell: str) -> str:
    """Marks up `parser`, which must be one of its own."""
    # Imported late: nothing else needs it.
    import shtab

    by_metavar = {
        # shtab has the shell expand what this prints.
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
        summary="print the completions of worktreectl for a shell",
        group=Group.SET_UP,
        position=50,
        example="completions fish",
        arguments=lambda parser: parser.add_argument("shell", choices=_SHELLS),
        text=lambda args, build_parser: _script(build_parser(), args.shell),
    ),
)
