"""This module finds the real command behind wrappers such as `env`, `sudo` and `timeout`.

A wrapper is a program that only runs another program. To support another wrapper, add it to
`_WRAPPERS`. A program that is not known at all is taken for a wrapper if `git` or `rm` is among its
arguments.
"""

import os
import re
import shlex
from dataclasses import dataclass, field

from worktreed.hooks.guard.shell.programs import (
    FORGE_PROGRAMS,
    JUDGED_PROGRAMS,
    READERS,
    SHELLS,
    WORKING_SUBCOMMANDS,
)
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
    **dict.fromkeys(("npx", "bunx", "npm exec", "pnpm exec", "yarn exec"), _Wrapper("-p")),
}
# These programs do not run their arguments, or run them on another machine or in a container. Many
# have a subcommand that is named `rm`.
_NOT_WRAPPERS = re.compile(
    r"ssh|scp|mosh|docker(-compose)?|podman|nerdctl|kubectl|oc|lxc|incus|vagrant|multipass|adb"
    r"|aws|gcloud|gsutil|az|s3cmd|rclone|mc|hdfs|hadoop|vercel|fly|heroku|helm|terraform|tofu"
    r"|apt(-get|-cache)?|dpkg|dnf|yum|apk|pacman|brew|pip[0-9.x]*|npm|pnpm|yarn|bun|cargo|gem|go"
    r"|python[0-9.]*|node|deno|ruby|php|java|make|just|task|pytest|tldr|info|whatis|apropos"
    r"|hg|svn|jj|sl|dvc|ollama|pass|tmux|screen|tar|zip|fd|logger|say|notify-send"
    r"|claude|codex|gemini|copilot|cd|wcd|pushd|eval|read|source|\.|true|false|:"
)


@dataclass(slots=True)
class Unwrapped:
    """The wrapped command, with the changes that its wrappers make to where and how it runs."""

    argv: list[str]
    # The wrappers change to these directories in turn, so each is relative to the one before.
    directories: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    # This is true if `xargs` adds words to the command that could not be worked out.
    has_unknown_input: bool = False


def unwrap(argv: list[str], input_words: list[str] | None = None) -> Unwrapped:
    """Strip every wrapper from the front of `argv`. If nothing would run, no words are left.

    `input_words` are the words on the command's stdin, if they are known.
    """
    found = Unwrapped(argv)
    while words := found.argv:
        name = os.path.basename(words[0])
        if wrapper := _WRAPPERS.get(name):
            found.argv = _wrapped_command(name, wrapper, words[1:], found, input_words)
        elif wrapper := _WRAPPERS.get(f"{name} {''.join(words[1:2])}"):
            found.argv = _wrapped_command(name, wrapper, words[2:], found, input_words)
        elif name.startswith("git-") and name[4:] in (*WORKING_SUBCOMMANDS, "update-ref"):
            found.argv = ["git", name[4:], *words[1:]]
        elif start := _start_behind_unknown_wrapper(name, words):
            found.argv = words[start:]
        else:
            break
    return found


def _start_behind_unknown_wrapper(name: str, words: list[str]) -> int | None:
    """Return the position of the command that an unknown program seems to run, if there is one."""
    if (
        name in READERS
        or name in JUDGED_PROGRAMS
        or name in SHELLS
        or _NOT_WRAPPERS.fullmatch(name)
    ):
        return None
    for position, word in enumerate(words[1:-1], 1):
        program = os.path.basename(word) if word.startswith("/") else word
        is_script = program in SHELLS and re.fullmatch("-[a-z]*c", words[position + 1])
        if is_script or program in ("git", "rm", *FORGE_PROGRAMS):
            return position
        if _NOT_WRAPPERS.fullmatch(program) or program in ("echo", "grep", "rg", "man"):
            return None
    return None


def _wrapped_command(
    name: str, wrapper: _Wrapper, words: list[str], found: Unwrapped, input_words: list[str] | None
) -> list[str]:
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
    if name != "xargs" or not words:
        return words
    found.has_unknown_input = input_words is None
    added = [UNKNOWN] if input_words is None else input_words
    if not placeholder:
        return [*words, *added]
    inside_word = added[0] if len(added) == 1 else UNKNOWN
    return [
        each
        for word in words
        for each in (added if word == placeholder else [word.replace(placeholder, inside_word)])
    ]
