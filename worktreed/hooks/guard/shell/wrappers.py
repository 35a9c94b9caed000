"""This module finds the real command behind wrappers such as `env`, `sudo` and `timeout`.

A wrapper is a program that only runs another program. A `find` that deletes is handled here too, by
treating it as `rm -r`. To support another wrapper, add it to `_WRAPPERS`.
"""

import os
import re
import shlex
from dataclasses import dataclass, field
from itertools import pairwise, takewhile

from worktreed.hooks.guard.shell.words import UNKNOWN

_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=.*", re.DOTALL)


@dataclass(frozen=True, slots=True)
class _Wrapper:
    """A wrapper's arguments. Each string lists options, separated by spaces."""

    # These options take a value.
    value_options: str = ""
    # This many words come between the options and the wrapped command.
    operands: int = 0
    # The value of one of these options is the directory that the command runs in.
    chdir_options: str = ""
    # With one of these options, the wrapper runs nothing.
    no_run_options: str = "--help --version"


_WRAPPERS = {
    "env": _Wrapper("-u --unset -C --chdir -S --split-string", 0, "-C --chdir"),
    "sudo": _Wrapper(
        "-u --user -g --group -h --host -p --prompt -C -D --chdir -R -r -t -T -U",
        chdir_options="-D --chdir",
        no_run_options="-l --list -e --edit -v --help",
    ),
    "doas": _Wrapper("-u -C"),
    "command": _Wrapper(no_run_options="-v -V"),
    "builtin": _Wrapper(),
    "exec": _Wrapper("-a"),
    "time": _Wrapper("-f --format -o --output"),
    # The grammar reads `time { a; }` as a command with `{` for an argument.
    "{": _Wrapper(),
    "nohup": _Wrapper(),
    "setsid": _Wrapper(),
    "nice": _Wrapper("-n --adjustment"),
    "ionice": _Wrapper("-c -n"),
    "stdbuf": _Wrapper("-i -o -e"),
    "timeout": _Wrapper("-s --signal -k --kill-after", 1),
    "flock": _Wrapper("-w --timeout -E", 1),
    "xargs": _Wrapper("-a -d -E -I -L -n -P -s"),
    "direnv exec": _Wrapper(operands=1),
    "uv run": _Wrapper("--with --python -p --directory --project", 0, "--directory"),
    "poetry run": _Wrapper(),
    "bundle exec": _Wrapper(),
}


@dataclass(slots=True)
class Unwrapped:
    """The wrapped command, with the changes that its wrappers make to where and how it runs."""

    argv: list[str]
    # The wrappers change to these directories in turn, so each is relative to the one before.
    directories: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)


def unwrap(argv: list[str]) -> Unwrapped:
    """Strip every wrapper from the front of `argv`. If nothing would run, no words are left."""
    found = Unwrapped(argv)
    while words := found.argv:
        name = os.path.basename(words[0])
        if wrapper := _WRAPPERS.get(name):
            found.argv = _wrapped_command(name, wrapper, words[1:], found)
        elif wrapper := _WRAPPERS.get(f"{name} {''.join(words[1:2])}"):
            found.argv = _wrapped_command(name, wrapper, words[2:], found)
        elif name == "find" and _find_deletes(words):
            starts = [word for word in words[1:] if word not in ("-H", "-L", "-P")]
            folders = takewhile(lambda word: not word.startswith(("-", "(", "!")), starts)
            found.argv = ["rm", "-r", "--", *(list(folders) or ["."])]
        else:
            break
    return found


def _find_deletes(find_words: list[str]) -> bool:
    """Return whether this `find` command deletes files.

    Which files it selects is not worked out, so everything in its folders counts as at risk.
    """
    return "-delete" in find_words or any(
        action in ("-exec", "-execdir") and os.path.basename(program) == "rm"
        for action, program in pairwise(find_words)
    )


def _wrapped_command(name: str, wrapper: _Wrapper, words: list[str], found: Unwrapped) -> list[str]:
    """Return the command that one wrapper runs, and add its directory and variables to `found`."""
    placeholder = None
    while words and words[0].startswith("-"):
        word, *words = words
        if word == "--":
            break
        option, joined, value = (
            word.partition("=") if word[:2] == "--" else (word[:2], word[2:], word[2:])
        )
        if option in wrapper.no_run_options.split():
            return []
        if option in wrapper.value_options.split() and not joined:
            value, *words = words or [""]
        if option in wrapper.chdir_options.split():
            found.directories.append(value)
        elif name == "env" and option in ("-S", "--split-string"):
            words = shlex.split(value) + words
        elif name == "xargs" and option == "-I":
            placeholder = value
    words = words[wrapper.operands :]
    while name in ("env", "sudo") and words and _ASSIGNMENT.fullmatch(words[0]):
        variable, _, found.env[variable] = words.pop(0).partition("=")
    if name == "xargs" and words:
        return (
            [w.replace(placeholder, UNKNOWN) for w in words] if placeholder else [*words, UNKNOWN]
        )
    return words
