"""Lays out a repository's command so that a person sees every character of it.

Only printable ASCII reaches the terminal. Any other character could move the cursor, reorder the
text, take no room or pass for another letter. Each row has a margin, so no command can imitate the
text around it, and no row is wide enough for the terminal to wrap it.
"""

import re

# The second alternative keeps a command from imitating an escape.
_ESCAPED = re.compile(r"[^ -~]|<(?=U\+)")
_WHEN_IT_RUNS = {
    "setup": "runs after a worktree's installs",
    "check": "runs before a landing",
    "teardown": "runs before a worktree's removal",
}
_MARGIN_COLUMNS = len("  1 | ")


def plain_ascii(text: str) -> str:
    return _ESCAPED.sub(lambda found: f"<U+{ord(found[0]):04X}>", text)


def wrapped(text: str, columns: int) -> list[str]:
    """Cut text into rows. Unlike `textwrap`, this drops no space."""
    columns = max(columns, 1)
    return [text[start : start + columns] for start in range(0, len(text), columns)] or [""]


def command_rows(name: str, text: str, state: str, columns: int) -> list[str]:
    """Return a heading and the command. A line has its number, and its further rows have `>`."""
    heading = f"{name} ({state}; {_WHEN_IT_RUNS.get(name, 'unknown to this release')}):"
    rows = wrapped(plain_ascii(heading), columns)
    for number, line in enumerate(text.split("\n"), 1):
        first, *rest = wrapped(plain_ascii(line), columns - _MARGIN_COLUMNS - 1)
        rows += [f"{number:3} | {first}", *(f"    > {row}" for row in rest)]
    if _ESCAPED.search(text.replace("\n", "")):
        rows += wrapped("Take care: each <U+....> stands for an unusual character.", columns)
    return rows
