"""Helpers for the parts of a command line that argparse does not handle as we need.

A command names one of the `take_` functions as its `take_unparsed` rule. Each of them stores the
words that argparse left over in the positional argument `name`, and returns whether it did.
"""

import argparse
import re
from collections.abc import Callable
from typing import Any

# This matches a word such as -x, which starts with a dash but is none of our options.
_DASHED_NAME = re.compile(r"-(h.|[^-Ch]).*", re.DOTALL)


def is_dashed_name(word: str) -> bool:
    """Return whether the word, where a name belongs, is a name that starts with a dash.

    Such a word is passed on, so that it is refused as a bad name and not as an unknown option.
    """
    return _DASHED_NAME.fullmatch(word) is not None


def take_one_name(args: argparse.Namespace, words: list[str]) -> bool:
    """Take a lone word such as -x as the name, if no name was given."""
    if args.name is None and len(words) == 1 and is_dashed_name(words[0]):
        args.name = words[0]
        return True
    return False


def take_many_names(args: argparse.Namespace, words: list[str]) -> bool:
    """Add the words to the list of names, which argparse stops collecting at the first option.

    A word such as -x counts as a name only if it is the only name.
    """
    is_lone_dashed_name = not args.name and len(words) == 1 and is_dashed_name(words[0])
    if is_lone_dashed_name or not any(word.startswith("-") for word in words):
        args.name = args.name + words
        return True
    return False


def subcommands_of(parser: argparse.ArgumentParser) -> Any:
    """Return the argparse action that holds the parser's subcommands, or None if it has none."""
    return next((a for a in parser._actions if isinstance(a, argparse._SubParsersAction)), None)


def number_from(listing_command: str) -> Callable[[str], int]:
    """Return the argparse type of a positive number that this command of ours lists."""

    def number(text: str) -> int:
        if not re.fullmatch(r"[1-9][0-9]{0,17}", text):
            message = f"'{text}' is not a number from `worktreectl {listing_command}`"
            raise argparse.ArgumentTypeError(message)
        return int(text)

    return number
