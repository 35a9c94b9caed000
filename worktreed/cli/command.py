"""Defines `Command`, the declaration of a command, and the values that go in and out of one.

A command usually runs in the daemon, on behalf of the shim (the `worktreectl` process that the user
started, also called the caller). So a command never prints, and never reads its own process's
directory or environment. It gets an `Invocation` and returns an `Output`. Only a command with `run`
is sure to be in the caller's process.
"""

import argparse
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any

from worktreed.api.method import AnyMethod
from worktreed.api.request_context import RequestContext
from worktreed.base.errors import Failure
from worktreed.base.text import printable
from worktreed.base.wire import Model, to_json
from worktreed.git.discovery import not_a_repo
from worktreed.tracking.cache_topics import STORE_DIRECTORY

# These variables would point a program's git at the checkout that the caller came from.
CHECKOUT_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")


class Invocation(Model):
    """A command line, and the state of the process that it came from."""

    argv: list[str]
    # The directory is None when it has been deleted.
    cwd: str | None
    env: dict[str, str]
    umask: int = -1
    # These three say whether stdout, stdin and stderr are terminals.
    terminal: bool = False
    input_terminal: bool = False
    error_terminal: bool = False
    # The width is 0 when stdout is not a terminal.
    columns: int = 0
    # This identifies the shim's installation, so that a daemon of another one can step aside.
    build: str | None = None


class Program(Model):
    """A program that the shim execs after it has printed the command's output."""

    argv: list[str]
    cwd: str
    env: dict[str, str]
    unset: list[str]
    # The shim starts its error message with this text if the program cannot be run.
    failure: str


class Output(Model):
    """What the shim prints, and the status with which it exits."""

    stdout: str = ""
    stderr: str = ""
    exit_code: int = 0
    # If this is set, the daemon did not run the command, and this is the reason.
    declined: str | None = None
    program: Program | None = None


@dataclass(frozen=True, slots=True)
class Request:
    """A parsed command line, with the invocation that it came from."""

    args: argparse.Namespace
    invocation: Invocation

    def absolute(self, path: str | None) -> str:
        if path is not None and path.startswith("/"):
            return path
        if self.invocation.cwd is None:
            raise not_a_repo("the current directory no longer exists")
        return os.path.join(self.invocation.cwd, path) if path else self.invocation.cwd

    def path(self) -> str:
        """Return the directory in which the command acts: that of -C, or else the caller's."""
        directory = self.args.directory
        # A `land` or `remove` that takes away the shell's own worktree ends with a hint to `undo`.
        if directory is None and self.args.command.name == "undo":
            directory = self.git_dir_of_trash()
        return self.absolute(directory)

    def git_dir_of_trash(self) -> str | None:
        """Return the repository's git directory, if the caller's own directory is in its trash."""
        git_dir, is_in_trash, _ = (self.invocation.cwd or "").partition(
            f"/{STORE_DIRECTORY}/trash/"
        )
        return git_dir if is_in_trash and os.path.isdir(f"{git_dir}/objects") else None


def params_by_name(request: Request, method: AnyMethod) -> dict[str, object]:
    """Fill each of the method's params from the argument of the same name."""
    names = zip(
        method.params.__struct_fields__, method.params.__struct_encode_fields__, strict=True
    )
    return {
        wire_name: request.path() if name == "path" else getattr(request.args, name)
        for name, wire_name in names
        if name == "path" or hasattr(request.args, name)
    }


def format_failure(failure: Failure) -> str:
    """Return a failure as text for stderr: its code and message, then its hint."""
    quoted = (f"  {line}" for line in failure.quoted)
    return lines(f"{failure.code}: {failure.message}", *quoted, f"hint: {failure.hint}")


def show_failure(failure: Failure, request: Request) -> Output:
    stdout = to_json({"error": failure.as_json()}) + "\n" if request.args.json else ""
    return Output(stdout, format_failure(failure), failure.code.exit_status)


