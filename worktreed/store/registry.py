"""The repositories that worktreed knows: one JSON file in the state directory."""

import contextlib
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from worktreed.base.atomic_write import write_own_file
from worktreed.base.errors import Failure, operational
from worktreed.base.locks import locked
from worktreed.base.logs import log
from worktreed.base.paths import read_text, state_dir
from worktreed.base.tasks import finish_in_thread
from worktreed.base.wire import Model, to_json
from worktreed.store.formats import Versioned, parse_versioned

FORMAT = 1
_UNUSED_S = 30 * 86400
# How stale `last_used` may be. Writing it for every request would cost more than the answer.
_RENEW_S = 3600
_LOCK_PATIENCE_S = 2


class Registration(Model):
    git_dir: str
    # The main checkout, or the git directory of a bare repository.
    path: str
    # Registered by name, and so never dropped for being unused.
    pinned: bool
    last_used: int


class _File(Versioned):
    repos: list[Registration]


class Registry:
    def __init__(self) -> None:
        self._path = os.path.join(state_dir(), "registry.json")
        self._stamp: tuple[int, int] | None = None
        self._renewed: dict[str, float] = {}
        self._listed: set[str] = set()

    def entries(self) -> list[Registration]:
        cutoff = time.time() - _UNUSED_S
        return [entry for entry in self._load() if entry.pinned or entry.last_used > cutoff]

    def dropped_since_last_asked(self) -> set[str]:
        """The git directories that have expired, or that any process has unregistered."""
        before, self._listed = self._listed, {entry.git_dir for entry in self.entries()}
        return before - self._listed

    def needs_note(self, git_dir: str) -> bool:
        try:
            seen = os.stat(self._path)
            stamp = seen.st_ino, seen.st_mtime_ns
        except OSError:
            stamp = None
        # Another process may have unregistered it.
        if stamp != self._stamp:
            self._stamp, self._renewed = stamp, {}
            with contextlib.suppress(Failure, OSError):
                self._renewed = {entry.git_dir: entry.last_used for entry in self.entries()}
        return abs(time.time() - self._renewed.get(git_dir, 0)) > _RENEW_S

    async def note(self, git_dir: str, path: str) -> None:
        """Record a use. Never fails: a query must work where the state directory does not."""
        self._renewed[git_dir] = time.time()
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
        self._renewed.pop(git_dir, None)

    @asynccontextmanager
    async def _editing(self) -> AsyncIterator[dict[str, Registration]]:
        os.makedirs(os.path.dirname(self._path), 0o700, exist_ok=True)
        async with locked(self._path + ".lock", _LOCK_PATIENCE_S):
            entries = {entry.git_dir: entry for entry in self.entries()}
            yield entries
            file = _File(FORMAT, sorted(entries.values(), key=lambda entry: entry.path))
            await finish_in_thread(write_own_file, self._path, to_json(file).encode() + b"\n")

    def _load(self) -> list[Registration]:
        text = read_text(self._path)
        if text is None:
            return []
        try:
            return parse_versioned(self._path, text, _File, FORMAT).repos
        except ValueError as error:
            raise operational(
                f"{self._path} is damaged: {error}",
                "mend it, or move it aside and register your repositories again",
            ) from None
