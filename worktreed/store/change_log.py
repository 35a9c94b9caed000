"""The change log says what each named change did, so that `undo @12` can take back exactly that.

It is one file, `<git dir>/worktreed/changes.json`. A change has a number and a list of steps, one
for each worktree. A step is written just before it is carried out, so a recorded step may never
have happened: whoever reads one must compare it with the repository. The log also holds the last
number that was given out, which outlives its change, so that no name is ever used again.
"""

import contextlib
import os
import re
from collections.abc import Callable, Iterator

import msgspec

from worktreed.base.atomic_write import sync_to_disk, write_own_file
from worktreed.base.clock_jumps import ClockSetting
from worktreed.base.errors import operational_failure
from worktreed.base.locks import folder_lock
from worktreed.base.paths import read_text
from worktreed.base.tasks import read_in_thread
from worktreed.base.wire import Model, to_json
from worktreed.git.runner import Git
from worktreed.store.formats import parse_versioned
from worktreed.tracking import cache_topics
from worktreed.tracking.repo import Repo

FORMAT = 1
_MAX_BYTES = 1 << 30
_NAME = re.compile(r"@([1-9][0-9]{0,17})")


# The tags of the three kinds of step are stored, so a tag must never change.
class Landed(Model, tag="Landed"):
    """A landing, which moves the branch `into` from `before` to `after`."""

    id: str
    branch: str | None
    git_dir: str
    # This is the commit that the worktree was at.
    head: str
    into: str
    before: str
    # The landing was built on this commit, which is ahead of `before` if the upstream was.
    onto: str
    after: str
    pushed: bool
    undone: bool = False


class Synced(Model, tag="Synced"):
    """A sync, which moves a worktree and its branch from `before` to `after`."""

    id: str
    branch: str | None
    git_dir: str
    before: str
    after: str
    undone: bool = False


class Removed(Model, tag="Removed"):
    """A removal by `remove` or `cleanup`. The worktree's trash entry has the change's name."""

    id: str
    git_dir: str
    undone: bool = False


Step = Landed | Synced | Removed


def is_step_of(step: Step, admin_name: str) -> bool:
    """Return whether the step's worktree had the admin directory `.git/worktrees/<admin_name>`."""
    return step.git_dir.endswith(f"/worktrees/{admin_name}")


class LoggedChange(Model, kw_only=True):
    """One run of `remove`, `cleanup`, `land` or `sync`."""

    number: int
    # This is the random id that the running command knows itself by (see `ChangeContext.batch`).
    batch: str
    command: str
    # This is the time of the latest step.
    made_at: int
    clock: ClockSetting
    steps: list[Step]

    @property
    def name(self) -> str:
        return f"@{self.number}"

    @property
    def is_undone(self) -> bool:
        return all(step.undone for step in self.steps)

    @property
    def corrected_made_at(self) -> float:
        """Return the time of the change, corrected for any change to the system clock since."""
        return self.made_at + self.clock.jump_since()


class ChangeHistory(Model, kw_only=True):
    """The content of the log. The oldest change comes first."""

    format: int = FORMAT
    last_number: int = 0
    changes: list[LoggedChange] = []  # noqa: RUF012

    def named(self, name: str) -> LoggedChange | None:
        return next((each for each in self.changes if each.name == name), None)


def number_of(name: str) -> int | None:
    """Return 12 for `@12`, and None for text that does not have the form of a change's name."""
    return int(found[1]) if (found := _NAME.fullmatch(name)) else None


class ChangeLog:
    """This class reads and writes one repository's log. Its methods do blocking I/O."""

    def __init__(self, common_dir: str) -> None:
        self._common_dir = common_dir
        self._store = f"{common_dir}/{cache_topics.STORE_DIRECTORY}"
        # The file is directly in the store's folder, because the daemon watches no deeper.
        self.path = f"{self._store}/changes.json"
        # This folder has a numbered folder for each change that keeps git-lfs objects.
        self.directory = f"{self._store}/changes"

    def read(self) -> ChangeHistory:
        if (text := read_text(self.path, _MAX_BYTES)) is None:
            return ChangeHistory()
        try:
            history = parse_versioned(self.path, text, ChangeHistory, FORMAT)
        except ValueError as error:
            raise operational_failure(
                f"{self.path} is damaged: {error}",
                "move it aside: earlier landings and syncs can then no longer be undone, but the "
                "trash is kept",
            ) from None
        return _with_git_dirs(history, lambda dir: os.path.normpath(f"{self._common_dir}/{dir}"))

    @contextlib.contextmanager
    def editing(self) -> Iterator[ChangeHistory]:
        """Yield the log's content, and save it afterwards so that it survives a power cut."""
        os.makedirs(self.directory, exist_ok=True)
        with folder_lock(self.directory):
            yield (history := self.read())
            # Relative paths stay right when the repository is moved.
            stored = _with_git_dirs(history, self._relative)
            write_own_file(self.path, to_json(stored).encode() + b"\n")
            sync_to_disk(self._store)

    def _relative(self, git_dir: str) -> str:
        return "." if git_dir == self._common_dir else git_dir.removeprefix(f"{self._common_dir}/")


def _with_git_dirs(history: ChangeHistory, convert: Callable[[str], str]) -> ChangeHistory:
    replace = msgspec.structs.replace
    changes = [
        replace(each, steps=[replace(step, git_dir=convert(step.git_dir)) for step in each.steps])
        for each in history.changes
    ]
    return replace(history, changes=changes)


async def _read_replacements(_git: Git, common_dir: str) -> tuple[tuple[str, str], ...]:
    history = await read_in_thread(ChangeLog(common_dir).read)
    pairs = (
        (step.head if isinstance(step, Landed) else step.before, step.after)
        for each in history.changes
        for step in each.steps
        if not (isinstance(step, Removed) or step.undone)
    )
    return tuple(dict.fromkeys((old, new) for old, new in pairs if old != new))


async def replacements_of(repo: Repo) -> tuple[tuple[str, str], ...]:
    """Return each tip that a landing or sync replaced, with the commit that took its place.

    The oldest comes first, and steps that were undone are left out. A step may never have happened,
    so a pair counts only where its second commit is found. Either commit may no longer exist.
    """
    return await repo.cached_by_topics(cache_topics.STORE, _read_replacements, repo.here.common_dir)
