"""Turns worktrees into the headings and cells of the table that `status` and the dashboard show.

The functions are pure. Every text that they return is safe for a terminal, but it is plain text, so
it must never be parsed as markup. A style is one of rich's, and never carries meaning by itself.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from worktreed.agents.presence import Agent
from worktreed.agents.session_state import SessionState
from worktreed.base.text import abbreviated_list, printable
from worktreed.cli import pull_request_text
from worktreed.cli.display import Cell, duration
from worktreed.status.attention import Attention, Landing
from worktreed.status.row import ListedWorktree
from worktreed.worktrees.staleness import WorktreeStage


class Column(Enum):
    """A column of the table. The columns are shown in this order."""

    ID = auto()
    BRANCH = auto()
    AGENT = auto()
    COMMITS = auto()
    CHANGES = auto()
    NOTE = auto()
    TASK = auto()


@dataclass(frozen=True, slots=True)
class StatusRow:
    worktree: ListedWorktree
    cells: dict[Column, Cell]
    # These are shorter forms of some of the cells, for a narrow terminal. That of COMMITS stands
    # for CHANGES as well.
    short_cells: dict[Column, Cell]


@dataclass(frozen=True, slots=True)
class StatusTable:
    headings: dict[Column, str]
    rows: list[StatusRow]


# The states are listed from the most urgent to the least.
STATE_STYLES = {
    SessionState.WAITING: "bold yellow",
    SessionState.FAILED: "bold red",
    SessionState.DONE: "green",
    SessionState.WORKING: "cyan",
    SessionState.IDLE: "",
    SessionState.UNKNOWN: "dim",
}
_STATE_RANKS = {state: rank for rank, state in enumerate(STATE_STYLES)}
_ATTENTION_RANKS = {code: rank for rank, code in enumerate(Attention)}
# These call for tidying up some day, so they do not lift a row above the work in progress.
_NOT_URGENT = (Attention.MERGED, Attention.STALE)
_QUEUE_NOTES = {Landing.QUEUED: "queued to land", Landing.CHECKING: "being checked"}
_NOTHING: Cell = ("-", "dim")
_UNKNOWN: Cell = ("?", "")


def build_table(worktrees: Sequence[ListedWorktree], now: float) -> StatusTable:
    """Return the table for one repository's worktrees. `now` is in seconds since the epoch."""
    targets = Counter(worktree.base.ref for worktree in worktrees if worktree.base)
    usual_target = max(targets, key=targets.__getitem__, default=None)
    headings = {column: column.name for column in Column}
    headings[Column.COMMITS] = printable(f"VS {usual_target or 'base'}".upper())
    labels = _labels(worktrees)
    rows = [_row(each, labels[each.path], usual_target, now) for each in _by_urgency(worktrees)]
    return StatusTable(headings, rows)


def _by_urgency(worktrees: Sequence[ListedWorktree]) -> list[ListedWorktree]:
    """Put the worktrees that need the person first, then those with agents. The sort is stable."""
    return sorted(worktrees, key=_urgency_rank)


def _urgency_rank(worktree: ListedWorktree) -> int:
    ranks = [_ATTENTION_RANKS[code] for code in worktree.attention if code not in _NOT_URGENT]
    if worktree.missing or worktree.problem:
        ranks.append(_ATTENTION_RANKS[Attention.SETUP_FAILED])
    if worktree.landing:
        ranks.append(_ATTENTION_RANKS[Attention.DONE])
    if worktree.agents:
        ranks.append(len(Attention))
    return min(ranks, default=len(Attention) + 1)


def agents_by_urgency(agents: Sequence[Agent]) -> list[Agent]:
    """Return the agents, starting with the one that needs the person most."""
    return sorted(agents, key=lambda agent: _STATE_RANKS[agent.state])


def _labels(worktrees: Sequence[ListedWorktree]) -> dict[str, str]:
    """Return, by path, each id with what marks the current worktree and tells equal ids apart."""
    paths_by_id = defaultdict(list)
    for worktree in worktrees:
        paths_by_id[worktree.id].append(worktree.path)
    labels = {}
    for worktree in worktrees:
        marks = []
        if len(paths := paths_by_id[worktree.id]) > 1:
            marks.append(f"in {_distinguishing_folder(worktree.path, paths)}")
        if worktree.current:
            marks.append("here")
        labels[worktree.path] = f"{worktree.id} ({', '.join(marks)})" if marks else worktree.id
    return labels


def _distinguishing_folder(path: str, paths: list[str]) -> str:
    """Return the shortest end of the path's parent folder that none of the other paths has."""
    *folders, name = path.split("/")
    for length in range(1, len(folders)):
        end = "/".join(folders[-length:])
        if not any(other != path and other.endswith(f"/{end}/{name}") for other in paths):
            return end
    return "/".join(folders) or "/"


