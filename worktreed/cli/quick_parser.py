"""Parses a command line while loading only the module of the command that it names.

This only ever accepts a line. Help, usage errors and anything else that depends on the other
commands are left to cli/parser.py, so they are the same with the daemon and without it.
"""

import argparse
import importlib
import importlib.util
from itertools import pairwise

from worktreed.base.errors import Failure
from worktreed.cli import commands
from worktreed.cli.arguments import is_dashed_name
from worktreed.cli.command_parser import DIRECTORY_OPTIONS, Answered, CommandParser


def parse_quickly(argv: list[str]) -> argparse.Namespace | None:
    """Return the parsed arguments, or None if it takes all of the commands to read the line."""
    # Whether such a word is the value of the option before it depends on every `name_options`.
    if any(option[:1] == "-" and is_dashed_name(word) for option, word in pairwise(argv)):
        return None
    name = _first_operand(argv).replace("-", "_")
    module = f"{commands.__name__}.{name}"
    if not name.isidentifier() or name.startswith("_") or not importlib.util.find_spec(module):
        return None
    try:
        return CommandParser(importlib.import_module(module).COMMANDS).parse(argv)
    except (Answered, Failure):
        return None


def _first_operand(argv: list[str]) -> str:
    for previous, word in pairwise(["", *argv]):
        if not word.startswith("-") and previous not in DIRECTORY_OPTIONS:
            return word
    return ""
