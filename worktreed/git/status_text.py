"""Converts between status entries and the lines of `git status --porcelain=v2` without -z."""

import os
import re

from worktreed.git.status import StatusEntry

_LINE = re.compile(r"(1 (?:\S+ ){7}|2 (?:\S+ ){8}|u (?:\S+ ){9}|[?!] )([^\t]+)(?:\t([^\t]+))?")
_LETTER_BY_BYTE = dict(zip(b'\a\b\t\n\v\f\r"\\', b'abtnvfr"\\', strict=True))
_BYTE_BY_LETTER = {letter: byte for byte, letter in _LETTER_BY_BYTE.items()}
_ESCAPE = re.compile(rb'\\([0-3][0-7]{2}|[abtnvfr"\\])')
_NEEDS_QUOTING = re.compile(rb'[\x00-\x1f"\\\x7f-\xff]')


def line_of(entry: StatusEntry) -> str:
    """Return the entry's line in plain ASCII, as git prints it by default."""
    paths = [entry.path, entry.origin] if entry.origin else [entry.path]
    return f"{entry.fields} " + "\t".join(map(_quote, paths))


def entry_of(line: str, directory: str) -> StatusEntry | None:
    """Parse a line that git printed in `directory`. Return None for a line that is not git's."""
    if not (match := _LINE.fullmatch(line)):
        return None
    paths = (_from_root(directory, unquoted(path)) for path in match.groups()[1:] if path)
    return StatusEntry(match[1].removesuffix(" "), *paths)


def _from_root(directory: str, path: str) -> str:
    if not directory:
        return path
    joined = os.path.normpath(f"{directory}/{path}")
    return f"{joined}/" if path.endswith("/") else joined


def _quote(path: str) -> str:
    def escape(match: re.Match[bytes]) -> bytes:
        byte = match[0][0]
        return b"\\%c" % _LETTER_BY_BYTE[byte] if byte in _LETTER_BY_BYTE else b"\\%03o" % byte

    quoted, count = _NEEDS_QUOTING.subn(escape, os.fsencode(path))
    return f'"{quoted.decode()}"' if count else path


def unquoted(path: str) -> str:
    """Undo the C-style quoting that git applies to a path with unusual characters."""

    def unescape(match: re.Match[bytes]) -> bytes:
        return bytes([int(match[1], 8) if len(match[1]) == 3 else _BYTE_BY_LETTER[match[1][0]]])

    return os.fsdecode(_ESCAPE.sub(unescape, os.fsencode(path[1:-1]))) if path[0] == '"' else path


def path_and_folders(path: str) -> list[str]:
    """Return the path and each folder above it. Status may list an untracked file as any one."""
    return [path, *(path[: end + 1] for end, char in enumerate(path[:-1]) if char == "/")]
