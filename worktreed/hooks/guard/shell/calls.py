"""This module defines the result of reading a shell command: a list of calls of programs.

It also filters that list down to the calls that matter to the guard, and limits their number and
size so that they can be judged before the hook's time runs out.
"""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from worktreed.hooks.guard.shell.check_setting import (
    changes_check_setting,
    variables_overriding_check,
)
from worktreed.hooks.guard.shell.own_terminals import embedded_calls_for_people
from worktreed.hooks.guard.shell.patterns import Pattern
from worktreed.hooks.guard.shell.programs import (
    ARCHIVE_PROGRAMS,
    FILE_PROGRAMS,
    JUDGED_PROGRAMS,
    only_reads,
)
from worktreed.hooks.guard.shell.words import UNKNOWN

MAX_WORDS = 2000
_MAX_PATH_CHARS = 4096
_MAX_SHOWN_CHARS = 120
_MAX_CALL_CHARS = 100_000
_MAX_CALLS = 200
# More calls of file programs are allowed, because they are judged together, while judging a call of
# git may need to run git.
_MAX_FILE_CALLS = 2000
_MAX_WORK_DIRECTORIES = 200
_MAX_EXTRA_CALLS = 50
_MAX_TOTAL_CHARS = 500_000
_GIT_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
TOO_MANY_WORDS = "a program in it has too many arguments"


@dataclass(frozen=True, slots=True)
class Call:
    """One run of a program, with its words expanded and its wrappers removed."""

    argv: list[str]
    # This is None if the directory cannot be worked out.
    cwd: str | None
    env: Mapping[str, str]
    # The shell would expand these words of `argv` to the paths that they match.
    patterns: list[str] = field(default_factory=list)

    @property
    def program(self) -> str:
        name = os.path.basename(self.argv[0])
        # The Python client has a name of its own, and does all that `worktreectl` does.
        return "worktreectl" if name == "worktreectl-python" else name

    @property
    def display_text(self) -> str:
        """Return the call as it is quoted in messages and in a snapshot's reason."""
        text = " ".join([self.program, *self.argv[1:_MAX_SHOWN_CHARS]]).replace(UNKNOWN, "...")
        return text if len(text) <= _MAX_SHOWN_CHARS else text[:_MAX_SHOWN_CHARS] + "..."

    @property
    def signature(self) -> tuple[str | None, ...]:
        """Return a key that is equal for two calls that differ only in the files that they name."""
        words = zip(["", *self.argv], self.argv, strict=False)
        options = (word for before, word in words if word[:1] == "-" or before == "-C")
        subcommand = [] if self.program in FILE_PROGRAMS else self.argv[1:2]
        return self.cwd, self.program, *subcommand, *options


@dataclass(slots=True)
class Reading:
    """The calls that were found in one shell command."""

    # These are the calls of judged programs, and of those that make folders.
    calls: list[Call] = field(default_factory=list)
    # In these directories, the command runs a program that may change any file.
    work_directories: list[str] = field(default_factory=list)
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
    reading, signatures, chars, extra_calls = Reading(gaps=list(gaps)), set(), 0, 0
    counts: Counter[bool] = Counter()
    directories: dict[str | None, None] = {}
    for call in _with_embedded_calls(calls):
        if call.program in ("mkdir", *ARCHIVE_PROGRAMS):
            maker = Call([call.program], None, {})
            reading.calls += [] if maker in reading.calls else [maker]
        program, arguments = call.program, call.argv[1:]
        if only_reads(program, arguments) and not changes_check_setting(program, arguments):
            continue
        if call.program not in JUDGED_PROGRAMS:
            directories[call.cwd] = None
            continue
        call, is_file_call = _shortened(call, reading.gaps), call.program in FILE_PROGRAMS
        # A script may well append to one file in thousands of lines.
        if is_file_call and reading.calls[-1:] == [call]:
            continue
        chars += sum(map(len, call.argv)) + len(call.cwd or "")
        counts[is_file_call] += 1
        max_calls = _MAX_FILE_CALLS if is_file_call else _MAX_CALLS
        if counts[is_file_call] > max_calls or chars > _MAX_TOTAL_CHARS:
            if call.signature in signatures or extra_calls >= _MAX_EXTRA_CALLS:
                reading.gaps.append("it runs git, or changes files, too many times")
                continue
            extra_calls += 1
        signatures.add(call.signature)
        reading.calls.append(call)
    reading.work_directories = list(filter(None, directories))[:_MAX_WORK_DIRECTORIES]
    reading.gaps = list(dict.fromkeys(reading.gaps))
    return reading


def _with_embedded_calls(calls: Iterable[Call]) -> Iterator[Call]:
    for call in calls:
        yield call
        for argv in embedded_calls_for_people(call.program, call.argv[1:]):
            yield Call(argv, call.cwd, {})


def _shortened(call: Call, gaps: list[str]) -> Call:
    """Return the call with its words cut to a safe size, and only git's own variables.

    A word that is longer than any path is a message, so its end makes no difference.
    """
    argv, chars = [], 0
    for word in call.argv:
        argv.append(str(word)[:_MAX_PATH_CHARS])
        chars += len(argv[-1])
        if chars > _MAX_CALL_CHARS:
            argv.append(UNKNOWN)
            gaps.append(TOO_MANY_WORDS)
            break
    names = [*_GIT_VARIABLES, *variables_overriding_check(call.env)[:1]]
    env = {name: call.env[name][:_MAX_PATH_CHARS] for name in names if name in call.env}
    words = zip(call.argv, argv, strict=False)
    return Call(argv, call.cwd, env, [str(short) for word, short in words if type(word) is Pattern])
