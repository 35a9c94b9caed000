"""Declares `list`, which shows the worktrees as a table, as blocks of text or as Markdown."""

import argparse
import re
import sys
import textwrap
import time
from collections.abc import Iterator
from itertools import groupby

from worktreed.api import queries
from worktreed.api.method import AnyMethod
from worktreed.base.paths import is_within
from worktreed.base.text import markdown, plural, printable
from worktreed.cli import display, pull_request_text
from worktreed.cli.command import Command, Group, Output, Request, format_warnings, lines
from worktreed.status.row import ListedWorktree
from worktreed.worktrees.staleness import WorktreeStage

_STAGE_STYLES = {
    WorktreeStage.ACTIVE: "green",
    WorktreeStage.MERGED: "cyan",
    WorktreeStage.STALE: "yellow",
    WorktreeStage.ORPHAN: "red",
}


def _arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--stale", action="store_true", help="show only the worktrees idle for 3 days or more"
    )
    parser.add_argument("--all-repos", action="store_true", help="list every registered repository")
    parser.add_argument(
        "--format",
        choices=list(_FORMATS),
        help="default: table on a terminal, blocks when piped",
    )
    pull_request_text.add_pr_option(parser)


def _params(request: Request, _method: AnyMethod) -> dict[str, object]:
    args = request.args
    path = None if args.all_repos else request.path()
    return {"path": path, "stale": args.stale, "fresh": args.fresh, "pr": args.pr}


def _show(listing: queries.ListResult, request: Request) -> Output:
    if request.args.json:
        return Output()
    style = request.args.format or ("table" if request.invocation.terminal else "blocks")
    show = _FORMATS[style]
    sections = []
    for repo, entries in groupby(listing.worktrees, lambda entry: entry.repo):
        title = f"## {markdown(repo)}\n\n" if style == "markdown" else lines(f"{repo}:")
        sections.append((title if request.args.all_repos else "") + show(list(entries), request))
    if style == "markdown":
        return Output("\n".join(sections) or show([], request), format_warnings(listing.problems))
    if request.args.stale and not listing.worktrees:
        sections.append(lines("No stale worktrees found."))
    elif request.args.all_repos and not (listing.worktrees or listing.recommendations):
        sections.append(lines("No repositories are registered."))
    elif not request.args.all_repos and all(entry.is_main for entry in listing.worktrees):
        sections.append(lines("No additional worktrees found. Make one: worktreectl create BRANCH"))
    if listing.recommendations:
        columns = request.invocation.columns
        advice = (line for each in listing.recommendations for line in _wrapped(each, columns))
        sections.append(lines("Recommendations:", *advice))
    return Output("\n".join(sections))


def _wrapped(advice: str, columns: int) -> list[str]:
    """Wrap one recommendation to `columns`, which is 0 if there is no terminal.

    A command at its end stays on one line, so that it can be copied.
    """
    if len(f"  - {advice}") <= (columns or sys.maxsize):
        return [f"  - {advice}"]
    words, *command = re.split(r"(?<=:) (?=worktreectl |git )", printable(advice), maxsplit=1)
    wrapped = textwrap.wrap(
        words, columns, initial_indent="  - ", subsequent_indent="    ",
        break_long_words=False, break_on_hyphens=False,
    )  # fmt: skip
    return [*wrapped, *(f"      {line}" for line in command)]


def _branch(entry: ListedWorktree) -> str:
    return entry.branch or ("(bare)" if entry.bare else "(detached HEAD)")


def _agents(entry: ListedWorktree) -> str:
    return ", ".join(f"{agent.name} (pid {agent.pid})" for agent in entry.agents)


def _blocks(entries: list[ListedWorktree], _request: Request) -> str:
    return "Active worktrees:\n" + "".join("\n" + lines(*_block(entry)) for entry in entries)


