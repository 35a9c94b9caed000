"""Parses a command line without printing or exiting, since it may be another process's."""

import argparse
import contextlib
import functools
import re
import textwrap
from typing import Any, NoReturn

from worktreectl import VERSION
from worktreed.base.errors import Failure, operational
from worktreed.cli import completions, help
from worktreed.cli.command import Output
from worktreed.cli.commands import (
    context,
    create,
    daemon,
    doctor,
    enter,
    hook,
    install,
    listing,
    overlap,
    precheck,
    provision,
    recover,
    remove,
    repos,
    rescue,
    shell_init,
    trash,
    verdict,
    watch,
)

COMMANDS = (
    precheck.COMMAND,
    context.COMMAND,
    listing.COMMAND,
    *verdict.COMMANDS,
    recover.COMMAND,
    hook.COMMAND,
    overlap.COMMAND,
    *rescue.COMMANDS,
    create.COMMAND,
    *provision.COMMANDS,
    *enter.COMMANDS,
    shell_init.COMMAND,
    *remove.COMMANDS,
    *trash.COMMANDS,
    *repos.COMMANDS,
    *daemon.COMMANDS,
    *install.COMMANDS,
    watch.COMMAND,
    doctor.COMMAND,
    shell_init.TextCommand(
        "completions",
        "print the completions of worktreectl for a shell",
        lambda args: completions.script(_build_parser(), args.shell),
        lambda parser: parser.add_argument("shell", choices=completions.SHELLS),
    ),
)
_GROUPS = {
    "rescue": "list, show or restore the snapshots of uncommitted work",
    "trash": "list or empty the removed worktrees",
    "daemon": "start, stop or inspect the daemon",
}
_COMMON_DEFAULTS = {
    "directory": None,
    "json": False,
    "fresh": False,
    "no_daemon": False,
    "program": (),
}
_HELP_COLUMNS = 80
# Such as -x. Where a name belongs it is a bad name, and is refused as one.
_NOT_AN_OPTION = re.compile(r"-(h.|[^-Ch]).*", re.DOTALL)
_TAKES_A_NAME = ("--branch", "--id", "--base", "--owner")


class Answered(Exception):
    """The command only prints a text, as --help does."""

    def __init__(self, text: str) -> None:
        self.output = Output(text)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        formatter = functools.partial(argparse.RawDescriptionHelpFormatter, width=_HELP_COLUMNS)
        super().__init__(**options, allow_abbrev=False, formatter_class=formatter)

    def _print_message(self, message: str, file: object = None) -> NoReturn:
        raise Answered(message)

    def error(self, message: str) -> NoReturn:
        raise operational(message, f"see `{self.prog} --help`")


def _common_options() -> _Parser:
    # No defaults here, or a subcommand's would overwrite what was given before its name.
    parser = _Parser(add_help=False, argument_default=argparse.SUPPRESS)
    add = parser.add_argument_group("options of every command").add_argument
    add("-C", "--repo-path", "--project-dir", dest="directory", metavar="PATH",
        help="act as if started in PATH")  # fmt: skip
    add("--json", action="store_true", help="print the API's result or error object")
    add("--fresh", action="store_true", help="ask git, not the cache")
    add("--no-daemon", action="store_true", help="run in this process")
    return parser


def _build_parser() -> _Parser:
    common = [_common_options()]
    parser = _Parser(
        prog="worktreectl",
        usage="worktreectl [OPTION...] COMMAND [ARGUMENT...]",
        description="Check, list, create and remove the git worktrees that coding agents share.",
        epilog=help.overview({each.name: each.summary for each in COMMANDS}, _HELP_COLUMNS),
        parents=common,
    )
    parser.add_argument("--version", action="version", version=f"worktreectl {VERSION}")
    groups = {"": parser.add_subparsers(prog=parser.prog, metavar="COMMAND", required=True)}
    for command in COMMANDS:
        group, _, name = command.name.rpartition(" ")
        if group not in groups:
            holder = groups[""].add_parser(group, help=_GROUPS[group], parents=common)
            groups[group] = holder.add_subparsers(metavar="ACTION", required=True)
        subparser = groups[group].add_parser(
            name,
            help=command.summary,
            description=textwrap.fill(command.summary, _HELP_COLUMNS),
            parents=common,
        )
        command.arguments(subparser)
        example = f"example: {help.EXAMPLES[command.name]}"
        subparser.epilog = "\n\n".join(filter(None, (subparser.epilog, example)))
        subparser.set_defaults(command=command)
    return parser


@functools.cache
def _parser() -> _Parser:
    parser = _build_parser()
    # The overview lists the commands by job, in place of argparse's own list.
    completions.subcommands_of(parser).help = argparse.SUPPRESS
    return parser


def parse(argv: list[str]) -> argparse.Namespace:
    """Raises Answered, or a Failure for bad usage."""
    # A `--` before the name only ends the options. The one after it starts a program.
    for end in [at for at, word in enumerate(argv) if word == "--"][:2]:
        with contextlib.suppress(Failure):
            args = _parse_own(argv[:end])
            if "takes_a_program" in args and (args.name or getattr(args, "branch", None)):
                args.program = argv[end + 1 :]
                return args
    args = _parse_own(argv)
    if isinstance(args.command, shell_init.TextCommand):
        raise Answered(args.command.text(args))
    return args


def _parse_own(argv: list[str]) -> argparse.Namespace:
    words: list[str] = []
    not_help = []
    for word in argv:
        if words and words[-1] in _TAKES_A_NAME and _NOT_AN_OPTION.fullmatch(word):
            words[-1] += f"={word}"
        elif word.startswith("-h") and word != "-h" and "--" not in words:
            not_help.append(word)
        else:
            words.append(word)
    args, extra = _parser().parse_known_args(words, argparse.Namespace(**_COMMON_DEFAULTS))
    extra += not_help
    name = getattr(args, "name", "")
    unnamed = name in (None, []) and not getattr(args, "branch", getattr(args, "ids", None))
    if unnamed and len(extra) == 1 and _NOT_AN_OPTION.fullmatch(extra[0]):
        args.name = extra[0] if name is None else extra
    elif isinstance(name, list) and not any(word.startswith("-") for word in extra):
        # argparse stops collecting names at the first option.
        args.name = name + extra
    elif len(extra) == 1 and extra[0][:1] != "-" and getattr(args, "assets_path", "") is None:
        args.assets_path = extra[0]
    elif extra:
        raise operational(
            f"unknown argument: {' '.join(extra)}", f"see `worktreectl {args.command.name} --help`"
        )
    return args
