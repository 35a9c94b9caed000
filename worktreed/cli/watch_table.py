"""Renders the table that `watch` draws: who is in each worktree, and what needs attention."""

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


class WatchTable:
    """The latest state of the watched repositories, kept up to date from subscription events."""

    def __init__(self, *, show_repo_names: bool) -> None:
        self._show_repo_names = show_repo_names
        # This maps each repository to its worktrees and the time at which they were read.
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
        for repo in {worktree.repo for worktree in event.worktrees}:
            self._repos[repo] = (
                [worktree for worktree in event.worktrees if worktree.repo == repo],
                time.time(),
            )

    def mark_disconnected(self) -> None:
        self._is_connected = False

    def render(self, invocation: Invocation, height: int) -> str:
        sections = []
        max_rows = max(height // max(len(self._repos), 1) - _LINES_AROUND_A_TABLE, 1)
        for repo, (worktrees, read_at) in sorted(self._repos.items()):
            checkouts = [worktree for worktree in worktrees if not worktree.bare]
            shown = sorted(checkouts, key=_urgency)[:max_rows]
            rows = [
                _row(worktree, time.time() - read_at) for worktree in checkouts if worktree in shown
            ]
            title = lines(f"{repo}:") if self._show_repo_names else ""
            rest = len(checkouts) - len(shown)
            footer = lines(f"and {rest} more, which `worktreectl list` shows") if rest else ""
            sections.append(
                title + display.table(invocation, _HEADINGS, rows, shrink_last=1) + footer
            )
        sections += [lines(f"{repo}: {problem}") for repo, problem in self._problems.items()]
        if not self._is_connected:
            sections.append(lines("Waiting for the daemon: `worktreectl daemon start` starts it"))
        return "\n".join(sections).removesuffix("\n") or "No repositories are registered yet"


def _attention(worktree: WatchedWorktree) -> Iterator[display.Cell]:
    """Return what needs attention in the worktree, with the most pressing concern first."""
    concerns = (
        (worktree.verdict is VerdictOutcome.BARE_FLIP, "flipped to bare", "red"),
        (worktree.missing, "missing", "red"),
        (worktree.problem, "unreadable", "red"),
        (len(worktree.agents) > 1, "shared checkout", "red"),
        (worktree.verdict is VerdictOutcome.LEAK, "leak", "red"),
        (worktree.operation, f"paused {worktree.operation}", "yellow"),
        (worktree.status is WorktreeStage.ORPHAN, "branch gone", "yellow"),
        (worktree.status is WorktreeStage.MERGED, "merged", "cyan"),
        (worktree.stale and worktree.status is not WorktreeStage.MERGED, "stale", "yellow"),
        (worktree.upstream_gone, "upstream gone", "yellow"),
        (worktree.behind, f"{worktree.behind} behind", "yellow"),
        (worktree.blind_signals, "partly blind", "yellow"),
        (worktree.locked, "locked", ""),
    )
    return ((text, style) for applies, text, style in concerns if applies)


def _urgency(worktree: WatchedWorktree) -> tuple[bool, ...]:
    """Return a sort key that puts first the rows to keep when the terminal is too short."""
    styles = {style for _, style in _attention(worktree)}
    return "red" not in styles, not worktree.agents, not styles, not worktree.dirty_count


def _row(worktree: WatchedWorktree, since_read_s: float) -> list[display.Cell]:
    attention, agents = list(_attention(worktree)), Counter(agent.name for agent in worktree.agents)
    who = (name if count == 1 else f"{count} {name}" for name, count in agents.items())
    return [
        (worktree.id, "bold"),
        (worktree.branch or "(detached)", ""),
        ("?" if worktree.dirty_count is None else str(worktree.dirty_count or "-"), ""),
        (
            "-"
            if worktree.age_seconds is None
            else display.duration(worktree.age_seconds + since_read_s),
            "",
        ),
        (", ".join(who) or "-", "green" if agents else ""),
        (", ".join(text for text, _ in attention), attention[0][1] if attention else ""),
    ]
