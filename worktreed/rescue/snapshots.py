"""Takes snapshots, and knows where they fall short. One serves a whole process."""

import contextlib
import hashlib
import os
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field, replace

import anyio

from worktreed.base.boundaries import error_boundary, log_error
from worktreed.base.errors import Failure, describe
from worktreed.base.locks import locked
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.git.location import Location
from worktreed.rescue import retention
from worktreed.rescue.database import (
    StoreReplaced,
    index_path,
    make_vault_dir,
    open_snapshot_store,
    snapshot_store_dir,
)
from worktreed.rescue.files_at_risk import FilesAtRisk
from worktreed.rescue.limits import SnapshotLimits, are_enabled, limits_from
from worktreed.rescue.moved_checkouts import follow_move
from worktreed.rescue.notices import Notice, recent_notices
from worktreed.rescue.protection import (
    STORE_IS_FULL,
    UNFINISHED,
    Audit,
    Standing,
    audit,
    describe_skipped,
    read_standing,
    skipped_by_reason,
)
from worktreed.rescue.recording import Look, Progress, Recorder
from worktreed.rescue.scan import look_at_all, look_at_touched
from worktreed.rescue.staged import save_staged
from worktreed.tracking.facts import Repo

EDITS_REASON = "edits"
# How long verdicts repeat a loss or a notice. Deleting a scratch file is a loss too, and must not
# nag for days.
WARNING_LIFETIME_S = 900

# How long one round may spend on files, with the store locked.
_ROUND_S = 1
# Those who wait for a lock poll it. This pause between rounds is longer than their interval.
_PAUSE_BETWEEN_ROUNDS_S = 0.12
# Before a command, this is all the time that untracked files may delay the tracked ones.
_MAX_LISTING_S = 0.5
# Before a command, a round that is running for another reason has this long to finish.
_GIVE_WAY_S = 0.3
# Skipped files are tried again after this many times the length of the last try.
_RETRY_REST_FACTOR = 20
_LOCK_PATIENCE_S = 30
_EXPIRE_EVERY_S = 3600
# A worktree that stays as it is must still be seen now and then, or its snapshots would expire.
_RENEW_S = 3600
_VERDICT_WAITS_S = 3


@dataclass(frozen=True, slots=True)
class _LastLook:
    # The cache's clock. Zero means that the next look must be at everything.
    moment: int = 0
    # The store has the same time on record, unless someone else has changed or replaced it.
    seen: float = 0.0
    retry_at: float = 0.0


@dataclass(slots=True)
class _Take:
    """One snapshot, which may need several rounds."""

    repo: Repo
    location: Location
    reason: str
    limits: SnapshotLimits
    threat: FilesAtRisk | None
    retries_skipped: bool
    progress: Progress = field(default_factory=Progress)
    # The cache's clock at the first round. A later round does not read the same files again.
    moment: int | None = None
    was_store_replaced: bool = False


