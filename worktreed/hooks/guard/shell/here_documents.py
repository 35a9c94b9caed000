"""This module parses a shell script, after taking its here-documents out.

The tree-sitter grammar finds where a here-document starts, but gets the rest wrong. It ends the
document at an indented delimiter, which a shell does not do, and it rejects much of what may follow
on the first line, such as `2>&1 | tail`. So each here-document is replaced with a redirection from
a placeholder name, and the script is parsed again.
"""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from worktreed.hooks.guard.shell.budget import Budget

if TYPE_CHECKING:
    from tree_sitter import Language, Node

# Each here-document is replaced with `< ` and this prefix, followed by the document's number.
PLACEHOLDER_PREFIX = "__here_document_"

_START = re.compile(rb"""<<(-?)[ \t]*((?:'[^'\n]*'|"[^"\n]*"|\\.|[^\s;&|<>()'"\\`])+)""")
_LINE_END = re.compile(rb"(?<!\\)\n")
_MAX_HERE_DOCUMENTS = 50


@dataclass(frozen=True, slots=True)
class HereDocument:
    """A here-document that was taken out of a script."""

    body: bytes
    # This is true if the delimiter is quoted, so that the shell expands nothing in the body.
    is_literal: bool


@functools.cache
def _bash() -> Language:
    # The parser is imported here, so that if it fails to load, only the reading of commands fails.
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())


def parse(source: bytes, budget: Budget) -> Node:
    from tree_sitter import Parser

    budget.parse(len(source))
    return Parser(_bash()).parse(source).root_node


def _first_start(root: Node, source: bytes) -> re.Match[bytes] | None:
    """Find the first `<<` that starts a here-document, and is not quoted text or a bit shift."""
    for found in re.finditer(rb"(?<!<)<<(?!<)", source):
        node = root.descendant_for_byte_range(found.start(), found.start() + 1)
        is_operator = node and node.type in ("<<", "<<-", "<")
        if node and is_operator and not (node.parent and node.parent.type == "binary_expression"):
            return _START.match(source, found.start())
    return None


def parse_and_extract(source: bytes, documents: list[HereDocument], budget: Budget) -> Node:
    """Parse the script with its here-documents replaced, and append those to `documents`."""
    for _ in range(_MAX_HERE_DOCUMENTS):
        if (start := _first_start(root := parse(source, budget), source)) is None:
            return root
        line_end = _LINE_END.search(source, start.end())
        begins = line_end.end() if line_end else len(source)
        delimiter = re.sub(rb"""['"\\]""", b"", start[2])
        indent = rb"\t*" if start[1] else b""
        last_line = rb"(?m)^%s%s(?:\n|\Z)" % (indent, re.escape(delimiter))
        end = re.compile(last_line).search(source, begins)
        body = source[begins : end.start() if end else None]
        placeholder = b" < %s%d " % (PLACEHOLDER_PREFIX.encode(), len(documents))
        documents.append(HereDocument(body, delimiter != start[2]))
        rest = source[start.end() : begins] + (source[end.end() :] if end else b"")
        source = source[: start.start()] + placeholder + rest
    return parse(source, budget)


def parse_body(document: HereDocument, budget: Budget) -> Node | None:
    """Parse the document's body, into a node whose children are the expansions in that body."""
    root = parse(
        b": <<%s\n%s%s\n"
        % (PLACEHOLDER_PREFIX.encode(), document.body, PLACEHOLDER_PREFIX.encode()),
        budget,
    )
    redirects = [r for each in root.children for r in each.children_by_field_name("redirect")]
    return next((n for r in redirects for n in r.children if n.type == "heredoc_body"), None)
