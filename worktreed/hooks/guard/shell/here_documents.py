"""Lifts here-documents out of a script before it is parsed for good.

The grammar finds where one starts, but ends it at an indented delimiter, which a shell does not,
and turns down much of what may follow on its first line, such as `2>&1 | tail`.
"""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from worktreed.hooks.guard.shell.budget import Budget

if TYPE_CHECKING:
    from tree_sitter import Language, Node

# Each becomes `< NAME0`, `< NAME1` and so on.
NAME = "__here_document_"

_START = re.compile(rb"""<<(-?)[ \t]*((?:'[^'\n]*'|"[^"\n]*"|\\.|[^\s;&|<>()'"\\`])+)""")
_LINE_END = re.compile(rb"(?<!\\)\n")
_MOST = 50


@dataclass(frozen=True, slots=True)
class HereDocument:
    body: bytes
    # Its delimiter is quoted, so nothing in it is expanded.
    is_literal: bool


@functools.cache
def _bash() -> Language:
    # Imported here, so that a parser that fails to load costs only the reading of commands.
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())


def parse(source: bytes, budget: Budget) -> Node:
    from tree_sitter import Parser

    budget.parse(len(source))
    return Parser(_bash()).parse(source).root_node


def _first_start(root: Node, source: bytes) -> re.Match[bytes] | None:
    for found in re.finditer(rb"(?<!<)<<(?!<)", source):
        node = root.descendant_for_byte_range(found.start(), found.start() + 1)
        is_operator = node and node.type in ("<<", "<<-", "<")
        if node and is_operator and not (node.parent and node.parent.type == "binary_expression"):
            return _START.match(source, found.start())
    return None


def parse_lifting(source: bytes, documents: list[HereDocument], budget: Budget) -> Node:
    """Adds those that it lifts to `documents`."""
    for _ in range(_MOST):
        if (start := _first_start(root := parse(source, budget), source)) is None:
            return root
        line_end = _LINE_END.search(source, start.end())
        begins = line_end.end() if line_end else len(source)
        delimiter = re.sub(rb"""['"\\]""", b"", start[2])
        last_line = rb"(?m)^%s%s(?:\n|\Z)" % (rb"\t*" * len(start[1]), re.escape(delimiter))
        end = re.compile(last_line).search(source, begins)
        body = source[begins : end.start() if end else None]
        stand_in = b" < %s%d " % (NAME.encode(), len(documents))
        documents.append(HereDocument(body, delimiter != start[2]))
        rest = source[start.end() : begins] + (source[end.end() :] if end else b"")
        source = source[: start.start()] + stand_in + rest
    return parse(source, budget)


def expandable(document: HereDocument, budget: Budget) -> Node | None:
    """Its body as a node, with its expansions for children."""
    root = parse(b": <<%s\n%s%s\n" % (NAME.encode(), document.body, NAME.encode()), budget)
    redirects = [r for each in root.children for r in each.children_by_field_name("redirect")]
    return next((n for r in redirects for n in r.children if n.type == "heredoc_body"), None)