def lines(*texts: str) -> str:
    """Join the texts as lines, escaping any character that is unsafe to print."""
    return "".join(printable(text) + "\n" for text in texts)


def path_line(path: str, request: Request) -> str:
    # The path is escaped only for a terminal, because a script needs it exactly as it is.
    return lines(path) if request.invocation.terminal else path + "\n"


def format_warnings(messages: list[str]) -> str:
    return lines(*(f"warning: {message}" for message in messages))


class Group(Enum):
    """A heading in `worktreectl help --all`. The headings are shown in this order."""

    LOOK = "Look before you act"
    MAKE = "Make and enter a worktree"
    SHARE = "Share a checkout"
    TIDY = "Tidy up"
    RECOVER = "Get something back"
    SET_UP = "Set up and check"


BuildParser = Callable[[], argparse.ArgumentParser]


@dataclass(frozen=True, slots=True, kw_only=True)
class Command:
    """Everything about one command: its help, its arguments and its work.

    Exactly one of `method`, `run` and `text` says what the work is.
    """

    # A name of two words, such as "trash list", makes a subcommand.
    name: str
    # These other names run the command too. The guard must know each alias of a command that it
    # judges (hooks/guard/tool_commands.py).
    aliases: tuple[str, ...] = ()
    summary: str
    # For a subcommand, this is the summary of the name's first word.
    parent_summary: str = ""
    group: Group
    # Help lists a group's commands by rising position, and then by name.
    position: int = 1000
    # The example is a command line without the leading `worktreectl`.
    example: str

    # This function adds the command's own arguments to its parser.
    arguments: Callable[[argparse.ArgumentParser], object] = lambda _parser: None
    # The value of each of these options is a name, even if it starts with a dash.
    name_options: tuple[str, ...] = ()
    # This function may store the words that argparse left over, and returns whether it did.
    # Words that it does not take are a usage error.
    take_unparsed: Callable[[argparse.Namespace, list[str]], bool] = lambda _args, _words: False
    # If this is set, the command may end with `-- PROGRAM...`, which is run in its worktree. The
    # function gets the arguments before a `--`, and returns whether they name that worktree.
    takes_program: Callable[[argparse.Namespace], bool] | None = None

    # Most commands call one API method, in the daemon if there is one and otherwise in-process.
    method: AnyMethod | None = None
    params: Callable[[Request, AnyMethod], dict[str, object]] = params_by_name
    # This function renders the method's result. With --json, the result object replaces the
    # stdout that it returns, and its stderr and exit code are kept.
    show: Callable[[Any, Request], Output] = lambda _result, _request: Output()
    # If this function returns an Output, the shim execs that Output's program, or none, in place
    # of the program after `--`.
    launch: Callable[[Any, Request, RequestContext], Awaitable[Output | None]] | None = None
    # This function renders any failure. After a usage error, `request.args` holds only `json`.
    show_failure: Callable[[Failure, Request], Output] = show_failure
    # If this is set, the caller's stdin is read into `args.input`. The function then returns the
    # command to run, which may depend on that input.
    choose_from_stdin: "Callable[[Request], Command] | None" = None
    # This function returns whether these arguments make a change safe to run twice. The shim then
    # need not confirm it, so the native client answers without starting Python.
    is_safe_to_repeat: Callable[[argparse.Namespace], bool] = lambda _args: False
    # A shell's prompt runs such a command, so it never warns.
    runs_in_prompt: bool = False

    # A command that needs the caller's own process, as `watch` does, runs this function there.
    run: Callable[[Request], Output] | None = None

    # A command that only prints a text is answered by whichever process parses it, as --help is.
    text: Callable[[argparse.Namespace, BuildParser], str] | None = None

    def __post_init__(self) -> None:
        if [self.method, self.run, self.text].count(None) != 2:
            raise TypeError(f"the command {self.name} needs exactly one of method, run and text")

    @property
    def changes(self) -> bool:
        """Whether the command calls a method that alters a repository."""
        return self.method is not None and self.method.changes
