"""Changes the values in a JSON text, and keeps the rest of it, including comments, as it is.

tree-sitter finds where each value and comment is. It does not judge whether the text is valid:
`settings_file.py` does that first.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tree_sitter import Node

# A file with an absurd indentation must not make each line that we add absurdly long.
_MAX_INDENT = 64


class ParsedObject(dict[str, Any]):
    """A JSON object whose number says which one in the text it is, even in a changed copy."""

    number = 0


def _syntax_tree(source: bytes) -> Node:
    # Every command imports this module, and few need the grammar.
    import tree_sitter_json
    from tree_sitter import Language, Parser

    # The grammar does not know a plus sign in an exponent. The replacement moves no position.
    source = source.replace(b"e+", b"e-").replace(b"E+", b"E-")
    return Parser(Language(tree_sitter_json.language())).parse(source).root_node


def _comments_under(node: Node) -> Iterator[Node]:
    pending = [node]
    while pending:
        if (node := pending.pop()).type == "comment":
            yield node
        pending.extend(reversed(node.children))


def split_comments(text: str) -> tuple[str, list[str]]:
    """Return the text with spaces in place of its comments, and the comments."""
    source, comments = bytearray(text.encode()), []
    for node in _comments_under(_syntax_tree(bytes(source))):
        comment = source[node.start_byte : node.end_byte]
        comments.append(comment.decode().rstrip())
        source[node.start_byte : node.end_byte] = re.sub(rb"[^\r\n]", b" ", comment)
    return source.decode(), comments


def with_values(text: str, old: object, new: object) -> str:
    """Return `text`, which holds the value `old`, changed so that it holds `new`.

    Whatever is added goes at the end of its object or array. No comment is ever dropped.
    """
    # Agents write their files in this layout, which needs no syntax tree.
    if (body := text.rstrip("\n")) == _dump(old, "  ").decode():
        return _dump(new, "  ").decode() + text[len(body) :]
    source = text.encode()
    root = next(node for node in _syntax_tree(source).children if node.type != "comment")
    changed = _Editor(source, root).rewrite(root, old, new)
    return (source[: root.start_byte] + changed + source[root.end_byte :]).decode()


def _dump(value: object, indent: str | None) -> bytes:
    # Half of a surrogate pair can be written only as an escape.
    return json.dumps(value, indent=indent, ensure_ascii=False).encode(errors="backslashreplace")


def _is_same_element(old: object, new: object) -> bool:
    if isinstance(old, ParsedObject):
        return isinstance(new, ParsedObject) and new.number == old.number
    return old == new


class _Editor:
    """Writes the new text of each value that changed, in the style of the text around it."""

    def __init__(self, source: bytes, root: Node) -> None:
        self._source, self._root = source, root
        self._newline = b"\r\n" if b"\r\n" in source else b"\n"
        indented = re.search(rb'\n([ \t]+)"', source)
        self._indent_step = indented[1][:_MAX_INDENT] if indented else b"  "

    def _text(self, node: Node) -> bytes:
        # The grammar counts the first half of a Windows line ending as part of a line comment.
        return self._source[node.start_byte : node.end_byte].removesuffix(b"\r")

    def _indent_at(self, node: Node) -> bytes:
        start = self._source.rfind(b"\n", 0, node.start_byte) + 1
        line = self._source[start : min(node.start_byte, start + _MAX_INDENT)]
        return line[: len(line) - len(line.lstrip(b" \t"))]

    def _dump(self, value: object, line_start: bytes | None = None) -> bytes:
        """Return the value on one line, or on several that each begin with `line_start`."""
        indent = None if line_start is None else self._indent_step.decode()
        return _dump(value, indent).replace(b"\n", line_start or b"")

    def rewrite(self, node: Node, old: Any, new: Any) -> bytes:
        if old == new:
            return self._text(node)
        items = [child for child in node.named_children if child.type != "comment"]
        kept: dict[Node, bytes] = {}
        if isinstance(old, dict) and isinstance(new, dict):
            for pair, key in zip(items, old, strict=True):
                if key in new and (value := pair.child_by_field_name("value")):
                    start = self._source[pair.start_byte : value.start_byte]
                    kept[pair] = start + self.rewrite(value, old[key], new[key])
            added = [(self._dump(key) + b": ", new[key]) for key in new if key not in old]
        elif isinstance(old, list) and isinstance(new, list):
            for item, element in zip(items, old, strict=True):
                if len(kept) < len(new) and _is_same_element(element, new[len(kept)]):
                    kept[item] = self.rewrite(item, element, new[len(kept)])
            added = [(b"", element) for element in new[len(kept) :]]
        else:
            return self._dump(new)
        return self._rewrite_container(node, items, kept, added)

    def _rewrite_container(
        self, node: Node, items: list[Node], kept: dict[Node, bytes], added: list[tuple[bytes, Any]]
    ) -> bytes:
        """Return an object or array with only the `kept` items, followed by the `added` ones."""
        own_line = self._newline + self._indent_at(node)
        item_line = own_line + self._indent_step
        if items and items[0].start_point.row > node.start_point.row:
            item_line = self._newline + self._indent_at(items[0])
        # An empty container has no layout of its own, so it takes that of the whole text.
        model = node if items else self._root
        is_one_line = b"\n" not in self._text(model) and model.named_child_count > 0

        opening, *children, closing = node.children
        # Each piece is the space before a token, and the token.
        pieces, end = [(b"", self._text(opening))], opening.end_byte
        last_kept, is_comma_wanted = next(reversed(kept), None), False
        for child in children:
            space = self._source[end : child.start_byte]
            end = child.start_byte + len(self._text(child))
            if child in kept:
                pieces.append((space, kept[child]))
                is_comma_wanted = child != last_kept
                if added and child == last_kept:
                    pieces.append((b"", b","))
            elif child.type == "comment" or (child.type == "," and is_comma_wanted):
                pieces.append((space, self._text(child)))
            else:
                pieces += [(item_line, self._text(each)) for each in _comments_under(child)]
                is_comma_wanted = False
        for index, (key, value) in enumerate(added):
            text = key + self._dump(value, None if is_one_line else item_line)
            space = item_line if not is_one_line else b" " if len(pieces) > 1 else b""
            pieces.append((space, text + (b"," if index < len(added) - 1 else b"")))
        space = self._source[end : closing.start_byte]
        if len(pieces) == 1:
            space = b""
        elif added and not is_one_line and not items:
            space = own_line
        return _join([*pieces, (space, self._text(closing))], item_line)


def _join(pieces: list[tuple[bytes, bytes]], new_line: bytes) -> bytes:
    parts = [b""]
    for space, token in pieces:
        # A line comment would swallow a token on the same line.
        needs_new_line = parts[-1].startswith(b"//") and b"\n" not in space
        parts += [new_line if needs_new_line else space, token]
    return b"".join(parts)
