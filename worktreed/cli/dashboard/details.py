"""Describes one worktree in full, for the pane that goes with the selected row."""

import os
from collections.abc import Iterator

from rich.cells import cell_len, chop_cells

from worktreed.base.paths import is_within
from worktreed.base.text import abbreviated_list, plural, printable
from worktreed.cli import pull_request_text, status_table
from worktreed.cli.display import duration
from worktreed.cli.watch_table import Line, TableRow
from worktreed.status.row import ListedWorktree
from worktreed.verdict.decision import VerdictOutcome

_LABEL_WIDTH = 11
_VERDICT_WARNINGS = {
    VerdictOutcome.BARE_FLIP: "the repository was flipped to bare; see `worktreectl recover`",
    VerdictOutcome.LEAK: "another worktree's files are here; see `worktreectl verdict`",
}


def describe(row: TableRow, now: float, width: int) -> list[Line]:
    """Return the details, wrapped to `width`. The least important ones come last."""
    lines: list[Line] = []
    for label, text, style in _facts(row, now):
        for part in wrap(text, width - _LABEL_WIDTH):
            lines.append([(f"{label:<{_LABEL_WIDTH - 1}} ", "dim"), (part, style)])
            label = ""
    return lines


def wrap(text: str, width: int) -> list[str]:
    """Break the text at spaces, and inside a word only if that is longer than a line."""
    lines: list[str] = []
    for word in printable(text).split(" "):
        if lines and cell_len(f"{lines[-1]} {word}") <= width:
            lines[-1] += f" {word}"
        else:
            lines += chop_cells(word, max(width, 2))
    return lines


def short_path(path: str) -> str:
    home = os.environ.get("HOME", "").rstrip("/")
    return "~" + path.removeprefix(home) if home and is_within(path, home) else path


def describe_checkout(worktree: ListedWorktree) -> str:
    if worktree.bare:
        return "none, in a bare repository"
    return worktree.branch or f"detached at {(worktree.head or '')[:7]}"


def _facts(row: TableRow, now: float) -> Iterator[tuple[str, str, str]]:
    """Yield the label, the text and the style of each fact."""
    worktree = row.worktree
    branch = describe_checkout(worktree)
    if base := worktree.base:
        if base.ahead:
            branch += f", {base.ahead} ahead of {base.ref}"
            branch += f" and {base.behind} behind" if base.behind else ""
        elif base.behind:
            branch += f", {base.behind} behind {base.ref}"
        elif base.ref != worktree.branch:
            branch += f", level with {base.ref}"
        branch += f", {plural(base.files, 'file')} changed" if base.files else ""
    yield "branch", branch, ""
    yield "path", short_path(worktree.path), ""
    note, note_style = row.note
    if not any(note in text for text, _ in row.lines[-1]):
        # The table had no room for all of the note.
        yield "note", note, note_style
    if worktree.problem:
        yield "problem", worktree.problem, "red"
    if worktree.verdict in _VERDICT_WARNINGS:
        yield "problem", _VERDICT_WARNINGS[worktree.verdict], "red"
    for agent in status_table.agents_by_urgency(worktree.agents):
        state = str(agent.state)
        if agent.state_since is not None:
            state += f" for {duration(now - agent.state_since)}"
        state += f", {agent.detail}" if agent.detail else ""
        if agent.name == "claim":
            yield "claim", f"by pid {agent.pid}", ""
        else:
            yield "agent", f"{agent.name} (pid {agent.pid}) {state}", ""
        if agent.task:
            yield "task", agent.task, ""
    if worktree.pull_request:
        yield "request", *pull_request_text.describe(worktree.pull_request)
    if base and base.conflicts:
        yield "conflicts", f"with {base.ref} in {abbreviated_list(base.conflicts)}", "red"
    if worktree.conflicts_with:
        yield "conflicts", f"with the work in {abbreviated_list(worktree.conflicts_with)}", "yellow"
    if ports := [str(port.port) for port in worktree.ports if port.listening]:
        yield "ports", ", ".join(ports), ""
    if worktree.lock_reason:
        yield "locked", worktree.lock_reason, ""
    if worktree.upstream_gone:
        yield "upstream", "gone", "yellow"
    elif worktree.behind:
        yield "upstream", f"{worktree.behind} behind {worktree.upstream}", "yellow"
    if worktree.blind_signals:
        yield (
            "unchecked",
            f"the verdict could not read {', '.join(worktree.blind_signals)}",
            "yellow",
        )
    if commit := worktree.last_commit:
        yield "commit", f"{commit.subject} ({duration(now - commit.time)} ago)", ""
