"""Escapes and formats text for printing.

Branch names, paths and commit subjects can hold any character. Escaping keeps a terminal, a shell
or a Markdown renderer from acting on those characters.
"""

import re
import shlex

# This matches control characters, line separators, overrides of text direction, and the surrogates
# that stand for bytes that are not UTF-8.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_TERMINAL_CODE = re.compile(r"\x1b(\[[0-9;?]*[A-Za-z]|\(B)")
_NAMED_ESCAPES = {"\n": "\\n", "\r": "\\r", "\t": "\\t"}
# An underscore inside a word is never emphasis, and is too common in branch names to escape.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~]|(?<![^\W_])_|_(?![^\W_])")


def _escape(match: re.Match[str]) -> str:
    code_point = ord(match[0])
    if code_point < 0x80 or 0xDC80 <= code_point <= 0xDCFF:
        return _NAMED_ESCAPES.get(match[0], f"\\x{code_point & 0xFF:02x}")
    return f"\\u{code_point:04x}"


def printable(text: str) -> str:
    """Escape text so that it cannot move the cursor, recolour a terminal or start another line."""
    return _UNSAFE.sub(_escape, text)


def without_colours(output: str) -> str:
    """Remove the terminal codes from a program's output, which would only be shown escaped."""
    return _TERMINAL_CODE.sub("", output)


def markdown(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", printable(text))


def shell_word(text: str) -> str:
    """Quote text as one word of a shell command that the user is invited to paste."""
    if not _UNSAFE.search(text):
        return shlex.quote(text)
    return "$'" + printable(text.replace("\\", "\\\\").replace("'", "\\'")) + "'"


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def disk_size(byte_count: int) -> str:
    for unit, length in (("GB", 10**9), ("MB", 10**6)):
        if byte_count >= length:
            return f"{byte_count / length:.1f} {unit}"
    return f"{byte_count / 1000:.0f} kB"


def abbreviated_list(names: list[str], max_names: int = 5) -> str:
    """Join the first few names with commas, and say how many more there are."""
    rest = len(names) - max_names
    return ", ".join(names[:max_names]) + (f" and {rest} more" if rest > 0 else "")
