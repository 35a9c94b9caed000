"""Finds a `worktreectl trust` that is handed to a program which would give it a terminal.

`trust` refuses a process that runs under an agent. But tmux, for one, runs its commands elsewhere,
so only the guard can see who sent them. Each such program has its own syntax for a command, so the
words are merely searched.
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


def embedded_trust_calls(program: str, arguments: Sequence[str]) -> list[list[str]]:
    """Return the words of each call of `worktreectl` in the arguments that has the word `trust`."""
    is_interpreter = _INTERPRETERS.fullmatch(program)
    if not (is_interpreter or _TERMINAL_PROGRAMS.fullmatch(program)):
        return []
    text = " ".join(arguments)
    if "trust" not in text or (is_interpreter and not _TERMINAL_LIBRARY.search(text)):
        return []
    words, calls = _WORD_OR_SEPARATOR.findall(text), []
    for start, word in enumerate(words, 1):
        if word.rpartition("/")[2] == "worktreectl":
            following = words[start : start + _MAX_WORDS_AFTER]
            end = next((at for at, each in enumerate(following) if each in ";&|\n"), None)
            if "trust" in following[:end]:
                calls.append(["worktreectl", *following[:end]])
    return calls
