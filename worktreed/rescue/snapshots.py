"""This module takes snapshots of uncommitted work, and tracks where saving has failed.

A snapshot has two steps. A *scan* finds the files that may have changed (`scan.py`), and a recorder
stores them (`recording.py`). A large snapshot repeats those steps in short *rounds*, so that it
never keeps the store locked for long. If the daemon's cache knows which files were touched since
the last scan, only those files are scanned.

Files are *at risk* when a shell command that an agent is about to run would destroy them. A
snapshot before such a command saves those files first, and takes priority over other snapshots.
"""

import contextlib
import hashlib
import os
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field, replace

import anyio

from worktreed.base.error_boundaries import error_boundary, log_error
from worktreed.base.errors import Failure, describe
from worktreed.base.locks import locked
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.git.index import is_index_locked
from worktreed.git.location import Location
from worktreed.rescue import retention
from worktreed.rescue.database import (
    PAUSE_BETWEEN_ROUNDS_S,
    SnapshotStore,
    StoreReplaced,
    database_path,
    make_store_dir,
    open_snapshot_store,
    snapshot_store_dir,
)
from worktreed.rescue.files_at_risk import FilesAtRisk
from worktreed.rescue.limits import SnapshotLimits, are_enabled, limits_from
from worktreed.rescue.loss_index import LossIndex
from worktreed.rescue.moved_checkouts import follow_move
from worktreed.rescue.notices import Notice, recent_notices
from worktreed.rescue.protection_report import (
    STORE_IS_FULL,
    UNFINISHED,
    Audit,
    ProtectionStatus,
    audit,
    describe_skipped,
    read_protection_status,
    skipped_by_reason,
)
from worktreed.rescue.recording import Progress, Recorder, Scan
from worktreed.rescue.scan import scan_all, scan_touched
from worktreed.rescue.staged import save_staged
from worktreed.system.processes import is_in_pid_sandbox
from worktreed.tracking.repo import Repo

EDITS_REASON = "edits"
# Verdicts repeat a loss or a notice for this long. Deleting a scratch file counts as a loss too,
# and the user must not be reminded of that for days.
WARNING_LIFETIME_S = 900

# One round may spend this long on reading files, while it has the store locked.
_MAX_ROUND_S = 1
# Before a command, listing the untracked files may delay saving the tracked ones by this much.
_MAX_LISTING_S = 0.5
# Before a command, a round that is already running for another reason has this long to finish.
_PREEMPT_AFTER_S = 0.3
# Skipped files are tried again after this multiple of the time that the last try took.
_RETRY_DELAY_FACTOR = 20
_LOCK_TIMEOUT_S = 30
_EXPIRE_EVERY_S = 3600
# An unchanged worktree is still scanned this often, because its snapshots would otherwise expire.
_RESCAN_EVERY_S = 3600
_VERDICT_TIMEOUT_S = 3


@dataclass(frozen=True, slots=True)
class _LastScan:
    """What the process remembers of its last scan of one worktree."""

    # This is the cache's change counter at the scan. Zero means that the next scan must be a full
    # one.
    change_counter: int = 0
    # This is the time of the scan. The store records the same time, unless another process has
    # changed or replaced the store.
    seen: float = 0.0
    # Skipped files are tried again after this value of `time.monotonic()`.
    retry_at: float = 0.0


@dataclass(slots=True)
class _SnapshotJob:
    """The state of one snapshot, which may need several rounds."""

    repo: Repo
    location: Location
    reason: str
    at_risk: FilesAtRisk | None = None
    retries_skipped: bool = False
    # These are read from the repository's settings when the snapshot starts.
    limits: SnapshotLimits = field(init=False)
    progress: Progress = field(default_factory=Progress)
    # This is the cache's change counter at the first round. Later rounds do not read the same files
    # again, so the next snapshot must look for changes from this point.
    change_counter: int | None = None
    was_store_replaced: bool = False
    # The transaction that completes a snapshot before a command also protects the files at risk,
    # and leaves here the skipped files that the agent should be told about.
    skipped_at_risk: dict[str, list[str]] | None = None


