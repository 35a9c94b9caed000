"""The registry lists the repositories that worktreed knows, in a JSON file in the state directory.

Using a repository registers it, and its entry expires after 30 days without use. A repository that
the user registers explicitly is pinned, and never expires.
"""

import contextlib
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

import anyio

from worktreed.base.atomic_write import write_own_file
from worktreed.base.errors import Failure, operational_failure
from worktreed.base.locks import locked
from worktreed.base.logs import log
from worktreed.base.paths import read_text, state_dir
from worktreed.base.tasks import finish_in_thread
from worktreed.base.wire import Model, about, to_json
from worktreed.store.formats import Versioned, parse_versioned

FORMAT = 1
_EXPIRE_AFTER_S = 30 * 86400
# `last_used` may be this far out of date. Writing the file for every request would cost more than
# answering the request.
_RENEW_AFTER_S = 3600
_LOCK_TIMEOUT_S = 2


class Registration(Model):
    """One repository that worktreed knows."""

    git_dir: Annotated[
        str, about("The git directory that all of the repository's worktrees share.")
    ]
    path: Annotated[
        str, about("The path of the main checkout, or the git directory of a bare repository.")
    ]
    pinned: Annotated[
        bool,
        about(
            "True if the repository was registered explicitly. Any other repository is dropped "
            "after 30 days without use."
        ),
    ]
    last_used: Annotated[
        int,
        about(
            "When the repository was last used, in seconds since the Unix epoch. It can be up to "
            "an hour out of date."
        ),
    ]


class _RegistryFile(Versioned):
    """The content of registry.json."""

    repos: list[Registration]


class Registry:
    """This class reads and edits the registry file, which other processes may edit too."""

    def __init__(self) -> None:
        self._path = os.path.join(state_dir(), "registry.json")
        self._file_stamp: tuple[int, int] | None = None
        self._last_used: dict[str, float] = {}
        self._previous_git_dirs: set[str] = set()

    def entries(self) -> list[Registration]:
        """Return the registrations that have not expired."""
        cutoff = time.time() - _EXPIRE_AFTER_S
        return [entry for entry in self._load() if entry.pinned or entry.last_used > cutoff]

    def dropped_since_last_asked(self) -> set[str]:
        """Return the git directories that have left the registry since the previous call.

        Each one has either expired or been unregistered, by this process or by another.
        """
        before, self._previous_git_dirs = (
            self._previous_git_dirs,
            {entry.git_dir for entry in self.entries()},
        )
        return before - self._previous_git_dirs

    def needs_recording(self, git_dir: str) -> bool:
        """Return whether the repository is unregistered, or its `last_used` is due for renewal."""
        try:
            file_stat = os.stat(self._path)
            stamp = file_stat.st_ino, file_stat.st_mtime_ns
        except OSError:
            stamp = None
        # Reload when the file changes, as another process may have unregistered the repository.
        if stamp != self._file_stamp:
            self._file_stamp, self._last_used = stamp, {}
            with contextlib.suppress(Failure, OSError):
                self._last_used = {entry.git_dir: entry.last_used for entry in self.entries()}
        return abs(time.time() - self._last_used.get(git_dir, 0)) > _RENEW_AFTER_S

    async def record_use(self, git_dir: str, path: str) -> None:
        """Record a use of the repository.

        A failure is only logged, because a query must work even if the state directory is unusable.
        """
        self._last_used[git_dir] = time.time()
        try:
            with anyio.CancelScope(shield=True):
                await self.register(git_dir, path, pin=False)
        except (Failure, OSError) as error:
            log.warning("registry.unwritable", cause=str(error))

    async def register(self, git_dir: str, path: str, *, pin: bool) -> Registration:
        async with self._editing() as entries:
            pinned = pin or (git_dir in entries and entries[git_dir].pinned)
            entries[git_dir] = Registration(git_dir, path, pinned, int(time.time()))
            return entries[git_dir]

    async def unregister(self, git_dir: str) -> None:
        async with self._editing() as entries:
            entries.pop(git_dir, None)
        self._last_used.pop(git_dir, None)

    @asynccontextmanager
    async def _editing(self) -> AsyncIterator[dict[str, Registration]]:
        """Yield the entries by git directory, under the file's lock, and then save them."""
        os.makedirs(os.path.dirname(self._path), 0o700, exist_ok=True)
        async with locked(self._path + ".lock", _LOCK_TIMEOUT_S):
            entries = {entry.git_dir: entry for entry in self.entries()}
            yield entries
            file = _RegistryFile(FORMAT, sorted(entries.values(), key=lambda entry: entry.path))
            await finish_in_thread(write_own_file, self._path, to_json(file).encode() + b"\n")

    def _load(self) -> list[Registration]:
        text = read_text(self._path)
        if text is None:
            return []
        try:
            return parse_versioned(self._path, text, _RegistryFile, FORMAT).repos
        except ValueError as error:
            raise operational_failure(
                f"{self._path} is damaged: {error}",
                "repair it, or move it aside and register your repositories again",
            ) from None
