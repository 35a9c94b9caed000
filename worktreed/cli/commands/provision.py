"""Declares `provision`, `setup` and `init`, which make a worktree ready to work in.

Assets are the files that git does not check out but that a project needs, such as `.env`.
"""

import argparse
import itertools
import os

from worktreed.api import provisioning
from worktreed.api.method import AnyMethod
from worktreed.base.errors import operational_failure
from worktreed.base.text import abbreviated_list
from worktreed.cli.arguments import take_one_name
from worktreed.cli.command import (
    Command,
    Group,
    Output,
    Request,
    format_warnings,
    lines,
    params_by_name,
)
from worktreed.cli.display import first_rows
from worktreed.provision.init_config import InitResult
from worktreed.provision.provision_command import ProvisionResult
from worktreed.provision.setup_steps import SetupResult

_LABEL_COLUMNS = 14


def _section(label: str, rows: list[str]) -> list[str]:
    labels = itertools.chain([f"{label}:"], itertools.repeat(""))
    return [f"{name:{_LABEL_COLUMNS}}{row}" for name, row in zip(labels, rows, strict=False)]


def _assets(result: SetupResult) -> list[str]:
    rows = [
        f"kept {each.path}, which differs from {each.source}"
        if each.action == "kept"
        else f"{each.action} {each.path} from {each.source}"
        for each in result.assets
    ]
    return first_rows(rows) or ["none"]


def setup_lines(result: SetupResult) -> list[str]:
    environments = [
        f"{each.worker_id} ({each.type}): {each.status}: {each.summary}"
        for each in result.environments
    ]
    direnv = [
        f"{'allowed' if each.allowed else 'skipped'} {each.path}: {each.reason}"
        for each in result.direnv
    ]
    reports = {os.path.dirname(e.report_path) for e in result.environments if e.report_path}
    without_config = "none: assets are " + ("mirrored" if result.mode == "path" else "inferred")
    return [
        *_section("Config", [abbreviated_list(result.configs) or without_config]),
        *_section("Assets", _assets(result)),
        *_section("Environments", environments or ["none needed"]),
        *_section("Reports", list(reports)),
        *_section("direnv", direnv or ["skipped: there is no .envrc"]),
        *_section("Setup commit", [(result.setup_commit or "none")[:10]]),
    ]


def _summary(result: SetupResult, request: Request, heading: list[str]) -> Output:
    rows = [
        *heading,
        *_section("Port offset", [str(result.port_offset)]),
        *_section("Ports", [f"{name}={port}" for name, port in result.ports.items()]),
        *setup_lines(result),
        *_section("Warnings", result.warnings or ["none"]),
    ]
    # If the summary goes to a program, the warnings are repeated on stderr for a person to see.
    person_sees_summary = (
        request.invocation.terminal or request.args.program
    ) and not request.args.json
    return Output(lines(*rows), "" if person_sees_summary else format_warnings(result.warnings))


def _show_setup(result: SetupResult, request: Request) -> Output:
    branch = _section("Branch", [result.branch or "none (detached)"])
    return _summary(result, request, [*_section("Worktree", [result.path]), *branch])


def _show_provisioned(result: ProvisionResult, request: Request) -> Output:
    heading = [
        *_section("Name", [result.name]),
        *_section("Worktree", [result.path]),
        *_section("Branch", [f"{result.branch} ({'new' if result.new_branch else 'reused'})"]),
        *_section(
            "Spec", [result.spec_path or ("none" if result.new_branch else "none: reused branch")]
        ),
    ]
    return _summary(result, request, heading)


def add_no_install(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--no-install", action="store_true", help="install no dependencies")


def _provision_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", nargs="?", metavar="NAME", help="letters, digits, '-' and '_'")
    add(
        "assets_path",
        nargs="?",
        metavar="ASSETS_PATH",
        help="a folder whose files are mirrored into the worktree",
    )
    add("--owner", metavar="NAME", help="who may remove it (default: the calling agent)")
    add("--reuse", action="store_true", help="if NAME is an existing branch, check out that branch")
    add("--no-spec", action="store_true", help="do not write a backlog file for the task")
    add_no_install(parser)
    add("--allow-dirty", action="store_true", help="start from HEAD despite uncommitted changes")


def _provision_take_unparsed(args: argparse.Namespace, words: list[str]) -> bool:
    # argparse stops collecting positionals at the first option, as in `NAME --reuse ASSETS_PATH`.
    if args.assets_path is None and len(words) == 1 and not words[0].startswith("-"):
        args.assets_path = words[0]
        return True
    return take_one_name(args, words)


def _provision_params(request: Request, method: AnyMethod) -> dict[str, object]:
    if request.args.name is None:
        raise operational_failure(
            "provision takes a name", "for example: worktreectl provision login"
        )
    return params_by_name(request, method)


def _setup_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", nargs="?", metavar="ID", help="default: the worktree you are in")
    add_no_install(parser)


def _init_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--dry-run", action="store_true", help="print the file, but do not write it"
    )


def _show_init(result: InitResult, _request: Request) -> Output:
    note = lines(f"Wrote {result.path}; check it, then commit it") if result.written else ""
    return Output(lines(*result.content.split("\n")[:-1]), format_warnings(result.warnings) + note)


COMMANDS = (
    Command(
        name="provision",
        summary="make a uniquely named worktree in trees/, ready for its tests to run",
        group=Group.MAKE,
        position=20,
        example="provision login",
        arguments=_provision_arguments,
        name_options=("--owner",),
        take_unparsed=_provision_take_unparsed,
        takes_program=lambda args: bool(args.name),
        method=provisioning.provision,
        params=_provision_params,
        show=_show_provisioned,
    ),
    Command(
        name="setup",
        summary="give a worktree its assets, dependencies and direnv",
        group=Group.MAKE,
        position=30,
        example="setup login",
        arguments=_setup_arguments,
        method=provisioning.setup,
        show=_show_setup,
    ),
    Command(
        name="init",
        summary="write a .worktree.yml from what the main checkout has",
        group=Group.MAKE,
        position=40,
        example="init --dry-run",
        arguments=_init_arguments,
        method=provisioning.init,
        show=_show_init,
    ),
)