class Snapshots:
    """This class takes the snapshots of every worktree. A process has one instance."""

    def __init__(self) -> None:
        self.directory = snapshot_store_dir()
        # These four dictionaries are keyed by the worktree's root.
        self._last_scans: dict[str, _LastScan] = {}
        self._cached_statuses: dict[str, tuple[object, ProtectionStatus]] = {}
        # This says why the last snapshot failed. It is not kept in the store, because the store may
        # be what failed.
        self._failures: dict[str, str] = {}
        self._notices_sent_to_hooks: dict[str, list[Notice]] = {}
        # This maps each running round that no command is waiting for to its worktree's root.
        self._background_rounds: dict[anyio.CancelScope, str] = {}
        self._expired_at = 0.0
        self.losses = LossIndex(self.directory)

    @contextlib.asynccontextmanager
    async def lock_worktree(self, root: str) -> AsyncIterator[None]:
        """Lock this worktree's snapshots.

        Without the lock, two scans could be saved out of order.
        """
        if not os.path.isdir(f"{self.directory}/locks"):
            await finish_in_thread(make_store_dir, self.directory)
        name = hashlib.sha256(os.fsencode(root)).hexdigest()[:2]
        try:
            async with locked(f"{self.directory}/locks/{name}", _LOCK_TIMEOUT_S):
                yield
        finally:
            self._cached_statuses.pop(root, None)

    def has_scanned(self, root: str) -> bool:
        return root in self._last_scans

    def forget(self, root: str) -> None:
        """Drop what this process remembers of the worktree. Its snapshots stay in the store."""
        self._last_scans.pop(root, None)
        self._cached_statuses.pop(root, None)

    def note_failure(self, root: str, error: Exception) -> None:
        log_error("snapshot", error, path=root)
        cause = describe_for_warning(error)
        self._failures[root] = f"new work is not being saved in {root}: {cause}"
        # The hooks and the daemon run outside an agent's sandbox, so they may well be saving.
        if is_in_pid_sandbox() and not os.access(self.directory, os.W_OK):
            self._failures[root] = (
                "this sandbox does not allow a snapshot, so only those made outside it are shown"
            )

    def failures(self, root: str) -> list[str]:
        """Return a warning if the worktree's last snapshot failed, and otherwise an empty list."""
        return [self._failures[root]] if root in self._failures else []

    async def take_snapshot(
        self, repo: Repo, location: Location, reason: str, *, retry_skipped: bool = False
    ) -> None:
        """Take a snapshot in as many rounds as it needs, unless snapshots are turned off."""
        await self._run(_SnapshotJob(repo, location, reason, retries_skipped=retry_skipped))

    async def take_within(
        self,
        repo: Repo,
        location: Location,
        reason: str,
        seconds: float,
        *,
        retry_skipped: bool = False,
    ) -> bool:
        """Take a snapshot for a caller that must carry on after `seconds`, or after an error.

        Return whether the snapshot finished. If it did not, `failures` says why.
        """
        job = _SnapshotJob(repo, location, reason, retries_skipped=retry_skipped)
        return await self._run_within(job, seconds)

    async def _run(self, job: _SnapshotJob) -> None:
        config = await job.repo.config()
        job.limits = limits_from(config)
        while are_enabled(config):
            if await self._run_round_with_lock(job):
                break
            await anyio.sleep(PAUSE_BETWEEN_ROUNDS_S)
        self._failures.pop(job.location.require_root(), None)

    async def _run_within(self, job: _SnapshotJob, seconds: float) -> bool:
        root = job.location.require_root()
        try:
            with anyio.move_on_after(seconds):
                await self._run(job)
                return True
            self._failures[root] = f"the snapshot of {root} is not whole: time ran out"
        except Exception as error:
            self.note_failure(root, error)
        return False

    async def _run_round_with_lock(self, job: _SnapshotJob) -> bool:
        """Run one round under the worktree's lock, and return whether the snapshot is finished.

        If the store is replaced during the round, the snapshot starts again, but only once.
        """
        root = job.location.require_root()
        with anyio.CancelScope() as scope:
            if job.at_risk:
                for other in (
                    running
                    for running, running_root in self._background_rounds.items()
                    if running_root == root
                ):
                    other.deadline = min(other.deadline, anyio.current_time() + _PREEMPT_AFTER_S)
            else:
                self._background_rounds[scope] = root
            try:
                async with self.lock_worktree(root):
                    return await self._run_round(job)
            except StoreReplaced:
                if job.was_store_replaced:
                    raise
                job.was_store_replaced, job.progress, job.change_counter = True, Progress(), None
            finally:
                self._background_rounds.pop(scope, None)
        return False

    async def _run_round(self, job: _SnapshotJob) -> bool:
        location, root = job.location, job.location.require_root()
        stored, last = await self._verify_last_scan(job)
        # Catch up with the changes on disk, because we may have waited for the lock.
        began, repo = time.time(), await job.repo.renewed()
        await repo.collect_changes([location])
        change_counter, touched = _touched_since(repo, location, last)
        if touched == set():
            return True
        scan = None
        if touched and not await _may_git_have_written(repo, location, last):
            scan = await scan_touched(
                repo, location, self.directory, job.reason, touched, job.limits, began
            )
        if scan and not scan.candidates:
            self._last_scans[root] = replace(last, change_counter=change_counter)
            return True
        is_first_round, is_incremental = job.change_counter is None, scan is not None
        arguments = repo, location, self.directory, job.reason, began, job.at_risk, stored.damaged
        if scan is None:
            with anyio.move_on_after(_MAX_LISTING_S if job.at_risk and is_first_round else None):
                scan = await scan_all(*arguments)
        scan = scan or await scan_all(*arguments, only_tracked=True)
        if job.change_counter is None:
            job.change_counter = change_counter
        seconds_left = anyio.current_effective_deadline() - anyio.current_time()
        if not await finish_in_thread(self._record, scan, job, min(seconds_left, _MAX_ROUND_S)):
            return False
        retry_delay_s = (time.time() - began) * _RETRY_DELAY_FACTOR
        retry_at = last.retry_at if is_incremental else time.monotonic() + retry_delay_s
        self._last_scans[root] = _LastScan(job.change_counter, began, retry_at)
        return True

    async def _verify_last_scan(self, job: _SnapshotJob) -> tuple[Audit, _LastScan]:
        """Compare the remembered last scan with the store, and return both.

        The memory is trusted only as far as the store confirms it. Otherwise the returned scan has
        a zero counter, which forces a full scan.
        """
        root = job.location.require_root()
        last = self._last_scans.get(root, _LastScan())

        def read() -> Audit:
            with open_snapshot_store(self.directory) as store:
                return audit(store, root, job.at_risk, checks_all=job.retries_skipped)

        stored = await read_in_thread(read)
        if stored.seen != last.seen:
            await finish_in_thread(follow_move, self.directory, job.location)
        is_retry_due = job.retries_skipped or time.monotonic() > last.retry_at
        must_retry = stored.must_retry or (stored.is_worth_retrying and is_retry_due)
        if (
            stored.seen != last.seen
            or stored.damaged
            or must_retry
            or job.change_counter is not None
        ):
            last = replace(last, change_counter=0)
            if root in self._last_scans:
                self._last_scans[root] = last
        return stored, last

    def _record(self, scan: Scan, job: _SnapshotJob, seconds: float) -> bool:
        # Work on a copy, because the files that a failed transaction read must be read again.
        progress, skipped_at_risk = job.progress.copy(), None
        with open_snapshot_store(self.directory, write=True) as store:
            recorder = Recorder(store, scan.root, scan.git_state, job.limits, job.at_risk)
            is_complete = recorder.record(scan, progress, time.monotonic() + seconds)
            if self._is_time_to_expire():
                retention.expire(store)
            if is_complete and job.at_risk:
                if _is_over_half_full(store, job.limits):
                    retention.protect_from_eviction(store, scan.root, job.at_risk)
                skipped_at_risk = _skipped_at_risk(store, scan.root, job.at_risk)
        job.progress, job.skipped_at_risk = progress, skipped_at_risk
        return is_complete

    def _is_time_to_expire(self) -> bool:
        if due := abs(time.time() - self._expired_at) > _EXPIRE_EVERY_S:
            self._expired_at = time.time()
        return due

    async def save_before_command(
        self, repo: Repo, reason: str, at_risk: FilesAtRisk, seconds: float
    ) -> list[str]:
        """Save the checkout, starting with the files at risk, and return warnings for the agent."""
        config, root = await repo.config(), repo.here.require_root()
        if not are_enabled(config):
            return []
        limits, deadline = limits_from(config), anyio.current_time() + seconds
        await self._run_within(job := _SnapshotJob(repo, repo.here, reason, at_risk), seconds)
        warnings = self.failures(root)
        try:
            if (skipped := job.skipped_at_risk) is None:
                skipped = await finish_in_thread(self._protect_files_at_risk, root, at_risk, limits)
            if warnings:
                skipped.pop(UNFINISHED, None)
            warnings += describe_skipped(root, skipped)
            if at_risk.includes_index and not self.failures(root):
                with anyio.CancelScope(deadline=deadline) as scope:
                    skipped = await save_staged(
                        repo, repo.here, self.directory, reason, at_risk, limits
                    )
                    warnings += describe_skipped(root, skipped)
                if scope.cancelled_caught:
                    warnings.append(f"time ran out before the staged versions in {root} were saved")
        except (Failure, OSError) as error:
            self.note_failure(root, error)
            warnings = warnings or self.failures(root)
        notices, already_sent = (
            recent_notices(None, WARNING_LIFETIME_S),
            self._notices_sent_to_hooks.get(root, []),
        )
        self._notices_sent_to_hooks[root] = notices
        return warnings + [notice.message for notice in notices if notice not in already_sent]

    def _protect_files_at_risk(
        self, root: str, at_risk: FilesAtRisk, limits: SnapshotLimits
    ) -> dict[str, list[str]]:
        """Protect the files at risk from eviction, if the store is filling up.

        Return the skipped files that the agent should be told about, grouped by reason.
        """
        with open_snapshot_store(self.directory) as store:
            skipped = _skipped_at_risk(store, root, at_risk)
            is_over_half_full = _is_over_half_full(store, limits)
        if is_over_half_full:
            with open_snapshot_store(self.directory, write=True) as store:
                retention.protect_from_eviction(store, root, at_risk)
        return skipped

    async def tidy(self) -> None:
        """Expire old snapshots and forget deleted worktrees, even if no new snapshot is taken."""

        def expire_and_sweep() -> None:
            with open_snapshot_store(self.directory, write=True) as store:
                retention.expire(store)
                retention.sweep_unlisted_blobs(store)

        for root in {
            *self._last_scans,
            *self._cached_statuses,
            *self._failures,
            *self._notices_sent_to_hooks,
        }:
            if not await read_in_thread(os.path.isdir, root):
                self.forget(root)
                self._failures.pop(root, None)
                self._notices_sent_to_hooks.pop(root, None)
        if os.path.exists(database_path(self.directory)):
            await finish_in_thread(expire_and_sweep)

    async def protection_status(self, location: Location) -> ProtectionStatus:
        """Return the worktree's status as the store has it, without a new scan."""
        root = location.require_root()
        try:
            file_stat = os.stat(database_path(self.directory))
        except FileNotFoundError:
            return ProtectionStatus()

        def read() -> ProtectionStatus:
            if root not in self._last_scans:
                follow_move(self.directory, location)
            with open_snapshot_store(self.directory) as store:
                return read_protection_status(store, root)

        stamp = file_stat.st_ino, file_stat.st_mtime_ns, file_stat.st_size
        if (cached := self._cached_statuses.get(root)) is None or cached[0] != stamp:
            cached = self._cached_statuses[root] = stamp, await read_in_thread(read)
        return cached[1]

    async def status_for_verdict(self, repo: Repo, location: Location) -> ProtectionStatus:
        """Return the up-to-date status, with only the losses that a verdict should still report."""
        root, status = location.require_root(), await self.protection_status(location)
        await repo.collect_changes([location])
        if self._needs_scan(repo, location, status):
            await self.take_within(repo, location, EDITS_REASON, _VERDICT_TIMEOUT_S)
            status = await self.protection_status(location)
        if unreported := [version.id for version in status.lost if version.told is None]:
            with error_boundary("snapshot.telling", path=root):
                await finish_in_thread(self._mark_reported, unreported)
            self._cached_statuses.pop(root, None)
        if not status.lost:
            return status
        recent = [
            v for v in status.lost if v.told is None or time.time() - v.told < WARNING_LIFETIME_S
        ]
        return replace(status, lost=recent)

    def _needs_scan(self, repo: Repo, location: Location, status: ProtectionStatus) -> bool:
        """Return whether a new scan could change what a verdict says."""
        last = self._last_scans.get(root := location.require_root(), _LastScan())
        if root in self._failures or (root in self._last_scans and last.seen != status.seen):
            return True
        if status.is_worth_retrying and time.monotonic() > last.retry_at:
            return True
        has_records = status.has_current or status.lost or status.warnings
        return bool(has_records) and _touched_since(repo, location, last)[1] != set()

    def _mark_reported(self, ids: list[int]) -> None:
        with open_snapshot_store(self.directory, write=True) as store:
            for id in ids:
                store.execute("UPDATE versions SET told = ? WHERE id = ?", [time.time(), id])


