"""Runs `git status` and parses its output into typed values.

The result differs from git's in one way: it leaves out the placeholder files of Claude Code's
sandbox (see sandbox_placeholders.py).
"""

import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import msgspec

from worktreed.base.programs import ProgramResult
from worktreed.base.tasks import read_in_thread, run_both
from worktreed.git.location import Location
from worktreed.git.runner import ANY_STATUS, Git, split_nul
from worktreed.git.sandbox_placeholders import is_placeholder_on_disk, may_hold_placeholders

# This gives the number of space-separated fields before the path, for each kind of porcelain v2
# entry.
_FIELDS_BEFORE_PATH = {"1": 8, "2": 9, "u": 10, "?": 1, "!": 1}
_STATUS = ("status", "--porcelain=v2", "--branch", "-z")
# The clock that stamps files lags the system's clock by up to one tick of the kernel.
_FILE_CLOCK_LAG_NS = 20_000_000


class StatusEntry(msgspec.Struct, frozen=True, gc=False):
    """One path that `git status` lists. Only this class knows the layout of git's text."""

    # The fields that porcelain v2 prints before the path, such as `1 .M N... 100644 ...`. They stay
    # in one string, because a status can have hundreds of thousands of entries.
    fields: str
    # The path is relative to the worktree's root. An untracked or ignored folder ends in a slash.
    path: str
    # This is the path that the file was renamed or copied from.
    origin: str | None = None

    @classmethod
    def untracked(cls, path: str) -> "StatusEntry":
        return cls("?", path)

    @property
    def is_untracked(self) -> bool:
        return self.fields == "?"

    @property
    def is_ignored(self) -> bool:
        return self.fields == "!"

    @property
    def is_tracked(self) -> bool:
        return self.fields[0] in "12u"

    @property
    def is_conflicted(self) -> bool:
        return self.fields[0] == "u"

    @property
    def staged_change(self) -> str:
        """git's letter for how the index differs from HEAD, such as `M`, or empty if it does not.

        In a conflict the letter says what our side did.
        """
        return self.fields[2:3].strip(".")

    @property
    def unstaged_change(self) -> str:
        """git's letter for how the file differs from the index, or empty if it does not.

        In a conflict the letter says what their side did.
        """
        return self.fields[3:4].strip(".")

    @property
    def is_submodule(self) -> bool:
        return self.fields[5:6] == "S"

    @property
    def is_tracked_file(self) -> bool:
        """Whether it is tracked and is not a submodule."""
        return self.fields[5:6] == "N"

    @property
    def submodule_has_moved(self) -> bool:
        """Whether it is a submodule that is on another commit than the index records."""
        return self.fields[5:7] == "SC"

    @property
    def committed_blob(self) -> str:
        """What HEAD holds for a tracked path, or empty if HEAD lacks it or it is in conflict."""
        blob = "" if self.is_conflicted else self.fields.split(" ")[6]
        return blob if blob.strip("0") else ""

    @property
    def staged_mode_and_blob(self) -> tuple[int, str]:
        """What the index holds for a tracked path that is not in conflict."""
        fields = self.fields.split(" ")
        return int(fields[4], 8), fields[7]


@dataclass(frozen=True, slots=True)
class Status:
    """What `git status` reports for a checkout.

    `head` is None before the first commit, and `branch` is None when HEAD is detached. `ahead` and
    `behind` count commits relative to the upstream.
    """

    head: str | None
    branch: str | None
    upstream: str | None
    upstream_gone: bool
    ahead: int
    behind: int
    # There is one entry for each line of `git status --porcelain`, in git's order.
    entries: tuple[StatusEntry, ...]

    @property
    def dirty_count(self) -> int:
        return len(self.entries)

    def renames_and_intents_to_add(self) -> list[StatusEntry]:
        """Return the entries that git has paired, or may pair, with a deleted file."""
        # This reads the letter directly, because it runs over every entry after every edit.
        found = [entry for entry in self.entries if entry.origin or entry.fields[3:4] == "A"]
        return [entry for entry in found if not entry.is_conflicted]


