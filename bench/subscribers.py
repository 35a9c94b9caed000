"""Ten subscribers to a repository of 200 worktrees: how soon all are told, and the cost at rest."""

import contextlib
import itertools
import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from bench import trees
from bench.agent import Agent
from bench.rig import Line, Rig, request, require
from bench.status import agrees, editing, fields_by_git
from bench.table import Row, Samples, ms, p50, p99

_WORKTREES, _FILES, _SUBSCRIBERS, _AGENTS = 200, 1000, 10, 16
_LIMIT_MS, _MAX_IDLE_PERCENT, _MAX_MB = 100, 1, 150
_ROUNDS = 21
# This is long enough for the messages about one change to end before the next change is made.
_APART_S = 0.6
_CALMING_S, _IDLE_S = 5, 60


def _time_until_all_hear(
    lines: list[Line], change: Callable[[], object], is_news: Callable[[list[Any]], bool]
) -> tuple[float, list[Any]]:
    """Return the time to the last byte of the last subscriber's message, and that message's rows.

    The messages are parsed afterwards, as ten separate programs would not wait for each other.
    """
    time.sleep(_APART_S)
    began = time.perf_counter()
    change()
    while True:
        messages = [line.receive_text() for line in lines]
        took_ms = (time.perf_counter() - began) * 1000
        rows = [json.loads(each)["params"]["worktrees"] for each in messages]
        require(all(len(each) == _WORKTREES for each in rows), "the number of rows")
        if all(map(is_news, rows)):
            return took_ms, rows[-1]


def _row_of(rows: list[Any], tree: Path) -> Any:
    return next(row for row in rows if row["path"] == str(tree))


def _edits(rig: Rig, lines: list[Line], tree: Path, file: Path) -> Iterator[float]:
    def time_edit(count: int) -> float:
        def is_news(rows: list[Any]) -> bool:
            # The worktree's own commit has added one line too.
            return bool(_row_of(rows, tree)["base"]["added"] == count + 1)

        took_ms, rows = _time_until_all_hear(lines, lambda: file.write_text("x\n" * count), is_news)
        require(agrees(rows, {tree: fields_by_git(rig, tree)}), "the notification")
        return took_ms

    return map(time_edit, range(1, 1 + _ROUNDS))


def _events(lines: list[Line], tree: Path, agent: Agent) -> Iterator[float]:
    def time_event(name: str, state: str) -> float:
        def is_news(rows: list[Any]) -> bool:
            return [each["state"] for each in _row_of(rows, tree)["agents"]] == [state]

        took_ms, _ = _time_until_all_hear(lines, lambda: agent.start_hook(name), is_news)
        agent.finish_hook()
        return took_ms

    events = itertools.cycle([("UserPromptSubmit", "working"), ("Stop", "done")])
    return itertools.starmap(time_event, itertools.islice(events, _ROUNDS))


def _latency_row(work: str, samples: Samples) -> Row:
    median = p50(samples)
    target, met = f"{_LIMIT_MS} ms", median < _LIMIT_MS
    return Row(work, ms(median), ms(p99(samples)), target=target, met=met, exact_ms=median)


def measure(rig: Rig, sizes: list[int], real: bool) -> Iterator[Row]:
    paths = trees.with_worktrees(rig, _WORKTREES, _FILES)
    tree = paths[2]
    with rig.new_daemon(), contextlib.ExitStack() as stack:
        file = stack.enter_context(editing(rig, tree))
        agents = [Agent(rig, path, stack) for path in paths[2 : 2 + _AGENTS]]
        for agent in agents:
            agent.start_hook("SessionStart")
            agent.finish_hook()
        rig.warm("status", paths[0])
        lines = []
        for path in paths[:_SUBSCRIBERS]:
            lines.append(line := stack.enter_context(contextlib.closing(Line(rig.socket_path))))
            line.socket.sendall(request("subscribe", path=path))
            line.receive()
        crowd = f"{_SUBSCRIBERS} subscribers, {_WORKTREES} worktrees, {_AGENTS} agents"
        yield _latency_row(f"an edit reaches {crowd}", list(_edits(rig, lines, tree, file)))
        events = list(_events(lines, tree, agents[0]))
        yield _latency_row("an agent's event reaches them, from the start of its hook", events)
        time.sleep(_CALMING_S)
        before = rig.cpu_s()
        time.sleep(_IDLE_S)
        percent, memory = 100 * (rig.cpu_s() - before) / _IDLE_S, rig.memory_mb()
    target, met = f"{_MAX_IDLE_PERCENT}%", percent < _MAX_IDLE_PERCENT
    yield Row("that daemon at rest", f"{percent:.2f}% of a core", target=target, met=met)
    yield Row("", f"{memory:.0f} MB", target=f"{_MAX_MB} MB", met=memory <= _MAX_MB)
