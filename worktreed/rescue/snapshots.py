"""Takes snapshots, and knows which saved work has been lost. One serves a whole process."""

import contextlib
import hashlib
import os
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace

import anyio

from worktreed.base.errors import Failure, describe
from worktreed.base.locks import locked
from worktreed.base.logs import log
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.git.location import Location
from worktreed.rescue import space
from worktreed.rescue.limits import Limits, are_enabled, limits_from
from worktreed.rescue.looks import look_at_all, look_at_touched
from worktreed.rescue.recording import Look, Recorder
from worktreed.rescue.vault import Fate, Version, index_path, make_vault_dir, open_vault, vault_dir
from worktreed.tracking.facts import Repo

EDITS = "edits"

# How long one look may spend on files, with the store locked.
_ROUND_S = 1
_LOCK_PATIENCE_S = 30
_EXPIRE_EVERY_S = 3600
# A worktree that stays as it is must still be seen now and then, or its snapshots would expire.
_RENEW_S = 3600
_VERDICT_WAITS_S = 3
# How long verdicts repeat a loss. Deleting a scratch file is one too, and must not nag for days.
_TOLD_FOR_S = 900


@dataclass(frozen=True, slots=True)
class Losses:
    versions: list[Version]
    # Whether nothing has been saved of those paths since.
    are_newest: bool
    has_current: bool


class Snapshots:
    def __init__(self) -> None:
        self.directory = vault_dir()
        # By root: the cache's clock, and the time, at the last whole look.
        self._looked: dict[str, tuple[int, float]] = {}
        self._losses: dict[str, tuple[object, Losses]] = {}
        self._expired_at = 0.0

    @contextlib.asynccontextmanager
    async def turn(self, root: str) -> AsyncIterator[None]:
        """Or an older look could be recorded after a newer one."""
        await finish_in_thread(make_vault_dir, self.directory)
        name = hashlib.sha256(os.fsencode(root)).hexdigest()[:2]
        try:
            async with locked(f"{self.directory}/locks/{name}", _LOCK_PATIENCE_S):
                yield
        finally:
            self._losses.pop(root, None)

    def has_looked_at(self, root: str) -> bool:
        return root in self._looked

    def forget(self, root: str) -> None:
        self._looked.pop(root, None)
        self._losses.pop(root, None)

    def _touched(self, repo: Repo, location: Location) -> tuple[int, set[str] | None]:
        since, at = self._looked.get(location.require_root(), (0, 0.0))
        return repo.touched_since(location, since if abs(time.time() - at) < _RENEW_S else 0)

    async def _take(self, repo: Repo, location: Location, reason: str) -> bool:
        """Returns whether all that can be saved is."""
        config, root = await repo.config(), location.require_root()
        if not are_enabled(config) or self._touched(repo, location)[1] == set():
            return True
        limits = limits_from(config)
        async with self.turn(root):
            # Again, with a new barrier: we may have waited.
            began, repo = time.time(), await repo.renewed()
            moment, touched = self._touched(repo, location)
            if touched == set():
                return True
            look = None
            if touched:
                look = await look_at_touched(
                    repo, location, self.directory, reason, touched, limits, began
                )
            if look and not look.candidates:
                self._looked[root] = moment, self._looked.get(root, (0, 0.0))[1]
                return True
            look = look or await look_at_all(repo, location, self.directory, reason, began)
            if whole := await finish_in_thread(self._record, look, limits):
                self._looked[root] = moment, began
        return whole

    async def take_all(self, repo: Repo, location: Location, reason: str) -> None:
        while not await self._take(repo, location, reason):
            log.info("snapshot.continued", path=location.root)

    async def take_within(
        self, repo: Repo, location: Location, reason: str, seconds: float
    ) -> str | None:
        """For a caller that must go on, whatever becomes of the snapshot. Says why it failed."""
        try:
            with anyio.move_on_after(seconds):
                await self.take_all(repo, location, reason)
        except (Failure, OSError) as error:
            log.warning("snapshot.failed", path=location.root, cause=str(error))
            return describe(error)
        return None

    def _record(self, look: Look, limits: Limits) -> bool:
        with open_vault(self.directory, write=True) as vault:
            recorder = Recorder(vault, look.root, look.standpoint, limits)
            whole = recorder.record(look, time.monotonic() + _ROUND_S)
            if self._is_time_to_expire():
                space.expire(vault)
        return whole

    def _is_time_to_expire(self) -> bool:
        if due := abs(time.time() - self._expired_at) > _EXPIRE_EVERY_S:
            self._expired_at = time.time()
        return due

    async def tidy(self) -> None:
        """Expires old snapshots even where no new ones are taken."""

        def work() -> None:
            with open_vault(self.directory, write=True) as vault:
                space.expire(vault)
                space.sweep(vault)

        if os.path.exists(index_path(self.directory)):
            await finish_in_thread(work)
        for root in self._looked.keys() | self._losses.keys():
            if not await read_in_thread(os.path.isdir, root):
                self.forget(root)

    async def losses(self, root: str) -> Losses:
        try:
            seen = os.stat(index_path(self.directory))
        except FileNotFoundError:
            return Losses([], are_newest=True, has_current=False)
        stamp = seen.st_ino, seen.st_mtime_ns, seen.st_size
        if (known := self._losses.get(root)) is None or known[0] != stamp:
            known = self._losses[root] = stamp, await read_in_thread(self._read_losses, root)
        return known[1]

    def _read_losses(self, root: str) -> Losses:
        with open_vault(self.directory) as vault:
            worktree = vault.worktree(root)
            lost = vault.with_fate(worktree, Fate.LOST)
            newest = vault.newest(worktree) if lost else {}
            query = "SELECT 1 FROM versions WHERE worktree = ? AND fate = ?"
            return Losses(
                versions=[lost[path] for path in sorted(lost)],
                are_newest=all(newest[path] == version for path, version in lost.items()),
                has_current=bool(vault.one(query, worktree, Fate.CURRENT)),
            )

    async def news(self, repo: Repo, location: Location) -> Losses:
        """The losses that a verdict should tell of, up to this moment."""
        root = location.require_root()
        known = await self.losses(root)
        if (known.has_current or known.versions) and self._touched(repo, location)[1] != set():
            await self.take_within(repo, location, EDITS, _VERDICT_WAITS_S)
            known = await self.losses(root)
        if untold := [version.id for version in known.versions if version.told is None]:
            with contextlib.suppress(Failure, OSError):
                await finish_in_thread(self._note_told, untold)
            self._losses.pop(root, None)
        if not known.versions:
            return known
        fresh = [v for v in known.versions if v.told is None or time.time() - v.told < _TOLD_FOR_S]
        return replace(known, versions=fresh)

    def _note_told(self, ids: list[int]) -> None:
        with open_vault(self.directory, write=True) as vault:
            for id in ids:
                vault.run("UPDATE versions SET told = ? WHERE id = ?", [time.time(), id])
