"""Programs that only run another, such as `env`, `sudo` and a `find` that deletes."""

import os
import re
import shlex
from dataclasses import dataclass, field
from itertools import pairwise, takewhile

from worktreed.hooks.guard.shell.words import UNKNOWN

_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=.*", re.DOTALL)


@dataclass(frozen=True, slots=True)
class _Wrapper:
    # The options that take a value.
    valued: str = ""
    # The words between the options and the command.
    operands: int = 0
    changes_directory: str = ""
    # With one of these, it runs nothing.
    inert: str = "--help --version"


_WRAPPERS = {
    "env": _Wrapper("-u --unset -C --chdir -S --split-string", 0, "-C --chdir"),
    "sudo": _Wrapper(
        "-u --user -g --group -h --host -p --prompt -C -D --chdir -R -r -t -T -U",
        changes_directory="-D --chdir",
        inert="-l --list -e --edit -v --help",
    ),
    "doas": _Wrapper("-u -C"),
    "command": _Wrapper(inert="-v -V"),
    "builtin": _Wrapper(),
    "exec": _Wrapper("-a"),
    "time": _Wrapper("-f --format -o --output"),
    # As the grammar reads `time { a; }`.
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
    argv: list[str]
    # Each counts from the one before.
    directories: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)


def unwrap(argv: list[str]) -> Unwrapped:
    found = Unwrapped(argv)
    while words := found.argv:
        name = os.path.basename(words[0])
        if wrapper := _WRAPPERS.get(name):
            found.argv = _inner(name, wrapper, words[1:], found)
        elif wrapper := _WRAPPERS.get(f"{name} {''.join(words[1:2])}"):
            found.argv = _inner(name, wrapper, words[2:], found)
        elif name == "find" and _deletes(words):
            starts = [word for word in words[1:] if word not in ("-H", "-L", "-P")]
            folders = takewhile(lambda word: not word.startswith(("-", "(", "!")), starts)
            found.argv = ["rm", "-r", "--", *(list(folders) or ["."])]
        else:
            break
    return found


def _deletes(find_words: list[str]) -> bool:
    """Which files it picks is not worked out, so all beneath its folders count as threatened."""
    return "-delete" in find_words or any(
        action in ("-exec", "-execdir") and os.path.basename(program) == "rm"
        for action, program in pairwise(find_words)
    )


def _inner(name: str, wrapper: _Wrapper, words: list[str], found: Unwrapped) -> list[str]:
    placeholder = None
    while words and words[0].startswith("-"):
        word, *words = words
        if word == "--":
            break
        option, joined, value = (
            word.partition("=") if word[:2] == "--" else (word[:2], word[2:], word[2:])
        )
        if option in wrapper.inert.split():
            return []
        if option in wrapper.valued.split() and not joined:
            value, *words = words or [""]
        if option in wrapper.changes_directory.split():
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
