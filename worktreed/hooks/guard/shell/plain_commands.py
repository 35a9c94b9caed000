"""Finds the plain commands in a script that could not be read in full. It needs no parser.

It knows quotes, comments, here-documents, subshells and `cd`. It expands nothing, and takes every
command to run, even one in a function that is never called.
"""

import re
from collections.abc import Iterator

from worktreed.hooks.guard.shell.calls import JUDGED_PROGRAMS, MAX_WORDS, Call, moved_to
from worktreed.hooks.guard.shell.words import UNKNOWN
from worktreed.hooks.guard.shell.wrappers import unwrap

_TOKEN = re.compile(
    r"""
    (?P<blank>(?:[ \t]|\\\n)++|\#[^\n]*+)
    | (?P<here><<-?(?!<)[ \t]*)
    | (?P<redirect>[0-9]?(?:<<<|&>>?|[<>]&|>[>|]|[<>](?!\()))
    | (?P<end>[;&|\n()`])
    | (?P<word>(?:[^\s;&|()`<>'"\\]++|'[^']*+'|"(?:[^"\\]++|\\.)*+"|\\.)++)
    | (?P<unclosed>['"])
    | .
    """,
    re.VERBOSE | re.DOTALL,
)
# A run of commands with no syntax that bears on later ones. One match passes over all of them.
_SIMPLE_COMMANDS = re.compile(
    r"""(?:(?:[^;&|\n()`<>'"\\#]++|'[^']*+'|"(?:[^"\\]++|\\.)*+")*+[;&|\n])++""", re.DOTALL
)
_FOLDER_CHANGERS = ("cd", "pushd", "popd")
_DESTROYERS = (*JUDGED_PROGRAMS, "find")
_DESTROYER = re.compile(rf"(?<![a-z])(?:{'|'.join(_DESTROYERS)})(?![a-z])", re.IGNORECASE)
_PROGRAM_OF_NOTE = re.compile(rf"\b(?:{'|'.join((*_DESTROYERS, *_FOLDER_CHANGERS))})\b|\Z")
_QUOTED = re.compile(r"""'([^']*)'|"((?:[^"\\]++|\\.)*+)"|\\(.)|(\$)""", re.DOTALL)
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_KEYWORDS = ("if", "then", "elif", "else", "while", "until", "do", "!", "{")
_MAX_WORD_CHARS = 4096


def names_a_destructive_program(script: str) -> bool:
    """In any case and in any place, so that a variable such as `$GIT_BIN` counts too."""
    return _DESTROYER.search(script) is not None


def plain_calls(script: str, cwd: str | None) -> Iterator[Call]:
    outer_folders: list[str | None] = []
    for words, end in _commands(script):
        if words and (call := _call(words, cwd)):
            if call.program in _FOLDER_CHANGERS:
                is_plain = len(call.argv) == 2 and call.argv[1] != "-"
                cwd = moved_to(cwd, call.argv[1]) if is_plain else None
            else:
                yield call
        if end == "(":
            outer_folders.append(cwd)
        elif end == ")" and outer_folders:
            cwd = outer_folders.pop()


def _commands(script: str) -> Iterator[tuple[list[str], str]]:
    """Each one's words, still quoted, and the character that ends it."""
    words: list[str] = []
    delimiters: list[tuple[str, bool]] = []
    at, previous, next_of_note = 0, None, -1
    last_of_note = max(map(script.rfind, _DESTROYERS))
    while (at <= last_of_note or words) and (token := _TOKEN.match(script, at)):
        at, kind = token.end(), token.lastgroup
        if kind == "unclosed":
            # A shell runs nothing from here on.
            return
        if kind == "word" and previous and previous.lastgroup == "here":
            delimiters.append((re.sub(r"""['"\\]""", "", token[0]), "-" in previous[0]))
        elif kind == "word" and not (previous and previous.lastgroup == "redirect"):
            if len(words) < MAX_WORDS:
                words.append(token[0])
        elif kind == "end":
            yield words, token[0]
            words = []
            if token[0] == "\n":
                at, delimiters = _after_here_documents(script, at, delimiters), []
            if next_of_note < at and (found := _PROGRAM_OF_NOTE.search(script, at)):
                next_of_note = found.start()
            if not delimiters and (simple := _SIMPLE_COMMANDS.match(script, at, next_of_note)):
                at = simple.end()
        if kind != "blank":
            previous = token
    yield words, ""


def _after_here_documents(script: str, at: int, delimiters: list[tuple[str, bool]]) -> int:
    for delimiter, may_be_indented in delimiters:
        indent = r"\t*" * may_be_indented
        last_line = re.compile(rf"(?m)^{indent}{re.escape(delimiter[:_MAX_WORD_CHARS])}$")
        at = found.end() if (found := last_line.search(script, at)) else len(script)
    return at


def _call(words: list[str], cwd: str | None) -> Call | None:
    env = {}
    while words and (words[0] in _KEYWORDS or _ASSIGNMENT.match(words[0])):
        name, _, value = words.pop(0).partition("=")
        env[name] = _unquoted(value)
    try:
        inner = unwrap(list(map(_unquoted, words)))
    except ValueError:
        return None
    for directory in inner.directories:
        cwd = moved_to(cwd, directory)
    return Call(inner.argv, cwd, env | inner.env) if inner.argv else None


def _unquoted(word: str) -> str:
    def unquote(part: re.Match[str]) -> str:
        if part[4] or re.search(r"[$`]", part[2] or ""):
            return UNKNOWN
        return part[1] or part[2] or (part[3] or "").replace("\n", "")

    is_unknown = word.startswith("~") or len(word) > _MAX_WORD_CHARS
    return UNKNOWN if is_unknown else _QUOTED.sub(unquote, word)
