"""This module defines the result of reading a shell command: a list of calls of programs.

It also filters that list down to the calls that matter to the guard, and limits their number and
size so that they can be judged before the hook's time runs out.
"""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from worktreed.hooks.guard.shell.words import UNKNOWN

# These subcommands only read or add. That is certain, because git lets no alias take the name of
# one of its own commands.
HARMLESS_SUBCOMMANDS = frozenset(
    "status diff log show fetch push branch rev-parse grep blame ls-files ls-tree cat-file "
    "rev-list diff-tree describe shortlog check-ignore merge-base for-each-ref show-ref".split()
)
# After one of these programs has run, a folder that does not exist yet may be a checkout.
CHECKOUT_MAKERS = ("worktreectl", "gh", "cp", "tar")
JUDGED_PROGRAMS = ("git", "rm", "gh")

MAX_WORDS = 2000
_MAX_PATH_CHARS = 4096
_MAX_CALL_CHARS = 100_000
_MAX_CALLS = 200
# More calls of `rm` are allowed, because they are only noted, while judging a call of git may need
# to run git.
_MAX_RM_CALLS = 2000
_MAX_EXTRA_CALLS = 50
_MAX_TOTAL_CHARS = 500_000
_GIT_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE")
TOO_MANY_WORDS = "a program in it has too many arguments"


@dataclass(frozen=True, slots=True)
class Call:
    """One run of a program, with its words expanded and its wrappers removed."""

    argv: list[str]
    # This is None if the directory cannot be worked out.
    cwd: str | None
    env: Mapping[str, str]

    @property
    def program(self) -> str:
        return os.path.basename(self.argv[0])

    @property
    def signature(self) -> tuple[str | None, ...]:
        """Return a key that is equal for two calls that differ only in the files that they name."""
        words = zip(["", *self.argv], self.argv, strict=False)
        options = (word for before, word in words if word[:1] == "-" or before == "-C")
        subcommand = [] if self.program == "rm" else self.argv[1:2]
        return self.cwd, self.program, *subcommand, *options


@dataclass(slots=True)
class Reading:
    """The calls that were found in one shell command."""

    calls: list[Call] = field(default_factory=list)
    # Each gap says why part of the command was not read. A gap quotes nothing from the command,
    # because the command may hold a secret.
    gaps: list[str] = field(default_factory=list)


def directory_after_cd(cwd: str | None, path: str) -> str | None:
    """Return the directory after `cd path` from `cwd`, or None if it cannot be worked out."""
    if UNKNOWN in path or (cwd is None and not path.startswith("/")):
        return None
    target = os.path.normpath(os.path.join(cwd or "/", path))
    return target if len(target) < _MAX_PATH_CHARS else None


def select_calls(calls: Iterable[Call], gaps: list[str]) -> Reading:
    """Keep the calls that affect a decision, cut to a number and size that can be judged in time.

    Past the limit, a call is kept only if its signature is new, so that a long loop does not hide a
    different command that follows it.
    """
    reading, signatures, chars, extra_calls = Reading([], list(gaps)), set(), 0, 0
    counts: Counter[str] = Counter()
    for call in calls:
        if call.program in ("mkdir", *CHECKOUT_MAKERS) and call.program not in JUDGED_PROGRAMS:
            call = Call([call.program], None, {})
            if call not in reading.calls:
                reading.calls.append(call)
        elif call.program in JUDGED_PROGRAMS and not _is_surely_harmless(call):
            call = _shortened(call, reading.gaps)
            chars += sum(map(len, call.argv)) + len(call.cwd or "")
            counts[call.program] += 1
            max_calls = _MAX_RM_CALLS if call.program == "rm" else _MAX_CALLS
            if counts[call.program] > max_calls or chars > _MAX_TOTAL_CHARS:
                if call.signature in signatures or extra_calls >= _MAX_EXTRA_CALLS:
                    reading.gaps.append("it runs git or rm too many times")
                    continue
                extra_calls += 1
            signatures.add(call.signature)
            reading.calls.append(call)
    reading.gaps = list(dict.fromkeys(reading.gaps))
    return reading


def _is_surely_harmless(call: Call) -> bool:
    words = iter(call.argv[1:] if call.program == "git" else ())
    for word in words:
        if word in ("-C", "-c"):
            next(words, None)
        elif word not in ("--no-pager", "-P", "--no-optional-locks"):
            return word in HARMLESS_SUBCOMMANDS
    return False


def _shortened(call: Call, gaps: list[str]) -> Call:
    """Return the call with its words cut to a safe size, and only git's own variables.

    A word that is longer than any path is a message, so its end makes no difference.
    """
    argv, chars = [], 0
    for word in call.argv:
        argv.append(word[:_MAX_PATH_CHARS])
        chars += len(argv[-1])
        if chars > _MAX_CALL_CHARS:
            argv.append(UNKNOWN)
            gaps.append(TOO_MANY_WORDS)
            break
    env = {name: call.env[name][:_MAX_PATH_CHARS] for name in _GIT_VARIABLES if name in call.env}
    return Call(argv, call.cwd, env)
