"""The words of a shell command, expanded as far as that can be done without running anything."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from worktreed.hooks.guard.shell.budget import Budget

if TYPE_CHECKING:
    from tree_sitter import Node

# Stands, within a word, for a part that only running the command would tell. No word can hold it.
UNKNOWN = "\0"

_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_ESCAPE_IN_QUOTES = re.compile(r'\\([$`"\\\n])')
_VARIABLE = re.compile(r"\$(\w+|[@*])|\$\{(\w+|[@*])(:?[-=?].*)?\}", re.DOTALL)
_BRACES = re.compile(r"(.*?)\{([^{}]*,[^{}]*)\}(.*)", re.DOTALL)
_EVERY_ARGUMENT = ("$@", '"$@"', "$*", '"${@}"')
_MAX_VALUE = 100_000
_MAX_WITH_BRACES = 500
# About the memory that a word takes, however short it is.
_WORD_OVERHEAD_CHARS = 60


def text_of(node: Node) -> str:
    return os.fsdecode(node.text or b"")


def _unescaped(escape: re.Pattern[str], text: str) -> str:
    return escape.sub(lambda match: match[1].replace("\n", ""), text)


@dataclass(frozen=True, slots=True)
class Expander:
    variables: Mapping[str, str]
    arguments: Sequence[str]
    # Notes the commands in a substitution, and gives what they print if that is known.
    substitute: Callable[[Node], str]
    budget: Budget

    def words(self, nodes: Iterable[Node]) -> list[str]:
        found: list[str] = []
        previous = None
        for node in nodes:
            expanded = self._fields(node)
            self.budget.expand(sum(map(len, expanded)) + len(expanded) * _WORD_OVERHEAD_CHARS)
            # The grammar ends a word at a line continuation, and the shell does not.
            if found and expanded and previous and _only_continuation_between(previous, node):
                found[-1] += expanded.pop(0)
            found += expanded
            previous = node
        return found

    def _fields(self, node: Node) -> list[str]:
        if node.type == "command_name":
            return self.words(node.children)
        if text_of(node) in _EVERY_ARGUMENT:
            return list(self.arguments)
        value = self.value(node)
        if node.type in ("simple_expansion", "expansion", "command_substitution"):
            return value.split()
        has_braces = any(part.type == "word" and part.text == b"{" for part in node.children)
        if has_braces and len(value) < _MAX_WITH_BRACES and (match := _BRACES.fullmatch(value)):
            return [match[1] + choice + match[3] for choice in match[2].split(",")]
        return [value]

    def value(self, node: Node) -> str:
        value = self._value(node)
        if text_of(node).partition("/")[0] == "~":
            return self.variables.get("HOME", UNKNOWN) + value[1:]
        return value if len(value) < _MAX_VALUE else UNKNOWN

    def _value(self, node: Node) -> str:
        """Each part is paid for before it is joined to others, which could multiply it."""
        value = self._unchecked_value(node)
        self.budget.expand(len(value))
        return value

    def _unchecked_value(self, node: Node) -> str:
        match node.type:
            case "word" | "number" | "$" | "==" | "=~":
                return _unescaped(_ESCAPE, text_of(node))
            case "raw_string":
                return text_of(node)[1:-1]
            case "ansi_c_string":
                return text_of(node)[2:-1].replace("\\n", "\n").replace("\\'", "'")
            case "concatenation":
                return "".join(map(self._value, node.children))
            case "string":
                return self.quoted(node, 1)
            case "simple_expansion" | "expansion":
                self._note_substitutions(node)
                return self._variable(text_of(node).strip())
            case "command_substitution" | "process_substitution":
                return self.substitute(node)
        self._note_substitutions(node)
        return UNKNOWN

    def quoted(self, node: Node, margin: int) -> str:
        """The inside of double quotes, or a here-document."""
        text, at, parts = node.text or b"", margin, []
        for child in node.named_children:
            if child.type not in ("string_content", "heredoc_content"):
                # The grammar counts the space before an expansion as part of it.
                start = child.end_byte - len((child.text or b"").lstrip()) - node.start_byte
                parts += [
                    _unescaped(_ESCAPE_IN_QUOTES, os.fsdecode(text[at:start])),
                    self._value(child),
                ]
                at = child.end_byte - node.start_byte
        rest = os.fsdecode(text[at : len(text) - margin])
        return "".join(parts) + _unescaped(_ESCAPE_IN_QUOTES, rest)

    def _note_substitutions(self, node: Node) -> None:
        for child in node.named_children:
            if child.type.endswith("_substitution"):
                self.substitute(child)
            else:
                self._note_substitutions(child)

    def _variable(self, text: str) -> str:
        if not (match := _VARIABLE.fullmatch(text)):
            return UNKNOWN
        name, default = match[1] or match[2], (match[3] or "").lstrip(":")[1:]
        if name in "@*":
            return " ".join(self.arguments)
        if name.isdecimal() and name.isascii():
            given = self.arguments[int(name[:4]) - 1 : int(name[:4])]
            return "".join(given) or (default if re.fullmatch(r"[\w./~^-]*", default) else UNKNOWN)
        # The agent's shell may well have variables that its hook has not.
        return self.variables.get(name, UNKNOWN)


def _only_continuation_between(one: Node, other: Node) -> bool:
    parent = other.parent
    if parent is None or other.start_byte - one.end_byte != 2:
        return False
    gap = one.end_byte - parent.start_byte
    return (parent.text or b"")[gap : gap + 2] == b"\\\n"
