"""Draws the chart of time against size, from the tables of docs/performance.md.

`make docs` rewrites docs/speed.svg with it, so the chart cannot drift from the figures.
"""

import math
import re

SIZES = (100, 10_000, 100_000)
# Each line has its label, the start of its rows' names, the column of its times, and its colour.
_LINES = (
    ("git status", "after a commit", 5, "#6e7781"),
    ("after a commit", "after a commit", 2, "#bc4c00"),
    ("after an edit", "after an edit", 2, "#8250df"),
    ("warm, worktreectl", "warm `worktreectl precheck`", 2, "#0969da"),
    ("warm, socket", "warm, socket", 2, "#1a7f37"),
)
_TICKS_MS = (0.1, 1, 10, 100, 1000)
_WIDTH, _HEIGHT = 680, 380
_LEFT, _RIGHT, _TOP, _BOTTOM = 76, 490, 48, 330


def _time_ms(page: str, work: str, files: int, column: int) -> float:
    row = re.search(rf"^\| {re.escape(work)}, {files:,} files \|.*", page, re.MULTILINE)
    if not row:
        raise LookupError(f"the page has no row for {work}, {files:,} files")
    return float(row[0].split("|")[column].replace(",", "").removesuffix(" ms "))


def _position(value: float, lowest: float, highest: float, start: int, end: int) -> int:
    """Place a value on a logarithmic axis."""
    return round(start + (end - start) * math.log(value / lowest, highest / lowest))


def _x(files: int) -> int:
    return _position(files, SIZES[0], SIZES[-1], _LEFT, _RIGHT)


def _y(time_ms: float) -> int:
    return _position(time_ms, _TICKS_MS[0], _TICKS_MS[-1], _BOTTOM, _TOP)


def _text(x: int, y: int, text: str, anchor: str = "start", colour: str = "#24292f") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{colour}">{text}</text>'


def draw(page: str) -> str:
    """Return the chart as SVG."""
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{_HEIGHT}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        _text(_LEFT, 24, "Median time of precheck and of git status; both axes are logarithmic"),
    ]
    for tick in _TICKS_MS:
        parts.append(f'<path d="M{_LEFT} {_y(tick)}H{_RIGHT}" stroke="#d8dee4"/>')
        parts.append(_text(_LEFT - 10, _y(tick) + 4, f"{tick:,g} ms", "end"))
    parts += [_text(_x(size), _BOTTOM + 24, f"{size:,} files", "middle") for size in SIZES]
    for label, work, column, colour in _LINES:
        times = [_time_ms(page, work, size, column) for size in SIZES]
        points = [(_x(size), _y(time)) for size, time in zip(SIZES, times, strict=True)]
        path = "L".join(f"{x} {y}" for x, y in points)
        parts.append(f'<path d="M{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts += [f'<circle cx="{x}" cy="{y}" r="3.5" fill="{colour}"/>' for x, y in points]
        x, y = points[-1]
        parts.append(_text(x + 10, y + 4, f"{label}, {times[-1]:g} ms", colour=colour))
    return "\n".join([*parts, "</svg>\n"])