class Snapshots:
    def __init__(self) -> None:
        self.directory = snapshot_store_dir()
        # All of these are by root.
        self._looked: dict[str, _LastLook] = {}
        self._standings: dict[str, tuple[object, Standing]] = {}
        # Why the last snapshot failed. The store cannot hold this, as it may be what failed.
        self._failures: dict[str, str] = {}
        self._told_hooks: dict[str, list[Notice]] = {}
        self._unhurried_rounds: dict[anyio.CancelScope, str] = {}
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
            self._standings.pop(root, None)

    def has_looked_at(self, root: str) -> bool:
        return root in self._looked

    def forget(self, root: str) -> None:
        self._looked.pop(root, None)
        self._standings.pop(root, None)

    def note_failure(self, root: str, error: Exception) -> None:
        log_error("snapshot", error, path=root)
        cause = cause_of(error)
        self._failures[root] = f"new work is not being saved in {root}: {cause}"

    def failures(self, root: str) -> list[str]:
        return [self._failures[root]] if root in self._failures else []

    async def take_all(
        self,
        repo: Repo,
        location: Location,
        reason: str,
        *,
        threat: FilesAtRisk | None = None,
        retry_skipped: bool = False,
    ) -> None:
        config, root = await repo.config(), location.require_root()
        take = _Take(repo, location, reason, limits_from(config), threat, retry_skipped)
        while are_enabled(config):
            if await self._round_in_turn(take):
                break
            await anyio.sleep(_PAUSE_BETWEEN_ROUNDS_S)
        self._failures.pop(root, None)

    async def take_within(
        self,
        repo: Repo,
        location: Location,
        reason: str,
        seconds: float,
        *,
        threat: FilesAtRisk | None = None,
        retry_skipped: bool = False,
    ) -> bool:
        """For a caller that must go on. Returns whether it finished; if not, see `failures`."""
        root = location.require_root()
        try:
            with anyio.move_on_after(seconds):
                await self.take_all(
                    repo, location, reason, threat=threat, retry_skipped=retry_skipped
                )
                return True
            self._failures[root] = f"the snapshot of {root} is not whole: time ran out"
        except Exception as error:
            self.note_failure(root, error)
        return False

    async def _round_in_turn(self, take: _Take) -> bool:
        """Returns whether all that can be saved is."""
        root = take.location.require_root()
        with anyio.CancelScope() as scope:
            if take.threat:
                for other in (s for s, its in self._unhurried_rounds.items() if its == root):
                    other.deadline = min(other.deadline, anyio.current_time() + _GIVE_WAY_S)
            else:
                self._unhurried_rounds[scope] = root
            try:
                async with self.turn(root):
                    return await self._round(take)
            except StoreReplaced:
                if take.was_store_replaced:
                    raise
                take.was_store_replaced, take.progress, take.moment = True, Progress(), None
            finally:
                self._unhurried_rounds.pop(scope, None)
        return False

    async def _round(self, take: _Take) -> bool:
        location, root = take.location, take.location.require_root()
        stored, last = await self._check_memory(take)
        # With a new barrier, since we may have waited.
        began, repo = time.time(), await take.repo.renewed()
        moment, touched = _touched_since(repo, location, last)
        if touched == set():
            return True
        look = None
        if touched:
            look = await look_at_touched(
                repo, location, self.directory, take.reason, touched, take.limits, began
            )
        if look and not look.candidates:
            self._looked[root] = replace(last, moment=moment)
            return True
        is_first_round, is_incremental = take.moment is None, look is not None
        arguments = repo, location, self.directory, take.reason, began, take.threat, stored.damaged
        if look is None:
            with anyio.move_on_after(_MAX_LISTING_S if take.threat and is_first_round else None):
                look = await look_at_all(*arguments)
        look = look or await look_at_all(*arguments, only_tracked=True)
        if take.moment is None:
            take.moment = moment
        left_s = anyio.current_effective_deadline() - anyio.current_time()
        if not await finish_in_thread(self._record, look, take, min(left_s, _ROUND_S)):
            return False
        rest_s = (time.time() - began) * _RETRY_REST_FACTOR
        retry_at = last.retry_at if is_incremental else time.monotonic() + rest_s
        self._looked[root] = _LastLook(take.moment, began, retry_at)
        return True

    async def _check_memory(self, take: _Take) -> tuple[Audit, _LastLook]:
        """The last look counts only as far as the store bears it out."""
        root = take.location.require_root()
        last = self._looked.get(root, _LastLook())

        def read() -> Audit:
            with open_snapshot_store(self.directory) as vault:
                return audit(vault, root, take.threat, checks_all=take.retries_skipped)

        stored = await read_in_thread(read)
        if stored.seen != last.seen:
            await finish_in_thread(follow_move, self.directory, take.location)
        is_retry_due = take.retries_skipped or time.monotonic() > last.retry_at
        must_retry = stored.must_retry or (stored.is_worth_retrying and is_retry_due)
        if stored.seen != last.seen or stored.damaged or must_retry or take.moment is not None:
            last = replace(last, moment=0)
            if root in self._looked:
                self._looked[root] = last
        return stored, last

    def _record(self, look: Look, take: _Take, seconds: float) -> bool:
        # What a failed transaction has read must be read again.
        progress = take.progress.copy()
        with open_snapshot_store(self.directory, write=True) as vault:
            recorder = Recorder(vault, look.root, look.standpoint, take.limits, take.threat)
            is_whole = recorder.record(look, progress, time.monotonic() + seconds)
            if self._is_time_to_expire():
                retention.expire(vault)
        take.progress = progress
        return is_whole

    def _is_time_to_expire(self) -> bool:
        if due := abs(time.time() - self._expired_at) > _EXPIRE_EVERY_S:
            self._expired_at = time.time()
        return due

    async def save_before_command(
        self, repo: Repo, reason: str, threat: FilesAtRisk, seconds: float
    ) -> list[str]:
        """Save the checkout, the threatened files first. Returns warnings for the agent."""
        config, root = await repo.config(), repo.here.require_root()
        if not are_enabled(config):
            return []
        limits, deadline = limits_from(config), anyio.current_time() + seconds
        await self.take_within(repo, repo.here, reason, seconds, threat=threat)
        warnings = self.failures(root)
        try:
            skipped = await finish_in_thread(self._keep_threatened, root, threat, limits)
            if warnings:
                skipped.pop(UNFINISHED, None)
            warnings += describe_skipped(root, skipped)
            if threat.includes_index and not self.failures(root):
                with anyio.CancelScope(deadline=deadline) as scope:
                    skipped = await save_staged(
                        repo, repo.here, self.directory, reason, threat, limits
                    )
                    warnings += describe_skipped(root, skipped)
                if scope.cancelled_caught:
                    warnings.append(f"time ran out before the staged versions in {root} were saved")
        except (Failure, OSError) as error:
            self.note_failure(root, error)
            warnings = warnings or self.failures(root)
        notices, told = recent_notices(None, WARNING_LIFETIME_S), self._told_hooks.get(root, [])
        self._told_hooks[root] = notices
        return warnings + [notice.message for notice in notices if notice not in told]

    def _keep_threatened(
        self, root: str, threat: FilesAtRisk, limits: SnapshotLimits
    ) -> dict[str, list[str]]:
        """Returns the skipped files that the agent should hear of, by reason."""
        with open_snapshot_store(self.directory) as vault:
            skipped = skipped_by_reason(vault, root)
            is_crowded = retention.total_bytes(vault) * 2 > limits.total_bytes
        if is_crowded:
            with open_snapshot_store(self.directory, write=True) as vault:
                retention.shield_from_eviction(vault, root, threat)
        return {
            reason: list(filter(threat.covers, paths))
            or (paths if reason in (STORE_IS_FULL, UNFINISHED) else [])
            for reason, paths in skipped.items()
        }

    async def tidy(self) -> None:
        """Expires old snapshots even where no new ones are taken."""

        def work() -> None:
            with open_snapshot_store(self.directory, write=True) as vault:
                retention.expire(vault)
                retention.sweep(vault)

        for root in {*self._looked, *self._standings, *self._failures, *self._told_hooks}:
            if not await read_in_thread(os.path.isdir, root):
                self.forget(root)
                self._failures.pop(root, None)
                self._told_hooks.pop(root, None)
        if os.path.exists(index_path(self.directory)):
            await finish_in_thread(work)

    async def standing(self, location: Location) -> Standing:
        """As the store has it, with no new look."""
        root = location.require_root()
        try:
            seen = os.stat(index_path(self.directory))
        except FileNotFoundError:
            return Standing()

        def read() -> Standing:
            if root not in self._looked:
                follow_move(self.directory, location)
            with open_snapshot_store(self.directory) as vault:
                return read_standing(vault, root)

        stamp = seen.st_ino, seen.st_mtime_ns, seen.st_size
        if (known := self._standings.get(root)) is None or known[0] != stamp:
            known = self._standings[root] = stamp, await read_in_thread(read)
        return known[1]

    async def news(self, repo: Repo, location: Location) -> Standing:
        """The standing up to this moment, with only the losses that a verdict should tell of."""
        root, known = location.require_root(), await self.standing(location)
        if self._is_behind(repo, location, known):
            await self.take_within(repo, location, EDITS_REASON, _VERDICT_WAITS_S)
            known = await self.standing(location)
        if untold := [version.id for version in known.lost if version.told is None]:
            with error_boundary("snapshot.telling", path=root):
                await finish_in_thread(self._note_told, untold)
            self._standings.pop(root, None)
        if not known.lost:
            return known
        fresh = [
            v for v in known.lost if v.told is None or time.time() - v.told < WARNING_LIFETIME_S
        ]
        return replace(known, lost=fresh)

    def _is_behind(self, repo: Repo, location: Location, known: Standing) -> bool:
        """Whether a new look could change what a verdict says."""
        last = self._looked.get(root := location.require_root(), _LastLook())
        if root in self._failures or (root in self._looked and last.seen != known.seen):
            return True
        if known.is_worth_retrying and time.monotonic() > last.retry_at:
            return True
        has_news = known.has_current or known.lost or known.warnings
        return bool(has_news) and _touched_since(repo, location, last)[1] != set()

    def _note_told(self, ids: list[int]) -> None:
        with open_snapshot_store(self.directory, write=True) as vault:
            for id in ids:
                vault.run("UPDATE versions SET told = ? WHERE id = ?", [time.time(), id])


def cause_of(error: Exception) -> str:
    """For a warning. The text of an unexpected error may quote anything, so only the log has it."""
    if isinstance(error, Failure | OSError):
        return describe(error)
    return f"an unexpected {type(error).__name__}, which `worktreectl daemon log` shows"


def _touched_since(repo: Repo, location: Location, last: _LastLook) -> tuple[int, set[str] | None]:
    is_recent = abs(time.time() - last.seen) < _RENEW_S
    return repo.touched_since(location, last.moment if is_recent else 0)
