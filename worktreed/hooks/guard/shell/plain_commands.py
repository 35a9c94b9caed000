"""This module is the fallback that finds commands in a script that could not be read in full.

It needs no parser, and finds only *plain* commands: those that are written out in the script. It
understands quotes, comments, here-documents, subshells and `cd`. It expands nothing, and assumes
that every command runs, even one in a function that is never called.
"""

import re
from collections.abc import Iterator

from worktreed.hooks.guard.shell.calls import MAX_WORDS, Call, directory_after_cd
from worktreed.hooks.guard.shell.patterns import WILDCARD, Pattern
from worktreed.hooks.guard.shell.words import UNKNOWN
from worktreed.hooks.guard.shell.wrappers import unwrap

# A group that repeats possessively must be atomic too. Before Python 3.11.5, as on Debian 12, a
# plain group keeps the characters of an attempt that failed halfway.
_TOKEN = re.compile(
    r"""
    (?P<blank>(?>[ \t]|\\\n)++|\#[^\n]*+)
    | (?P<here><<-?(?!<)[ \t]*)
    | (?P<redirect>[0-9]?(?:<<<|&>>?|[<>]&|>[>|]|[<>](?!\()))
    | (?P<end>[;&|\n()`])
    | (?P<word>(?>[^\s;&|()`<>'"\\]++|'[^']*+'|"(?>[^"\\]++|\\.)*+"|\\.)++)
    | (?P<unclosed>['"])
    | .
    """,
    re.VERBOSE | re.DOTALL,
)
# This matches a run of commands with no syntax that affects later ones, so that one match can skip
# them all.
_SIMPLE_COMMANDS = re.compile(
    r"""(?>(?>[^;&|\n()`<>'"\\#]++|'[^']*+'|"(?>[^"\\]++|\\.)*+")*+[;&|\n])++""", re.DOTALL
)
_CD_COMMANDS = ("cd", "pushd", "popd")
_DESTRUCTIVE_PROGRAMS = ("git", "gh", "glab", "rm", "mv", "find", "rsync")
_DESTRUCTIVE_PROGRAM_NAME = re.compile(
    rf"(?<![a-z])(?:{'|'.join(_DESTRUCTIVE_PROGRAMS)})(?![a-z])", re.IGNORECASE
)
_RELEVANT_PROGRAM_NAME = re.compile(
    rf"\b(?:{'|'.join((*_DESTRUCTIVE_PROGRAMS, *_CD_COMMANDS))})\b|\Z"
)
_QUOTED = re.compile(r"""'([^']*)'|"((?>[^"\\]++|\\.)*+)"|\\(.)|(\$)""", re.DOTALL)
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_KEYWORDS = ("if", "then", "elif", "else", "while", "until", "do", "!", "{")
_MAX_WORD_CHARS = 4096


def names_a_destructive_program(script: str) -> bool:
    """Return whether the script mentions a program that can destroy work.

    The name may be in any letter case and in any place, so that a variable such as `$GIT_BIN`
    counts too.
    """
    return _DESTRUCTIVE_PROGRAM_NAME.search(script) is not None


def plain_calls(script: str, cwd: str | None) -> Iterator[Call]:
    outer_folders: list[str | None] = []
    for words, end in _commands(script):
        if words and (call := _call(words, cwd)):
            if call.program in _CD_COMMANDS:
                is_plain = len(call.argv) == 2 and call.argv[1] != "-"
                cwd = directory_after_cd(cwd, call.argv[1]) if is_plain else None
            else:
                yield call
        if end == "(":
            outer_folders.append(cwd)
        elif end == ")" and outer_folders:
            cwd = outer_folders.pop()


def _commands(script: str) -> Iterator[tuple[list[str], str]]:
    """Yield each command's words, still quoted, with the character that ends the command."""
    words: list[str] = []
    delimiters: list[tuple[str, bool]] = []
    position, previous, next_relevant = 0, None, -1
    last_destructive = max(map(script.rfind, _DESTRUCTIVE_PROGRAMS))
    while (position <= last_destructive or words) and (token := _TOKEN.match(script, position)):
        position, kind = token.end(), token.lastgroup
        if kind == "unclosed":
            # A shell runs nothing after a quote that is never closed.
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
                position, delimiters = _after_here_documents(script, position, delimiters), []
            if next_relevant < position and (
                found := _RELEVANT_PROGRAM_NAME.search(script, position)
            ):
                next_relevant = found.start()
            if not delimiters and (
                simple := _SIMPLE_COMMANDS.match(script, position, next_relevant)
            ):
                position = simple.end()
        if kind != "blank":
            previous = token
    yield words, ""


def _after_here_documents(script: str, position: int, delimiters: list[tuple[str, bool]]) -> int:
    for delimiter, may_be_indented in delimiters:
        indent = r"\t*" if may_be_indented else ""
        last_line = re.compile(rf"(?m)^{indent}{re.escape(delimiter[:_MAX_WORD_CHARS])}$")
        position = found.end() if (found := last_line.search(script, position)) else len(script)
    return position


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
        cwd = directory_after_cd(cwd, directory)
    return Call(inner.argv, cwd, env | inner.env) if inner.argv else None


def _unquoted(word: str) -> str:
    def unquote(part: re.Match[str]) -> str:
        if part[4] or re.search(r"[$`]", part[2] or ""):
            return UNKNOWN
        return part[1] or part[2] or (part[3] or "").replace("\n", "")

    is_unknown = word.startswith("~") or len(word) > _MAX_WORD_CHARS
    text = UNKNOWN if is_unknown else _QUOTED.sub(unquote, word)
    return Pattern(text) if UNKNOWN not in text and WILDCARD.search(_QUOTED.sub("", word)) else text
