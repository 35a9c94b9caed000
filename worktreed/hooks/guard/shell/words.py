"""This module expands the words of a shell command, as far as it can without running anything.

It handles quotes, escapes, variables, `~` and braces. Any part of a word that it cannot work
out, such as the output of most programs, becomes the `UNKNOWN` character.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING

from worktreed.base.braces import expand_braces
from worktreed.hooks.guard.shell.budget import Budget
from worktreed.hooks.guard.shell.patterns import WILDCARD, Pattern

if TYPE_CHECKING:
    from tree_sitter import Node

# Within a word, this character stands for text that only running the command would reveal. It is
# NUL, which no real word can contain.
UNKNOWN = "\0"

_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_ESCAPE_IN_QUOTES = re.compile(r'\\([$`"\\\n])')
_VARIABLE = re.compile(r"\$(\w+|[@*])|\$\{(\w+|[@*])(:?[-=?].*)?\}", re.DOTALL)
_SPECIAL_IN_BRACES = re.compile(r"[\\{},]")
_EVERY_ARGUMENT = ("$@", '"$@"', "$*", '"${@}"')
_MAX_VALUE_CHARS = 100_000
_MAX_BRACE_WORDS = 250
# A word takes about this much memory, however short it is.
_WORD_OVERHEAD_CHARS = 60


def text_of(node: Node) -> str:
    return os.fsdecode(node.text or b"")


def _unescaped(escape: re.Pattern[str], text: str) -> str:
    return escape.sub(lambda match: match[1].replace("\n", ""), text)


def _opens_braces(node: Node) -> bool:
    return node.type == "brace_expression" or (node.type == "word" and node.text == b"{")


def _marked_if_pattern(word: str) -> str:
    return Pattern(word) if UNKNOWN not in word and WILDCARD.search(word) else word


@dataclass(frozen=True, slots=True)
class Expander:
    """An expander turns syntax nodes into words, with the shell's variables at one point."""

    variables: Mapping[str, str]
    arguments: Sequence[str]
    # This callback records the commands in a substitution, and returns their output if it is known.
    substitute: Callable[[Node], str]
    budget: Budget

    def words(self, nodes: Iterable[Node]) -> list[str]:
        found: list[str] = []
        previous = None
        for node in nodes:
            expanded = self._fields(node)
            self.budget.expand(sum(map(len, expanded)) + len(expanded) * _WORD_OVERHEAD_CHARS)
            # The grammar ends a word at a line continuation, but the shell does not, so join the
            # two.
            if found and expanded and previous and _only_continuation_between(previous, node):
                found[-1] += expanded.pop(0)
            found += expanded
            previous = node
        return found

    def _fields(self, node: Node) -> list[str]:
        """Return the words that one node expands to, after word splitting and brace expansion."""
        if node.type == "command_name":
            return self.words(node.children)
        if text_of(node) in _EVERY_ARGUMENT:
            return list(self.arguments)
        if node.type in ("simple_expansion", "expansion", "command_substitution"):
            return list(map(_marked_if_pattern, self.value(node).split()))
        bare_parts = (text_of(part) for part in node.children or [node] if part.type == "word")
        is_bare = WILDCARD.search(_ESCAPE.sub("", "".join(bare_parts)))
        mark = _marked_if_pattern if is_bare else str
        # A range that is a whole word stays unknown. It nearly always counts the rounds of a loop,
        # and reading each round could use up the budget.
        if node.type == "concatenation" and any(map(_opens_braces, node.children)):
            return list(map(mark, self._brace_words(node)))
        return [mark(self.value(node))]

    def _brace_words(self, node: Node) -> list[str]:
        """Expand a word's braces. One that is quoted, or comes from a variable, is plain text."""
        text = "".join(
            text_of(part) if part.type in ("word", "brace_expression") else self._escaped(part)
            for part in node.children
        )
        found = list(islice(expand_braces(text), _MAX_BRACE_WORDS + 1))
        self.budget.expand(sum(map(len, found)))
        if len(found) > _MAX_BRACE_WORDS or len(text) >= _MAX_VALUE_CHARS:
            return [UNKNOWN]
        return [self._with_home(text_of(node), _unescaped(_ESCAPE, word)) for word in found if word]

    def _escaped(self, node: Node) -> str:
        return _SPECIAL_IN_BRACES.sub(r"\\\g<0>", self._charged_value(node))

    def _with_home(self, typed: str, value: str) -> str:
        is_in_home = typed.partition("/")[0] == "~"
        return self.variables.get("HOME", UNKNOWN) + value[1:] if is_in_home else value

    def value(self, node: Node) -> str:
        """Return the text that a node expands to, without splitting it into words."""
        value = self._with_home(text_of(node), self._charged_value(node))
        return value if len(value) < _MAX_VALUE_CHARS else UNKNOWN

    def _charged_value(self, node: Node) -> str:
        """Expand a node and charge its length to the budget.

        Each part is charged before it is joined to other parts, since joining could multiply its
        size.
        """
        value = self._uncharged_value(node)
        self.budget.expand(len(value))
        return value

    def _uncharged_value(self, node: Node) -> str:
        match node.type:
            case "word" | "number" | "$" | "==" | "=~":
                return _unescaped(_ESCAPE, text_of(node))
            case "raw_string":
                return text_of(node)[1:-1]
            case "ansi_c_string":
                return text_of(node)[2:-1].replace("\\n", "\n").replace("\\'", "'")
            case "concatenation":
                return "".join(map(self._charged_value, node.children))
            case "string":
                return self.quoted(node, 1)
            case "simple_expansion" | "expansion":
                self._note_substitutions(node)
                return self._variable(text_of(node).strip())
            case "command_substitution" | "process_substitution":
                return self.substitute(node)
        self._note_substitutions(node)
        return UNKNOWN

    def quoted(self, node: Node, quote_bytes: int) -> str:
        """Expand a double-quoted string or a here-document, less `quote_bytes` at each end."""
        text, position, parts = node.text or b"", quote_bytes, []
        for child in node.named_children:
            if child.type not in ("string_content", "heredoc_content"):
                # The grammar counts the space before an expansion as part of the expansion.
                start = child.end_byte - len((child.text or b"").lstrip()) - node.start_byte
                parts += [
                    _unescaped(_ESCAPE_IN_QUOTES, os.fsdecode(text[position:start])),
                    self._charged_value(child),
                ]
                position = child.end_byte - node.start_byte
        rest = os.fsdecode(text[position : len(text) - quote_bytes])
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
        # An unset variable is unknown and not empty, because the agent's shell may well have
        # variables that its hook lacks.
        return self.variables.get(name, UNKNOWN)


def _only_continuation_between(one: Node, other: Node) -> bool:
    parent = other.parent
    if parent is None or other.start_byte - one.end_byte != 2:
        return False
    gap = one.end_byte - parent.start_byte
    return (parent.text or b"")[gap : gap + 2] == b"\\\n"
