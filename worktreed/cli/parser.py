"""Reads any command line, using the declarations of all the commands in cli/commands/.

Importing this module loads nearly the whole product. cli/quick_parser.py avoids that where it can.
"""

import argparse
import importlib
import pkgutil
from dataclasses import replace

from worktreed.base.errors import Code, Failure
from worktreed.cli import commands
from worktreed.cli.command import Command, Group, Invocation, Output, Request, show_failure
from worktreed.cli.command_parser import Answered, CommandParser, NoCommand


def _find_commands() -> list[Command]:
    """Return the commands of every module in cli/commands/, in the order that help lists them."""
    found: list[Command] = []
    for module in pkgutil.iter_modules(commands.__path__, f"{commands.__name__}."):
        found += importlib.import_module(module.name).COMMANDS
    groups = list(Group)
    return sorted(found, key=lambda each: (groups.index(each.group), each.position, each.name))


COMMANDS = _find_commands()
parse = CommandParser(COMMANDS).parse


def read_request(invocation: Invocation) -> Request | Output:
    """Return the parsed request, or an Output for help, a fixed text or bad usage."""
    try:
        return Request(parse(invocation.argv), invocation)
    except Answered as answered:
        return answered.output
    except Failure as failure:
        if isinstance(failure, NoCommand) and invocation.terminal and "--" not in invocation.argv:
            return _implied_status(invocation, failure)
        args = argparse.Namespace(json="--json" in invocation.argv)
        command = _command_named_in(invocation.argv)
        show = command.show_failure if command else show_failure
        return show(failure, Request(args, invocation))


def _implied_status(invocation: Invocation, usage_error: Failure) -> Request:
    """Return the request for `worktreectl` alone. Outside a repository it is a usage error."""

    def show(failure: Failure, request: Request) -> Output:
        return show_failure(usage_error if failure.code is Code.NOT_A_REPO else failure, request)

    args = parse(["status", *invocation.argv])
    args.command = replace(args.command, show_failure=show)
    return Request(args, invocation)


def _command_named_in(argv: list[str]) -> Command | None:
    """Return the one-word command that a command line names, even if the line does not parse."""
    for word in argv:
        for command in COMMANDS:
            if word in (command.name.partition(" ")[0], *command.aliases):
                return None if " " in command.name else command
    return None
