"""Declares `register`, `unregister` and `repos`, which manage the repositories that are watched."""

import argparse

from worktreed.api import repos
from worktreed.api.method import AnyMethod
from worktreed.cli.command import Command, Group, Output, Request, lines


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
        name="register",
        summary="watch a repository permanently (any other command watches it for 30 days)",
        group=Group.SET_UP,
        position=60,
        example="register ~/src/shop",
        arguments=_arguments,
        method=repos.register,
        params=_params,
        show=lambda entry, _request: Output(lines(f"Registered {entry.path}")),
    ),
    Command(
        name="unregister",
        summary="stop watching a repository",
        group=Group.SET_UP,
        position=70,
        example="unregister ~/src/shop",
        arguments=_arguments,
        method=repos.unregister,
        params=_params,
        show=lambda entry, _request: Output(lines(f"Unregistered {entry.path}")),
    ),
    Command(
        name="repos",
        summary="list the registered repositories",
        group=Group.SET_UP,
        position=80,
        example="repos",
        method=repos.repos,
        show=_show_repos,
    ),
)
