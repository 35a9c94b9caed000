"""Decides which uncommitted work is a session's own, so that the session may discard or commit it.

A changed file is a session's own only if it was clean before that session's first edit, and every
later version is one that its edits left. Where we cannot tell, the file is someone else's. The
hooks record the edits (`hooks/session_edits.py`). Everything here does blocking I/O.
"""

import contextlib
import os
import stat
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from worktreed.agents.claim_digests import content_digest
from worktreed.agents.sessions import Edit, Session, ToolCall, checkout_stamp
from worktreed.base.file_age import size_and_times
from worktreed.git.history import ReflogEntry

ABSENT = "absent"
# File times come from a coarser clock than ours, and can lag behind it by this much.
FILE_CLOCK_LAG_S = 0.01
# If no event reports the end of a command, it counts as running for at most this long.
_MAX_UNREPORTED_COMMAND_S = 120
_MAX_FILES_IN_FOLDER = 2000


def file_version(path: str) -> str | None:
    """Return a value that changes with the file's content or mode, or None if it is unreadable."""
    try:
        info = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return ABSENT
    except OSError:
        return None
    # The digest is not taken from the cache, since two quick writes can leave the same times.
    stamp = size_and_times(info)
    digest = content_digest.__wrapped__(path, stamp)
    if digest is None and stat.S_ISREG(info.st_mode):
        digest = " ".join(map(str, stamp))
    return digest and f"{info.st_mode:o} {digest}"


def last_change(path: str) -> float:
    """Return when a file last changed. For a deleted file, that is when its folder did."""
    while not os.path.lexists(path):
        path = os.path.dirname(path)
    with contextlib.suppress(OSError):
        return os.lstat(path).st_ctime
    return time.time()


def may_have_changed_since(path: str, since: float) -> bool:
    """A disk that keeps whole seconds rounds down, so such a time stands for all of its second."""
    changed = last_change(path)
    return changed + 1 > since if changed.is_integer() else changed >= since


def files_beneath(root: str, folder: str, limit: int = _MAX_FILES_IN_FOLDER) -> list[str] | None:
    """Return the paths from `root` of the files in a folder, or None if there are too many."""
    found: list[str] = []
    for directory, folders, files in os.walk(f"{root}/{folder}"):
        links = [name for name in folders if os.path.islink(f"{directory}/{name}")]
        found += (os.path.relpath(f"{directory}/{name}", root) for name in (*files, *links))
        if len(found) > limit:
            return None
    return found


@dataclass(frozen=True)
class OwnWork:
    """What one worker of a session may call its own in one checkout. Paths start at the root."""

    # This is None if nothing is known of the session. Then nothing is its own.
    session: Session | None
    # This is the subagent's id, or `MAIN_THREAD`.
    worker: str
    git_dir: str
    root: str

    @cached_property
    def _edits(self) -> dict[str, Edit]:
        visit = self.session and self.session.visit_to(self.git_dir)
        return visit.edits if visit else {}

    def is_own(self, path: str) -> bool:
        """Return whether all that is uncommitted in the file is the session's.

        A path that ends in a slash is a folder, and all of its files must be the session's.
        """
        if path.endswith("/"):
            files = files_beneath(self.root, path) if self._edits else None
            return files is not None and all(map(self.is_own, files))
        edit = self._edits.get(path)
        return bool(edit and edit.version and edit.version == file_version(f"{self.root}/{path}"))

    def has_edited(self, path: str) -> bool:
        return path in self._edits

    def not_own(self, paths: Iterable[str]) -> list[str]:
        """Return those of the changed paths that hold, or may hold, someone else's work."""
        return [path for path in paths if not self.is_own(path)]

    def not_the_subagents_own(self, paths: Iterable[str]) -> list[str]:
        """Return those of the changed paths that hold, or may hold, work of the subagent's parent.

        The work of the parent's other subagents counts as the parent's.
        """
        return [path for path in paths if not self._is_the_subagents(path)]

    def _is_the_subagents(self, path: str) -> bool:
        if edit := self._edits.get(path):
            return edit.editors == [self.worker] and self.is_own(path)
        if path.endswith("/"):
            files = files_beneath(self.root, path)
            return files is not None and all(map(self._is_the_subagents, files))
        return self._was_made_by_subagents_command(path)

    def _was_made_by_subagents_command(self, path: str) -> bool:
        """Return whether the file changed only after the subagent began, and by its commands.

        This covers what its builds and tests leave behind, which no edit names.
        """
        workers = self.session.workers if self.session else {}
        subagent = workers.get(self.worker)
        if not (subagent and subagent.last_command) or subagent.changed_at_start is None:
            return False
        if any(w.last_command > subagent.began for w in workers.values() if w is not subagent):
            return False
        with contextlib.suppress(OSError):
            is_recent = os.lstat(f"{self.root}/{path}").st_ctime > subagent.began
            return is_recent and path not in subagent.changed_at_start
        return False

    def has_stashed(self, entry: ReflogEntry, stash: Sequence[ReflogEntry]) -> bool:
        """Return whether the entry is the only one that appeared while the session pushed one."""
        for call, end in self._commands():
            if call.ended:
                if call.stashed == entry.commit:
                    return True
            elif (before := call.stash_before) is not None:
                during = (each for each in stash if int(call.began) <= each.time <= end)
                if [each for each in during if each.commit not in before] == [entry]:
                    return True
        return False

    def is_own_checkout(self) -> bool:
        """Return whether the session started in the checkout, created it or has edited there."""
        if self.session is None:
            return False
        if (visit := self.session.visit_to(self.git_dir)) and visit.is_own:
            return True
        # A script may well make a scratch repository. But a worktree that appears during a build is
        # likelier to be a person's, as is any checkout if we don't know when the command ended.
        created, is_linked = creation_time(self.git_dir), bool(checkout_stamp(self.git_dir))
        return any(
            call.began - FILE_CLOCK_LAG_S <= created <= end
            for call, end in self._commands()
            if call.makes_checkouts or (call.ended and not is_linked)
        )

    def _commands(self) -> list[tuple[ToolCall, float]]:
        """Return the session's recent commands, each with the time by which it had ended."""
        calls = [call for call in (self.session.calls if self.session else ()) if call.is_command]
        next_starts = [*(call.began for call in calls[1:]), time.time()]
        return [
            (call, call.ended or min(next_start, call.began + _MAX_UNREPORTED_COMMAND_S))
            for call, next_start in zip(calls, next_starts, strict=False)
        ]


def creation_time(git_dir: str) -> float:
    """Return when a checkout was made: some entries of its git directory never change later."""
    with contextlib.suppress(OSError, ValueError), os.scandir(git_dir) as entries:
        return min(entry.stat(follow_symlinks=False).st_ctime for entry in entries)
    return 0
