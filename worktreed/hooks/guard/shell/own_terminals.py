"""Finds a command for people only that is handed to a program which would give it a terminal.

`trust` and `land --no-check` refuse a process that runs under an agent. But tmux, for one, runs its
commands elsewhere, so only the guard can see who sent them. Each such program has its own syntax
for a command, so the words are merely searched.
"""

import re
from collections.abc import Sequence

_TERMINAL_PROGRAMS = re.compile(
    r"script|expect|unbuffer|socat|tmux|screen|zellij|dtach|abduco|ssh|systemd-run|osascript"
    r"|xterm|kitty|kitten|wezterm|alacritty|gnome-terminal|konsole"
)
_INTERPRETERS = re.compile(r"python[0-9.]*|node|ruby")
_TERMINAL_LIBRARY = re.compile(r"\b(?:pty|PTY|pexpect|forkpty|openpty)\b")
_WORD_OR_SEPARATOR = re.compile(r"[;&|\n]|[^\s;&|'\",:=()\[\]{}]+")
_MAX_WORDS_AFTER = 8
_ONLY_FOR_PEOPLE = ("trust", "--no-check")


def embedded_calls_for_people(program: str, arguments: Sequence[str]) -> list[list[str]]:
    """Return the words of each call of `worktreectl` in the arguments that has such a word."""
    is_interpreter = _INTERPRETERS.fullmatch(program)
    if not (is_interpreter or _TERMINAL_PROGRAMS.fullmatch(program)):
        return []
    text = " ".join(arguments)
    if not any(word in text for word in _ONLY_FOR_PEOPLE):
        return []
    if is_interpreter and not _TERMINAL_LIBRARY.search(text):
        return []
    words, calls = _WORD_OR_SEPARATOR.findall(text), []
    for start, word in enumerate(words, 1):
        if word.rpartition("/")[2] in ("worktreectl", "worktreectl-python"):
            following = words[start : start + _MAX_WORDS_AFTER]
            end = next((at for at, each in enumerate(following) if each in ";&|\n"), None)
            if any(each in _ONLY_FOR_PEOPLE for each in following[:end]):
                calls.append(["worktreectl", *following[:end]])
    return calls
