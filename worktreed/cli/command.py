"""What a command is: arguments in, one API call, text out."""

import argparse
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from worktreed.api.method import AnyMethod
from worktreed.base.errors import Failure
from worktreed.base.text import printable
from worktreed.base.wire import Model, to_json
from worktreed.git.discovery import not_a_repo


class Invocation(Model):
    """A command line and the process that it came from."""

    argv: list[str]
    # None when the caller's directory has been deleted.
    cwd: str | None
    env: dict[str, str]
    umask: int = -1
    # Whether each of stdout, stdin and stderr is one.
    terminal: bool = False
    input_terminal: bool = False
    error_terminal: bool = False
    columns: int = 0
    build: str | None = None


class Program(Model):
    """What the caller's process is to become."""

    argv: list[str]
    cwd: str
    env: dict[str, str]
    unset: list[str]
    # How to begin saying that it could not be run.
    failure: str


class Output(Model):
    stdout: str = ""
    stderr: str = ""
    exit_code: int = 0
    # Why the daemon hands the command back to the shim, unrun.
    declined: str | None = None
    program: Program | None = None


@dataclass(frozen=True, slots=True)
class Request:
    args: argparse.Namespace
    invocation: Invocation

    def absolute(self, path: str | None) -> str:
        if path is not None and path.startswith("/"):
            return path
        if self.invocation.cwd is None:
            raise not_a_repo("the current directory no longer exists")
        return os.path.join(self.invocation.cwd, path) if path else self.invocation.cwd

    def path(self) -> str:
        """Where the command acts."""
        return self.absolute(self.args.directory)


def params_by_name(request: Request, method: AnyMethod) -> dict[str, object]:
    """Each of the method's params from the argument of the same name."""
    names = zip(
        method.params.__struct_fields__, method.params.__struct_encode_fields__, strict=True
    )
    return {
        wire_name: request.path() if name == "path" else getattr(request.args, name)
        for name, wire_name in names
        if name == "path" or hasattr(request.args, name)
    }


def explain(failure: Failure) -> str:
    quoted = (f"  {line}" for line in failure.quoted)
    return lines(f"{failure.code}: {failure.message}", *quoted, f"hint: {failure.hint}")


def show_failure(failure: Failure, request: Request) -> Output:
    stdout = to_json({"error": failure.as_json()}) + "\n" if request.args.json else ""
    return Output(stdout, explain(failure), failure.code.exit_status)


def lines(*texts: str) -> str:
    return "".join(printable(text) + "\n" for text in texts)


def path_line(path: str, request: Request) -> str:
    # A script needs the path exactly as it is.
    return lines(path) if request.invocation.terminal else path + "\n"


def takes_a_program(parser: argparse.ArgumentParser) -> None:
    """The words after `--` are then a program to run in the command's worktree."""
    parser.epilog = "End with `-- COMMAND...` to run that in the worktree."
    parser.set_defaults(takes_a_program=True)


def warnings(messages: list[str]) -> str:
    return lines(*(f"warning: {message}" for message in messages))


@dataclass(frozen=True, slots=True)
class Command:
    # Two words make a subcommand.
    name: str
    summary: str
    method: AnyMethod
    # With --json, its stdout is replaced by the result object, and the rest stands.
    show: Callable[[Any, Request], Output]
    arguments: Callable[[argparse.ArgumentParser], object] = field(default=lambda _parser: None)
    params: Callable[[Request, AnyMethod], dict[str, object]] = field(default=params_by_name)
    show_failure: Callable[[Failure, Request], Output] = field(default=show_failure)
    # If given, the caller's stdin is read into `args.input`, and this then says what is to run.
    given_input: "Callable[[Request], Command] | None" = None
