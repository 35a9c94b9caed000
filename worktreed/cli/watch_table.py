"""The table that `watch` draws: who is in each worktree, and what needs attention."""

import time
from collections import Counter
from collections.abc import Iterator

from worktreed.api.daemon import Changed, SubscribeResult
from worktreed.cli import display
from worktreed.cli.command import Invocation, lines
from worktreed.status.subscription_view import WatchedWorktree
from worktreed.verdict.decision import VerdictOutcome
from worktreed.worktrees.staleness import WorktreeStage

_HEADINGS = ("WORKTREE", "BRANCH", "DIRTY", "AGE", "WHO", "ATTENTION")
_LINES_AROUND_A_TABLE = 5


class Board:
    def __init__(self, *, names_repos: bool) -> None:
        self._names_repos = names_repos
        # By repository: its worktrees, and when they were read.
        self._repos: dict[str, tuple[list[WatchedWorktree], float]] = {}
        self._problems: dict[str, str] = {}
        self._is_connected = False

    def update(self, event: SubscribeResult | Changed) -> None:
        self._is_connected = True
        if isinstance(event, SubscribeResult):
            self._repos, self._problems = {}, dict(event.problems)
        else:
            self._repos.pop(event.repo, None)
            self._problems.pop(event.repo, None)
            if event.problem:
                self._problems[event.repo] = event.problem
        for repo in {each.repo for each in event.worktrees}:
            self._repos[repo] = [each for each in event.worktrees if each.repo == repo], time.time()

    def mark_disconnected(self) -> None:
        self._is_connected = False

    def render(self, invocation: Invocation, height: int) -> str:
        sections = []
        room = max(height // max(len(self._repos), 1) - _LINES_AROUND_A_TABLE, 1)
        for repo, (worktrees, read_at) in sorted(self._repos.items()):
            checkouts = [each for each in worktrees if not each.bare]
            shown = sorted(checkouts, key=_urgency)[:room]
            rows = [_row(each, time.time() - read_at) for each in checkouts if each in shown]
            title = lines(f"{repo}:") if self._names_repos else ""
            rest = len(checkouts) - len(shown)
            footer = lines(f"and {rest} more, which `worktreectl list` shows") if rest else ""
            sections.append(title + display.table(invocation, _HEADINGS, rows, loose=1) + footer)
        sections += [lines(f"{repo}: {problem}") for repo, problem in self._problems.items()]
        if not self._is_connected:
            sections.append(lines("Waiting for the daemon: `worktreectl daemon start` starts it"))
        return "\n".join(sections).removesuffix("\n") or "No repositories are registered yet"


def _attention(each: WatchedWorktree) -> Iterator[display.Cell]:
    """The most pressing first."""
    concerns = (
        (each.verdict is VerdictOutcome.BARE_FLIP, "flipped to bare", "red"),
        (each.missing, "missing", "red"),
        (each.problem, "unreadable", "red"),
        (len(each.agents) > 1, "shared checkout", "red"),
        (each.verdict is VerdictOutcome.LEAK, "leak", "red"),
        (each.operation, f"paused {each.operation}", "yellow"),
        (each.status is WorktreeStage.ORPHAN, "branch gone", "yellow"),
        (each.status is WorktreeStage.MERGED, "merged", "cyan"),
        (each.stale and each.status is not WorktreeStage.MERGED, "stale", "yellow"),
        (each.upstream_gone, "upstream gone", "yellow"),
        (each.behind, f"{each.behind} behind", "yellow"),
        (each.blind_signals, "partly blind", "yellow"),
        (each.locked, "locked", ""),
    )
    return ((text, style) for applies, text, style in concerns if applies)


def _urgency(each: WatchedWorktree) -> tuple[bool, ...]:
    styles = {style for _, style in _attention(each)}
    return "red" not in styles, not each.agents, not styles, not each.dirty_count


def _row(each: WatchedWorktree, since_read_s: float) -> list[display.Cell]:
    attention, agents = list(_attention(each)), Counter(agent.name for agent in each.agents)
    who = (name if count == 1 else f"{count} {name}" for name, count in agents.items())
    return [
        (each.id, "bold"),
        (each.branch or "(detached)", ""),
        ("?" if each.dirty_count is None else str(each.dirty_count or "-"), ""),
        (
            "-" if each.age_seconds is None else display.duration(each.age_seconds + since_read_s),
            "",
        ),
        (", ".join(who) or "-", "green" if agents else ""),
        (", ".join(text for text, _ in attention), attention[0][1] if attention else ""),
    ]
