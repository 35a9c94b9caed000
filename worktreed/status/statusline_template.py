"""Parses and fills the template of the status line.

`{dirty}` stands for a value. `{dirty: *{}}` stands for the text after the colon, with the value in
place of `{}`, and for nothing if the value is zero or empty. A value is never parsed itself.
"""

import re
import string
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache

from worktreed.base.suggestions import nearest_name
from worktreed.base.text import printable

DEFAULT_TEMPLATE = (
    "{branch}{operation: ({})}{landing: ({})}{dirty: *{}}{ahead: +{}}{behind: -{}}"
    "{attention: | {}}{pending: {}}"
)
FIELDS = (
    "branch", "id", "dirty", "target", "ahead", "behind", "attention", "waiting", "failed", "done",
    "working", "operation", "landing", "pending",
)  # fmt: skip
_MAX_CHARACTERS = 1000

Value = str | int | None


@dataclass(frozen=True, slots=True)
class _Field:
    name: str
    # This is the text after the colon, or empty if there is none.
    text_if_set: str


@lru_cache(maxsize=16)
def parse_template(template: str) -> tuple[str | _Field, ...]:
    """Return the template's texts and fields in order, or raise ValueError to say what is wrong."""
    if len(template) > _MAX_CHARACTERS:
        raise ValueError(f"the template is over {_MAX_CHARACTERS} characters long")
    if "\n" in template or "\r" in template:
        raise ValueError("the template must be one line")
    try:
        parsed = list(string.Formatter().parse(template))
    except ValueError:
        raise ValueError(
            "the template has an unmatched brace; write {{ or }} to show one"
        ) from None
    parts: list[str | _Field] = []
    for text, name, text_if_set, conversion in parsed:
        parts.append(text)
        if name is None:
            continue
        if conversion:
            name = f"{name}!{conversion}"
        if name not in FIELDS:
            nearest = nearest_name(name, FIELDS)
            advice = f"did you mean {{{nearest}}}?" if nearest else f"use {', '.join(FIELDS)}"
            raise ValueError(f"the template has no field {{{name}}}; {advice}")
        parts.append(_Field(name, text_if_set or ""))
    return tuple(parts)


def fill_template(template: str, values: Mapping[str, Value], escape: Callable[[str], str]) -> str:
    """Return the line. `escape` is applied to the values, and not to the template's own text."""

    def filled(field: _Field) -> str:
        value = values[field.name]
        text = "" if value is None else escape(printable(str(value)))
        if not field.text_if_set:
            return text
        return field.text_if_set.replace("{}", text) if value else ""

    return "".join(
        part if isinstance(part, str) else filled(part) for part in parse_template(template)
    )


def escape_for_tmux(text: str) -> str:
    """Escape text that a `#(...)` command prints, so that tmux shows it as it is.

    tmux halves a run of `#` when it expands formats, unless `[` follows. It halves the run again
    when it looks for styles.
    """
    return re.sub(r"(#+)(\[?)", lambda run: run[1] * (2 if run[2] else 4) + run[2], text)
