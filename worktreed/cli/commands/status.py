"""Declares `status`, the table that tells a person which worktrees need them."""

import argparse
import time
from itertools import groupby

from worktreed.agents.catalog import KNOWN_AGENTS
from worktreed.agents.session_state import SessionState
from worktreed.api import queries
from worktreed.api.method import AnyMethod
from worktreed.cli import display
from worktreed.cli.command import Command, Group, Output, Request, format_warnings, lines
from worktreed.cli.pull_request_text import add_pr_option
from worktreed.cli.status_table import build_table
from worktreed.status.row import ListedWorktree


def _arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--all-repos", action="store_true", help="show every registered repository")
    add_pr_option(parser)


def _params(request: Request, _method: AnyMethod) -> dict[str, object]:
    args = request.args
    return {"path": None if args.all_repos else request.path(), "fresh": args.fresh, "pr": args.pr}


def _show(result: queries.StatusResult, request: Request) -> Output:
    warnings = format_warnings(result.warnings)
    if request.args.json:
        return Output(stderr=warnings)
    # This import is late because it loads rich, which is slow, and most commands have no table.
    from worktreed.cli.status_layout import fit

    invocation, sections = request.invocation, []
    for repo, worktrees in groupby(result.worktrees, lambda worktree: worktree.repo):
        grid = fit(build_table(list(worktrees), time.time()), display.available_columns(invocation))
        title = lines(f"{repo}:") if request.args.all_repos else ""
        sections.append(title + display.draw_grid(invocation, grid))
    if not (sections or warnings):
        sections.append(lines("No repositories are registered."))
    hints = _hints_about_hooks(result.worktrees) if invocation.terminal else ""
    return Output("\n".join(sections), warnings + hints)


def _hints_about_hooks(worktrees: list[ListedWorktree]) -> str:
    """Return a hint for each kind of agent that could report its state, but has nowhere done so."""
    agents = [agent for worktree in worktrees for agent in worktree.agents]
    # Only an agent's hooks can give a detail to the state `unknown`.
    reporting = {a.name for a in agents if a.state is not SessionState.UNKNOWN or a.detail}
    silent = {agent.name for agent in agents} - reporting
    return lines(
        *(
            _hint_about_hooks(kind.name, kind.hooks.name, kind.hooks.is_silent_until_prompt)
            for kind in KNOWN_AGENTS
            if kind.hooks and kind.name in silent
        )
    )


def _hint_about_hooks(name: str, install_name: str, is_silent_until_prompt: bool) -> str:
    command = f"worktreectl install {install_name}"
    if is_silent_until_prompt:
        return f"hint: {name} has no state until a prompt. If it had one: {command}"
    return f"hint: {name} reports no state. To add its hooks: {command}"


COMMANDS = (
    Command(
        name="status",
        aliases=("ls",),
        summary="show who needs you, what has changed, and what can land",
        group=Group.LOOK,
        position=1,
        example="status --all-repos",
        arguments=_arguments,
        method=queries.status,
        params=_params,
        show=_show,
    ),
)
