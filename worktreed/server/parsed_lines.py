"""Remembers how short command lines were parsed, since prompts and hooks repeat the same few.

Parsing depends on nothing but the words, so a remembered result never goes stale.
"""

import argparse
import copy
import functools

from worktreed.base.errors import Failure
from worktreed.cli.command import Invocation, Output, Request
from worktreed.cli.command_parser import Answered
from worktreed.cli.parser import parse, read_request

_MAX_LINES, _MAX_LINE_CHARACTERS = 64, 1000


def read_repeated_request(invocation: Invocation) -> Request | Output:
    """Return what `read_request` would return."""
    is_short = sum(map(len, invocation.argv)) <= _MAX_LINE_CHARACTERS
    if not (is_short and (parsed := _parse(tuple(invocation.argv)))):
        return read_request(invocation)
    # A command may change its arguments, so each request gets a copy.
    args = argparse.Namespace()
    vars(args).update(
        (name, copy.copy(value) if isinstance(value, list | dict | set) else value)
        for name, value in vars(parsed).items()
    )
    return Request(args, invocation)


@functools.lru_cache(_MAX_LINES)
def _parse(argv: tuple[str, ...]) -> argparse.Namespace | None:
    try:
        return parse(list(argv))
    except (Answered, Failure):
        return None
