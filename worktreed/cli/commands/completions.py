"""Declares `completions`, which prints a completion script that shtab makes from the parser."""

import argparse
from typing import Any

from worktreed.cli.arguments import subcommands_of
from worktreed.cli.command import Command, Group

_SHELLS = ("bash", "zsh", "fish")
# bash expands what these commands print, so they list only words that need no quoting. fish
# would expand a `$` in the commands themselves.
_IDS = "command worktreectl ids --plain 2>/dev/null"
_CHANGES_TO_UNDO = (
    "command worktreectl undo --list 2>/dev/null | grep -Ev ' ago +yes ' | grep -Eo '^@[0-9]+'"
)
_TRASH_NAMES = (
    "command worktreectl trash list 2>/dev/null | LC_ALL=C grep -Eo '^[[:alnum:]._+-]+@[0-9]+'"
)
_BRANCHES = (
    "command git for-each-ref --format='%(refname:lstrip=2)' {} 2>/dev/null"
    " | LC_ALL=C grep -Ex '[[:alnum:]._+/-]+'"
)
# What a command's positional argument takes, where its metavar does not tell.
_BY_COMMAND = {"switch": _IDS, "undo": _CHANGES_TO_UNDO, "trash empty": _TRASH_NAMES}


def _words_from(command: str) -> dict[str, Any]:
    """Return a completer that runs the command at each Tab, and offers the lines that it prints."""
    import shtab

    completer: dict[str, Any] = shtab.cmd(command)
    # For zsh, shtab would run the command only as the script loads, once for each use of it.
    function = completer["zsh"] = completer["bash"]
    completer["preamble"]["zsh"] = f'{function}() {{ compadd -- ${{(f)"$({command})"}} }}'
    return completer


def _script(parser: argparse.ArgumentParser, shell: str) -> str:
    """Return the script. This adds attributes to `parser`, so it must not be the shared one."""
    # This import is late because no other command needs shtab.
    import shtab

    by_metavar = {
        "ID": _words_from(_IDS),
        "BRANCH": _words_from(_BRANCHES.format("refs/heads")),
        "REF": _words_from(_BRANCHES.format("refs/heads refs/remotes refs/tags")),
        "PATH": shtab.FILE,
        "FILE": shtab.FILE,
        "ASSETS_PATH": shtab.DIRECTORY,
    }
    parsers = [parser]
    for each in parsers:
        listing = _BY_COMMAND.get(each.prog.removeprefix(f"{parser.prog} "))
        for action in each._actions:
            if action.dest == "directory":
                vars(action)["complete"] = shtab.DIRECTORY
            elif listing and not action.option_strings:
                vars(action)["complete"] = _words_from(listing)
            elif completer := by_metavar.get(str(action.metavar)):
                vars(action)["complete"] = completer
        if subcommands := subcommands_of(each):
            parsers += subcommands.choices.values()
    script = shtab.complete(parser, shell)
    if shell == "zsh":
        # shtab's form for a list of arguments completes only the first of them.
        script = script.replace('"(*)::', '"*:')
    return script + "\n"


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