def _is_over_half_full(store: SnapshotStore, limits: SnapshotLimits) -> bool:
    return retention.total_bytes(store) * 2 > limits.total_bytes


def _skipped_at_risk(store: SnapshotStore, root: str, at_risk: FilesAtRisk) -> dict[str, list[str]]:
    """Return the skipped files that the agent should be told about, grouped by reason."""
    return {
        reason: list(filter(at_risk.covers, paths))
        or (paths if reason in (STORE_IS_FULL, UNFINISHED) else [])
        for reason, paths in skipped_by_reason(store, root).items()
    }


def describe_for_warning(error: Exception) -> str:
    """Describe an error for use in a warning.

    The text of an unexpected error may quote anything, so that text goes only to the log.
    """
    if isinstance(error, Failure | OSError):
        return describe(error)
    return f"an unexpected {type(error).__name__}, which `worktreectl daemon log` shows"


async def _may_git_have_written(repo: Repo, location: Location, last: _LastScan) -> bool:
    """Return whether the touched files may be git's doing, which only a full scan can judge.

    git writes files while it holds the index's lock, and replaces the index afterwards. So either
    the lock is still there, or a second look at the changes shows the new index.
    """
    if is_index_locked(location.git_dir):
        return True
    await repo.collect_changes([location])
    return _touched_since(repo, location, last)[1] is None


def _touched_since(repo: Repo, location: Location, last: _LastScan) -> tuple[int, set[str] | None]:
    is_recent = abs(time.time() - last.seen) < _RESCAN_EVERY_S
    return repo.touched_since(location, last.change_counter if is_recent else 0)
