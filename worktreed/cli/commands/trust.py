"""Declares `trust`, which approves a repository's commands, lists them or withdraws the approval.

It has no API method, and always runs in the caller's process.
"""

import argparse

from worktreed.base.errors import Code, Failure, operational_failure
from worktreed.base.event_loop import run_async
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.base.wire import Model, to_json
from worktreed.cli.command import Command, Group, Output, Request, format_warnings, lines
from worktreed.cli.terminal import DEFAULT_COLUMNS
from worktreed.cli.trust_prompt import ask_to_approve, open_repo, refusal_to_ask
from worktreed.cli.trust_text import command_rows
from worktreed.provision.repo_commands import Approval, RepoCommands, read_repo_commands
from worktreed.store import trust
from worktreed.tracking.repo import Repo


class _ListedCommand(Model):
    """One command, with the config that it is from."""

    file: str
    name: str
    text: str
    state: Approval


def _arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--list", action="store_true", help="show the commands, and which are approved")
    add("--revoke", action="store_true", help="withdraw this repository's approvals")
    parser.add_argument(
        "--all-repos", action="store_true", help="list or withdraw every repository's approvals"
    )


def _output(request: Request, listed: list[_ListedCommand], text: list[str]) -> Output:
    return Output(to_json({"commands": listed}) + "\n" if request.args.json else lines(*text))


def _stored(repos: list[trust.TrustedRepo], state: Approval) -> list[_ListedCommand]:
    return [
        _ListedCommand(repo.file, name, text, state)
        for repo in repos
        for name, text in repo.commands.items()
    ]


async def _current(repo: Repo, commands: RepoCommands) -> list[_ListedCommand]:
    approvals = await read_in_thread(commands.approvals, repo.here.common_dir)
    return [
        _ListedCommand(commands.file, name, text, approvals[name])
        for name, text in commands.texts.items()
    ]


def _no_commands(commands: RepoCommands) -> str:
    if not commands.file:
        return "This bare repository has no checkout of its default branch to read commands from"
    return f"There are no commands in {commands.file}"


async def _list(request: Request) -> Output:
    if request.args.all_repos:
        listed = _stored(list((await read_in_thread(trust.trusted_repos)).values()), "approved")
        if_none = "No commands are approved"
    else:
        repo = await open_repo(request.path())
        commands = await read_repo_commands(repo)
        listed, if_none = await _current(repo, commands), _no_commands(commands)
    columns, text = request.invocation.columns or DEFAULT_COLUMNS, []
    for file in dict.fromkeys(each.file for each in listed):
        text.append(file)
        for each in (each for each in listed if each.file == file):
            text += command_rows(each.name, each.text, each.state, columns)
    return _output(request, listed, text or [if_none])


async def _revoke(request: Request) -> Output:
    if request.args.all_repos:
        common_dirs = list(await read_in_thread(trust.trusted_repos))
    else:
        common_dirs = [(await open_repo(request.path())).here.common_dir]
    revoked = await finish_in_thread(trust.revoke, common_dirs)
    text = [f"Withdrew the approval of {', '.join(r.commands)} in {r.file}" for r in revoked]
    return _output(request, _stored(revoked, "unapproved"), text or ["Nothing was approved"])


async def _approve(request: Request) -> Output:
    repo = await open_repo(request.path())
    if refusal := await refusal_to_ask(repo):
        raise refusal
    commands = await read_repo_commands(repo)
    warnings = await ask_to_approve(repo, commands)
    listed = await _current(repo, commands)
    if left := [each.name for each in listed if each.state != "approved"]:
        hint = "; ".join(warnings) or "to approve, run `worktreectl trust` again and answer y"
        raise Failure(Code.NOT_TRUSTED, f"not approved, so will not run: {', '.join(left)}", hint)
    summary = f"Approved: {', '.join(commands.texts)}" if listed else _no_commands(commands)
    output = _output(request, listed, [summary])
    output.stderr = format_warnings(commands.warnings)
    return output


def _trust(request: Request) -> Output:
    if request.args.list or request.args.revoke:
        return run_async(_list if request.args.list else _revoke, request)
    if request.args.all_repos:
        raise operational_failure(
            "commands are approved for one repository at a time",
            "use --all-repos with --list or --revoke",
        )
    return run_async(_approve, request)


COMMANDS = (
    Command(
        name="trust",
        summary="read and approve the commands in .worktree.yml",
        group=Group.MAKE,
        position=50,
        example="trust",
        arguments=_arguments,
        run=_trust,
    ),
)
