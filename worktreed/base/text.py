"""Keeps names, paths and subjects as data wherever they are printed."""

import re
import shlex

# Controls, line separators, overrides of text direction, and bytes that are not UTF-8.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_NAMED = {"\n": "\\n", "\r": "\\r", "\t": "\\t"}
# An underscore inside a word is never emphasis, and is too common in branch names to escape.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~]|(?<![^\W_])_|_(?![^\W_])")


def _spell(match: re.Match[str]) -> str:
    point = ord(match[0])
    if point < 0x80 or 0xDC80 <= point <= 0xDCFF:
        return _NAMED.get(match[0], f"\\x{point & 0xFF:02x}")
    return f"\\u{point:04x}"


def printable(text: str) -> str:
    """One line that cannot move the cursor, recolour a terminal or start another line."""
    return _UNSAFE.sub(_spell, text)


def markdown(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", printable(text))


def shell_word(text: str) -> str:
    """For a command that the user is invited to paste."""
    if not _UNSAFE.search(text):
        return shlex.quote(text)
    return "$'" + printable(text.replace("\\", "\\\\").replace("'", "\\'")) + "'"


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def some_of(names: list[str], most: int = 5) -> str:
    rest = len(names) - most
    return ", ".join(names[:most]) + (f" and {rest} more" if rest > 0 else "")
