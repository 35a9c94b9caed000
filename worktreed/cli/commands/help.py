"""Declares `help`, which shows the overview, every command, or the options of one command."""

import argparse

from worktreed.cli import help
from worktreed.cli.command import BuildParser, Command, Group


def _arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--all", action="store_true", help="show every command, with an example")
    parser.add_argument("topic", nargs="*", metavar="COMMAND", help="show this command's options")


def _text(args: argparse.Namespace, build_parser: BuildParser) -> str:
    parser = build_parser()
    help.hide_list_of_commands(parser)
    if args.topic:
        # The parser answers by raising, either with the command's help or with a usage error.
        parser.parse_args([*args.topic, "--help"])
    if args.all:
        parser.description = help.full_overview(args.all_commands)
    return parser.format_help()


COMMANDS = (
    Command(
        name="help",
        summary="show a command's options, or with --all every command",
        group=Group.SET_UP,
        position=35,
        example="help rescue restore",
        arguments=_arguments,
        text=_text,
    ),
)
