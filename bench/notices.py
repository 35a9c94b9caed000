"""The hooks that look for conflicts and that mark a turn, beside that for a harmless command."""

import contextlib
import itertools
import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench import trees
from bench.guard import READING
from bench.rig import CTL, STATUS, Rig, require
from bench.table import Row, Samples, adds_at_most, in_turns, p50, timed
from bench.trees import file_name

WORKTREES, FILES = 20, 10_000
_ROUNDS = 61
_MAX_EXTRA_MS, _MAX_EXTRA_FOR_PROMPT_MS = 5, 10
_DIRTY_FILES = 50
# Only the session changes the first file. Another worktree changes the first line of the second.
_OWN_FILE, _SHARED_FILE = file_name(100), file_name(5000)


class Session:
    """An agent's session in one worktree, whose hooks run as the agent would run them."""

    def __init__(self, rig: Rig, tree: Path) -> None:
        self.rig, self.tree = rig, tree
        self._numbers = itertools.count()

    def hook(self, name: str, **fields: object) -> bytes:
        event = {"hook_event_name": name, "session_id": "bench", "cwd": str(self.tree), **fields}
        return self.rig.run(self.tree, CTL, "hook", "claude", stdin=json.dumps(event).encode())

    def time_hook(self, name: str, expected: str = "", **fields: object) -> Samples:
        """The answer has to contain `expected`, or to be empty if nothing is expected."""
        answers = []
        samples = timed(lambda: answers.append(self.hook(name, **fields).decode()))
        is_right = json.dumps(expected)[1:-1] in answers[0] if expected else not answers[0]
        require(is_right, f"{name} was answered with {answers[0]!r}")
        return samples

    def _call(self, tool: str, **tool_input: str) -> dict[str, object]:
        call_id = f"call-{next(self._numbers)}"
        return {"tool_name": tool, "tool_input": tool_input, "tool_use_id": call_id}

    def time_harmless_command(self) -> Samples:
        call = self._call("Bash", command=READING)
        self.rig.call("daemon.settle")
        samples = self.time_hook("PreToolUse", "", **call)
        self.hook("PostToolUse", **call)
        return samples

    def _with_new_line(self, name: str, line: int) -> str:
        lines = self.rig.run(self.tree, "git", "show", f"HEAD:{name}").decode().splitlines()
        lines[line - 1] = f"edit {next(self._numbers)}"
        return "\n".join([*lines, ""])

    def time_edit(self, name: str, line: int, expected: str = "") -> Samples:
        """Change one line of the committed file, and time the hook after that edit."""
        content = self._with_new_line(name, line)
        call = self._call("Write", file_path=str(self.tree / name), content=content)
        self.hook("PreToolUse", **call)
        self.rig.call("daemon.settle")
        (self.tree / name).write_text(content)
        return self.time_hook("PostToolUse", expected, **call)

    def time_precheck_after_edit(self) -> Samples:
        content = self._with_new_line(_OWN_FILE, 1)
        self.rig.call("daemon.settle")
        (self.tree / _OWN_FILE).write_text(content)
        return self.rig.time_precheck(self.tree)


@contextlib.contextmanager
def session_among_worktrees(rig: Rig) -> Iterator[Session]:
    """Yield a session with a warm daemon. Every linked worktree has changes of its own."""
    _main, tree, other, *_ = trees.with_worktrees(rig, WORKTREES + 1, FILES)
    shared = other / _SHARED_FILE
    shared.write_text("theirs\n" + shared.read_text().partition("\n")[2])
    try:
        with rig.new_daemon():
            session = Session(rig, tree)
            session.hook("SessionStart")
            rig.warm("status", tree)
            yield session
            session.hook("SessionEnd")
    finally:
        for each in (tree, other):
            rig.run(each, "git", "checkout", "-q", "--", "d*")
            rig.run(each, "git", "clean", "-qfd")
        rig.refresh_index(tree, other)


def measure(rig: Rig, sizes: list[int], real: bool) -> Iterator[Row]:
    with session_among_worktrees(rig) as session:
        yield from _after_edits(rig, session)
        yield _prompt(rig, session)


def _prompt(rig: Rig, session: Session) -> Row:
    dirty = [file_name(number * 97) for number in range(1, _DIRTY_FILES + 1)]
    for name in dirty:
        (session.tree / name).write_text(f"edited {name}\n")

    def time_prompt() -> Samples:
        rig.call("daemon.settle")
        samples = session.time_hook("UserPromptSubmit", prompt="go on")
        session.hook("Stop")
        return samples

    harmless, prompts = in_turns(_ROUNDS, session.time_harmless_command, time_prompt)
    rig.run(session.tree, "git", "checkout", "-q", "--", *dirty)
    rewound = rig.call("rewind", path=session.tree)
    require(rewound["restored"] == sorted(dirty), "the rewind to the last prompt")
    work = f"hook for a prompt, which marks a turn, {_DIRTY_FILES} changed files"
    return adds_at_most(work, prompts, "a harmless hook", harmless, _MAX_EXTRA_FOR_PROMPT_MS)


def _after_edits(rig: Rig, session: Session) -> Iterator[Row]:
    overlaps: Samples = []

    def time_conflict() -> Samples:
        # The clean overlap resolves the last round's conflict, so each round gives a notice.
        overlaps.extend(session.time_edit(_SHARED_FILE, 20))
        return session.time_edit(_SHARED_FILE, 1, f'worktree "w2": "{_SHARED_FILE}" line 1.')

    harmless, precheck, git, alone, conflicts = in_turns(
        _ROUNDS,
        session.time_harmless_command,
        session.time_precheck_after_edit,
        lambda: rig.hyperfine(session.tree, STATUS, 1)[0],
        partial(session.time_edit, _OWN_FILE, 1),
        time_conflict,
    )
    allowed = [p50(harmless) + p50(precheck)]
    work = f"hook after an edit that no one else makes, {WORKTREES} worktrees of {FILES:,} files"
    yield adds_at_most(work, alone, "a harmless hook and `precheck`", allowed, _MAX_EXTRA_MS)
    peer, allowed = "those two and `git status`", [allowed[0] + p50(git)]
    for outcome, samples in (("without a conflict", overlaps), ("with a notice", conflicts)):
        work = f"the same, if another worktree changes that file, {outcome}"
        yield adds_at_most(work, samples, peer, allowed, _MAX_EXTRA_MS)
