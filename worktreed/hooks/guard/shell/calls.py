"""The programs that a shell command runs, as far as the guard cares about them."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from worktreed.hooks.guard.shell.words import UNKNOWN

# git lets no alias take the name of one of its own commands, so these surely only read or add.
HARMLESS_SUBCOMMANDS = frozenset(
    "status diff log show fetch push branch rev-parse grep blame ls-files ls-tree cat-file "
    "rev-list diff-tree describe shortlog check-ignore merge-base for-each-ref show-ref".split()
)
# After one of these, a folder that is not there yet may be a checkout.
CHECKOUT_MAKERS = ("worktreectl", "gh", "cp", "tar")
JUDGED_PROGRAMS = ("git", "rm", "gh")

MAX_WORDS = 2000
_MAX_PATH_CHARS = 4096
_MAX_CALL_CHARS = 100_000
_MAX_CALLS = 200
# A call of `rm` is only noted, while one of git may need git to judge it.
_MAX_RM_CALLS = 2000
_MAX_FURTHER_CALLS = 50
_MAX_TOTAL_CHARS = 500_000
_GIT_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE")
TOO_MANY_WORDS = "a program in it has too many arguments"


@dataclass(frozen=True, slots=True)
class Call:
    argv: list[str]
    # None where that cannot be known.
    cwd: str | None
    env: Mapping[str, str]

    @property
    def program(self) -> str:
        return os.path.basename(self.argv[0])

    @property
    def form(self) -> tuple[str | None, ...]:
        """The same for two calls that differ only in the files that they name."""
        words = zip(["", *self.argv], self.argv, strict=False)
        options = (word for before, word in words if word[:1] == "-" or before == "-C")
        return self.cwd, self.program, *self.argv[1 : 1 + (self.program != "rm")], *options


@dataclass(slots=True)
class Reading:
    calls: list[Call] = field(default_factory=list)
    # Why some of the command was not read. These quote nothing of it, as it may hold a secret.
    gaps: list[str] = field(default_factory=list)


def moved_to(cwd: str | None, path: str) -> str | None:
    if UNKNOWN in path or (cwd is None and not path.startswith("/")):
        return None
    target = os.path.normpath(os.path.join(cwd or "/", path))
    return target if len(target) < _MAX_PATH_CHARS else None


def select_calls(calls: Iterable[Call], gaps: list[str]) -> Reading:
    """Those that bear on a decision, cut to a number and size that can be judged in time.

    Past the limit a call is kept only if its form is new, so that a long loop hides nothing
    different that comes after it.
    """
    reading, forms, chars, further = Reading([], list(gaps)), set(), 0, 0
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
                if call.form in forms or further >= _MAX_FURTHER_CALLS:
                    reading.gaps.append("it runs git or rm too many times")
                    continue
                further += 1
            forms.add(call.form)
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
    """A word that is longer than any path is a message, whose end makes no difference."""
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