async def read_status(
    git: Git,
    location: Location,
    *options: str,
    config: Mapping[str, str] = {},
    env: Mapping[str, str] = {},
    pass_fds: Sequence[int] = (),
) -> Status:
    root, began_ns = location.require_root(), time.time_ns() - _FILE_CLOCK_LAG_NS
    read = partial(git.read, location, config=config, env=env, pass_fds=pass_fds)
    return await _parse(await read(*_STATUS, *options), read, root, began_ns)


async def read_status_while_locating(
    git: Git, path: str, locate: Callable[[], Awaitable[Location]]
) -> Status | None:
    """Return the status of the checkout that `path` is in, without waiting for `locate` first.

    git finds the checkout by itself, so it makes its usual check of who owns the repository. Return
    None if git fails. `read_status` then gives the reason.
    """
    began_ns = time.time_ns() - _FILE_CLOCK_LAG_NS
    result, location = await run_both(partial(git.read, path, *_STATUS, ok=ANY_STATUS), locate)
    if result.status or not location.root:
        return None
    return await _parse(result, partial(git.read, location), location.root, began_ns)


async def _parse(
    result: ProgramResult, read: Callable[..., Awaitable[ProgramResult]], root: str, began_ns: int
) -> Status:
    headers: dict[str, str] = {}
    entries = []
    # Each field is freed as it is parsed, so that a long status is never in memory twice.
    unparsed = split_nul(result.stdout)[::-1]
    fields = (unparsed.pop() for _ in range(len(unparsed)))
    for field in fields:
        if field[0] == "#":
            name, _, value = field[2:].partition(" ")
            headers[name] = value
        else:
            path = field.split(" ", _FIELDS_BEFORE_PATH[field[0]])[-1]
            origin = next(fields) if field[0] == "2" else None
            entries.append(StatusEntry(field[: -len(path) - 1], path, origin))
    ahead, behind = headers.get("branch.ab", "+0 -0").split()
    branch, upstream = headers["branch.head"], headers.get("branch.upstream")
    has_commit = headers["branch.oid"] != "(initial)"
    return Status(
        head=headers["branch.oid"] if has_commit else None,
        branch=None if branch == "(detached)" else branch,
        upstream=upstream,
        upstream_gone=has_commit and upstream is not None and "branch.ab" not in headers,
        ahead=int(ahead),
        behind=-int(behind),
        entries=tuple(await _without_placeholders(read, root, entries, began_ns)),
    )


async def _without_placeholders(
    read: Callable[..., Awaitable[ProgramResult]],
    root: str,
    entries: list[StatusEntry],
    began_ns: int,
) -> list[StatusEntry]:
    """Leave out each placeholder, and each untracked folder that git lists only because of them."""
    # git lists untracked and ignored paths last.
    if not entries or entries[-1].is_tracked:
        return entries

    def find_files_and_folders() -> tuple[set[str], list[str]]:
        files, folders = set(), []
        for entry in entries:
            if entry.is_tracked:
                continue
            if entry.path[-1] != "/":
                if is_placeholder_on_disk(root, entry.path):
                    files.add(entry.path)
            elif entry.is_untracked and may_hold_placeholders(root, entry.path, began_ns):
                folders.append(entry.path)
        return files, folders

    def are_all_placeholders(paths: list[str]) -> bool:
        return all(is_placeholder_on_disk(root, path) for path in paths)

    left_out, folders = await read_in_thread(find_files_and_folders)
    for folder in folders:
        # Only git can tell which of the folder's other files are ignored.
        inside = await read(
            "ls-files", "-z", "-o", "--exclude-standard", "--", f":(literal){folder}"
        )
        if await read_in_thread(are_all_placeholders, split_nul(inside.stdout)):
            left_out.add(folder)
    if not left_out:
        return entries
    return [entry for entry in entries if entry.is_tracked or entry.path not in left_out]