def _row(worktree: ListedWorktree, label: str, usual_target: str | None, now: float) -> StatusRow:
    agents = agents_by_urgency(worktree.agents)
    agent_texts = [_agent_text(agent, now) for agent in agents] or [_NOTHING[0]]
    agent_style = STATE_STYLES[agents[0].state] if agents else _NOTHING[1]
    more_agents = f" +{len(agents) - 1}" if len(agents) > 1 else ""
    notes = list(_notes(worktree, now))
    cells = {
        Column.ID: (label, "bold"),
        Column.BRANCH: (worktree.branch, "") if worktree.branch else _NOTHING,
        Column.AGENT: (", ".join(agent_texts), agent_style),
        Column.COMMITS: _commits(worktree, usual_target, with_uncommitted=False),
        Column.CHANGES: _changes(worktree, with_lines=True),
        Column.NOTE: ("; ".join(text for text, _ in notes), notes[0][1] if notes else ""),
        Column.TASK: ("; ".join(agent.task for agent in agents if agent.task), "dim"),
    }
    short_cells = {
        Column.AGENT: (agent_texts[0] + more_agents, agent_style),
        Column.COMMITS: _commits(worktree, usual_target, with_uncommitted=True),
        Column.CHANGES: _changes(worktree, with_lines=False),
    }
    return StatusRow(worktree, _escaped(cells), _escaped(short_cells))


def _escaped(cells: dict[Column, Cell]) -> dict[Column, Cell]:
    return {column: (printable(text), style) for column, (text, style) in cells.items()}


def _agent_text(agent: Agent, now: float) -> str:
    if agent.name == "claim":
        return agent.name
    if agent.state_since is None or agent.state is SessionState.UNKNOWN:
        return f"{agent.name} {agent.state}"
    return f"{agent.name} {agent.state} {duration(now - agent.state_since)}"


def _signed_counts(plus: int, minus: int) -> str:
    """Return a text such as `+1 -2`, without the counts that are zero."""
    return " ".join(f"{sign}{count}" for sign, count in (("+", plus), ("-", minus)) if count)


def _uncommitted(worktree: ListedWorktree) -> str:
    return f"*{worktree.dirty_count}" if worktree.dirty_count else ""


def _commits(worktree: ListedWorktree, usual_target: str | None, *, with_uncommitted: bool) -> Cell:
    uncommitted = _uncommitted(worktree) if with_uncommitted else ""
    if (base := worktree.base) is None:
        if uncommitted:
            return uncommitted, ""
        return _UNKNOWN if worktree.missing or worktree.problem else _NOTHING
    counts = f"{_signed_counts(base.ahead, base.behind) or '='} {uncommitted}".rstrip()
    return counts if base.ref == usual_target else f"{counts} vs {base.ref}", ""


def _changes(worktree: ListedWorktree, *, with_lines: bool) -> Cell:
    if worktree.dirty_count is None:
        return _NOTHING if worktree.bare else _UNKNOWN
    base = worktree.base
    line_counts = _signed_counts(base.added, base.deleted) if base and with_lines else ""
    text = f"{line_counts} {_uncommitted(worktree)}".strip()
    return (text, "") if text else _NOTHING


def _notes(worktree: ListedWorktree, now: float) -> Iterator[Cell]:
    """Yield the notes, most urgent first, because a narrow terminal cuts off the last ones."""
    if worktree.missing:
        yield f"moved to {worktree.moved_to}" if worktree.moved_to else "missing", "red"
    if worktree.landing in _QUEUE_NOTES:
        yield _QUEUE_NOTES[worktree.landing], "cyan"
    for code in worktree.attention:
        yield from _attention_notes(code, worktree, now)
    if worktree.problem:
        yield f"unreadable: {worktree.problem}", "red"
    if worktree.pull_request:
        yield pull_request_text.summarise(worktree.pull_request)
    if worktree.landing is Landing.READY and Attention.CHECK_FAILED not in worktree.attention:
        yield "ready to land", "green"
    if worktree.status is WorktreeStage.ORPHAN:
        yield "branch gone", "yellow"
    if worktree.bare:
        yield "bare repository", ""
    elif worktree.branch is None and worktree.head and not worktree.operation:
        yield f"detached at {worktree.head[:7]}", ""
    if worktree.locked and not worktree.lock_lapsed:
        yield "locked", ""
    if ports := [f":{port.port}" for port in worktree.ports if port.listening]:
        yield " ".join(ports), ""


def _attention_notes(code: Attention, worktree: ListedWorktree, now: float) -> Iterator[Cell]:
    match code:
        case Attention.WAITING | Attention.FAILED:
            state = SessionState(code.value)
            details = (agent.detail for agent in worktree.agents if agent.state is state)
            for detail in dict.fromkeys(filter(None, details)):
                yield detail, STATE_STYLES[state]
        case Attention.LOST_WORK:
            yield "lost work: see rescue", "red"
        case Attention.PAUSED_OPERATION:
            yield f"paused {worktree.operation}", "yellow"
        case Attention.SETUP_FAILED:
            yield "setup failed", "red"
        case Attention.CHECK_FAILED:
            yield "check failed", "red"
        case Attention.BASE_CONFLICT:
            yield f"conflicts with {worktree.base.ref if worktree.base else 'its target'}", "red"
        case Attention.CONFLICT:
            yield f"will conflict with {abbreviated_list(worktree.conflicts_with, 2)}", "yellow"
        case Attention.SHARED_CHECKOUT:
            yield "shared checkout", "yellow"
        case Attention.MERGED:
            yield "merged", "cyan"
        case Attention.STALE:
            last = worktree.last_activity
            yield "stale" if last is None else f"stale {duration(now - last)}", "dim"
        case Attention.DONE:
            # The agent's cell already says so.
            pass
