"""Expands braces as bash does, as in `src/{a,b}.py` and `part{1..3}`."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise

_TOKEN = re.compile(r"\\.|[{},]", re.DOTALL)
# Each word is scanned again for every group in it, so a long text would take too long.
_MAX_CHARS = 500
_RANGE = re.compile(r"([0-9]{1,9})\.\.([0-9]{1,9})|([a-z])\.\.([a-z])")


def expand_braces(text: str) -> Iterator[str]:
    """Yield the words in bash's order. There can be very many, so the caller must set a limit.

    A backslash makes the next character plain, and stays in the word. A range must be of unsigned
    numbers or of small letters, without a step. Other braces are left as they are, and so is a
    very long text.
    """
    if len(text) > _MAX_CHARS:
        yield text
        return
    pending: list[Iterator[str]] = [iter([text])]
    while pending:
        if (word := next(pending[-1], None)) is None:
            pending.pop()
        elif group := _first_group(word):
            pending.append(_with_each_choice(word, *group))
        else:
            yield word


def _with_each_choice(word: str, start: int, end: int, choices: Iterable[str]) -> Iterator[str]:
    return (word[:start] + choice + word[end:] for choice in choices)


def _first_group(word: str) -> tuple[int, int, Iterable[str]] | None:
    """Return the start, the end and the choices of the leftmost group that expands."""
    groups: list[tuple[int, int, Iterable[str]]] = []
    # Each brace that is still open has a list: its own position, then those of its commas.
    open_groups: list[list[int]] = []
    for token in _TOKEN.finditer(word):
        if token[0] == "{":
            open_groups.append([token.start()])
        elif token[0] == "," and open_groups:
            open_groups[-1].append(token.start())
        elif token[0] == "}" and open_groups:
            marks = [*open_groups.pop(), token.start()]
            parts = [word[left + 1 : right] for left, right in pairwise(marks)]
            if len(parts) > 1:
                groups.append((marks[0], token.end(), parts))
            elif found := _RANGE.fullmatch(parts[0]):
                groups.append((marks[0], token.end(), _range_of(found)))
            if groups and not open_groups:
                break
    return min(groups, key=lambda group: group[0], default=None)


def _range_of(found: re.Match[str]) -> Iterator[str]:
    if found[3]:
        return map(chr, _from_to(ord(found[3]), ord(found[4])))
    ends = found[1], found[2]
    is_padded = any(len(end) > 1 and end[0] == "0" for end in ends)
    width = max(map(len, ends)) if is_padded else 0
    return (str(number).zfill(width) for number in _from_to(*map(int, ends)))


def _from_to(first: int, last: int) -> range:
    return range(first, last + 1) if first <= last else range(first, last - 1, -1)