def _block(entry: ListedWorktree) -> Iterator[str]:
    yield f"  {_branch(entry)}" + (" (main working tree)" if entry.is_main else "")
    nested = not entry.is_main and is_within(entry.path, entry.repo)
    yield f"    {entry.path[len(entry.repo) + 1 :] if nested else entry.path}"
    if entry.bare:
        return
    yield "    " + " | ".join(_summary(entry))
    yield f"    Ports: offset {entry.port_offset}"
    if entry.pull_request:
        yield f"    Pull request: {pull_request_text.describe(entry.pull_request)[0]}"
    notes = (
        (entry.owner, f"Owner: {entry.owner}"),
        (entry.agents, f"Agents: {_agents(entry)}"),
        (entry.locked, "Locked" + (f": {entry.lock_reason}" if entry.lock_reason else "")),
        (entry.lock_lapsed, "The lock has lapsed, because that session has ended"),
        (entry.merged_into, f"Merged into {entry.merged_into}"),
        (entry.status is WorktreeStage.ORPHAN, "⚠ Orphan (its branch does not exist)"),
        (entry.operation, f"⚠ Paused {entry.operation}"),
        (entry.stale, "⚠ Stale (no commits in 3+ days)"),
    )
    yield from (f"    {note}" for applies, note in notes if applies)


def _summary(entry: ListedWorktree) -> Iterator[str]:
    if entry.dirty_count is None:
        yield "Missing on disk" if entry.missing else "Unreadable"
    else:
        yield plural(entry.dirty_count, "modified file") if entry.dirty_count else "Clean"
        if entry.upstream_gone:
            yield "upstream gone"
        elif entry.upstream is None:
            yield "no remote"
        else:
            yield f"{entry.ahead} ahead" + (f", {entry.behind} behind" if entry.behind else "")
    if last := entry.last_commit:
        yield f'Last commit: {display.duration(time.time() - last.time)} ago "{last.subject}"'
    else:
        yield "No commits"


def _table(entries: list[ListedWorktree], request: Request) -> str:
    headings = ("ID", "BRANCH", "STATUS", "DIRTY", "SYNC", "AGE", "PORT", "NOTES")
    return display.table(request.invocation, headings, map(_row, entries), shrink_last=1)


def _row(entry: ListedWorktree) -> list[display.Cell]:
    if entry.upstream_gone:
        sync = "gone"
    else:
        sync = f"+{entry.ahead} -{entry.behind}" if entry.upstream else "-"
    request = pull_request_text.summarise(entry.pull_request)[0] if entry.pull_request else ""
    notes = (
        (entry.missing, "missing"),
        (entry.problem, "unreadable"),
        (entry.locked, "locked (lapsed)" if entry.lock_lapsed else "locked"),
        (entry.operation, f"paused {entry.operation}"),
        (entry.agents, ", ".join(agent.name for agent in entry.agents)),
        (request, request),
        (entry.stale, "stale"),
        (entry.is_main, "main checkout" if not entry.bare else "bare repository"),
        (entry.lock_reason, f"lock: {entry.lock_reason}"),
    )
    return [
        (entry.id, "bold"),
        (_branch(entry), ""),
        (entry.status, _STAGE_STYLES[entry.status]),
        (
            str("?" if entry.dirty_count is None else entry.dirty_count),
            _warning_style(entry.dirty_count),
        ),
        (sync, _warning_style(entry.behind or entry.upstream_gone)),
        (_age(entry), _warning_style(entry.stale)),
        (str(entry.port_offset), ""),
        (", ".join(note for applies, note in notes if applies), ""),
    ]


def _warning_style(applies: object) -> str:
    return "yellow" if applies else ""


def _age(entry: ListedWorktree) -> str:
    return "-" if entry.age_seconds is None else display.duration(entry.age_seconds)


def _markdown(entries: list[ListedWorktree], request: Request) -> str:
    def row(entry: ListedWorktree) -> list[str]:
        last = entry.last_commit
        committed = display.clock_time(last.time, request.invocation.env) if last else "-"
        return [entry.id, _branch(entry), entry.status, committed, _age(entry)]

    headings = ("ID", "Branch", "Status", "Last Commit", "Age")
    return display.markdown_table(headings, map(row, entries))


_FORMATS = {"blocks": _blocks, "table": _table, "markdown": _markdown}

COMMANDS = (
    Command(
        name="list",
        summary="show each worktree's state, age and agents",
        group=Group.LOOK,
        position=30,
        example="list --stale",
        arguments=_arguments,
        method=queries.list_worktrees,
        params=_params,
        show=_show,
    ),
)
