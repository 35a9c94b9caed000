"""`register`, `unregister` and `repos`."""

import argparse

from worktreed.api import repos
from worktreed.api.method import AnyMethod
from worktreed.cli.command import Command, Output, Request, lines


def _arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("repository", nargs="?", metavar="PATH", help="default: this repository")


def _params(request: Request, _method: AnyMethod) -> dict[str, object]:
    given = request.args.repository
    if given is None:
        return {"path": request.path()}
    return {"path": given if given.startswith("/") else f"{request.path()}/{given}"}


def _show_repos(result: repos.ReposResult, _request: Request) -> Output:
    if not result.repos:
        return Output(stderr=lines("No repositories are registered."))
    return Output(lines(*(entry.path for entry in result.repos)))


COMMANDS = (
    Command(
        "register",
        "watch a repository for good (any command watches it for 30 days)",
        repos.register,
        lambda entry, _request: Output(lines(f"Registered {entry.path}")),
        _arguments,
        _params,
    ),
    Command(
        "unregister",
        "stop watching a repository",
        repos.unregister,
        lambda entry, _request: Output(lines(f"Unregistered {entry.path}")),
        _arguments,
        _params,
    ),
    Command("repos", "list the registered repositories", repos.repos, _show_repos),
)
