"""These API methods list, show, restore and forget snapshots of uncommitted work.

The snapshots themselves are handled by the `worktreed.rescue` package. They outlive their checkout,
so each method also accepts a path that no longer exists.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import msgspec

from worktreed.agents.sandbox_limits import require_writable
from worktreed.api.method import PathParam, method
from worktreed.api.request_context import RequestContext
from worktreed.base.disk_spelling import ListedSpellings, real_path, stored_spelling
from worktreed.base.error_boundaries import error_boundary
from worktreed.base.errors import Code, Failure, operational_failure
from worktreed.base.logs import log
from worktreed.base.paths import is_within
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.base.wire import Model, about
from worktreed.rescue import history, retention
from worktreed.rescue import restore as restoring
from worktreed.rescue.damaged_store import stores_set_aside
from worktreed.rescue.database import database_path, open_snapshot_store
from worktreed.rescue.history import SavedFile, SnapshotHistory
from worktreed.rescue.limits import SnapshotLimits, are_enabled, limits_from
from worktreed.rescue.moved_checkouts import follow_move
from worktreed.rescue.notices import recent_notices
from worktreed.rescue.occupied_checkouts import is_occupied
from worktreed.rescue.protection_report import describe_skipped, skipped_by_reason
from worktreed.rescue.snapshots import EDITS_REASON, WARNING_LIFETIME_S
from worktreed.tracking.repo import Repo

# A method waits this long for a snapshot that brings the store up to date.
_CATCH_UP_TIMEOUT_S = 10


class FilesParams(PathParam):
    """Params that name files or folders in one worktree."""

    files: Annotated[
        list[str],
        about(
            "The files or folders, which must all be in one worktree. Each is absolute or relative "
            "to `path`. An empty list means the whole worktree, which `rescue.forget` refuses, as "
            "does `rescue.restore` without `lost`."
        ),
    ] = []  # noqa: RUF012


class SnapshotParams(FilesParams):
    """Params that name files or folders, and optionally one snapshot."""

    at: Annotated[
        Annotated[int, msgspec.Meta(gt=0, lt=1 << 62)] | None,
        about(
            "The id of the snapshot to use, from `rescue.list`. With null, `rescue.list` gives all "
            "snapshots, and the other methods use each file's newest version."
        ),
    ] = None


@dataclass(frozen=True, slots=True)
class _Target:
    """The worktree, and the paths in it, that a request is about."""

    root: str
    # These paths are relative to the root. The empty path means the whole worktree.
    wanted: set[str]
    # This is None if the checkout is gone, since its snapshots outlive it.
    repo: Repo | None
    limits: SnapshotLimits
    warnings: list[str]


def _resolve_folders(path: str) -> str:
    """Resolve the links in a path's folders, and spell the path as the disk does.

    A link at the end of the path is kept, unless it is written as a folder, as in `link/`.
    """
    folder, name = os.path.split(path)
    return stored_spelling(
        os.path.realpath(path)
        if name in ("", ".", "..")
        else os.path.join(os.path.realpath(folder), name)
    )


def _locate(store_dir: str, params: FilesParams) -> tuple[list[str], str, str | None]:
    """Return the files' absolute paths, the nearest existing folder, and a root from the store.

    The folder and the root are those that contain the first file, or `path` if no file is named.
    The root is None if the store knows no such worktree.
    """
    files = [_resolve_folders(os.path.join(params.path, file)) for file in params.files]
    folder = first = files[0] if files else real_path(params.path)
    while os.path.islink(folder) or not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    with open_snapshot_store(store_dir) as store:
        return files, folder, store.root_holding(first)


async def _find_target(context: RequestContext, params: FilesParams) -> _Target:
    if "" in params.files:
        raise operational_failure("a file's path cannot be empty", "use `.` for the whole folder")
    store_dir = context.shared.snapshots.directory
    files, folder, root = await read_in_thread(_locate, store_dir, params)
    repo: Repo | None
    try:
        repo = await context.open(folder)
        live_root = repo.here.require_root()
    except Failure:
        if root is None:
            raise
        repo = None
    else:
        with error_boundary("snapshots.following", path=live_root):
            await finish_in_thread(follow_move, store_dir, repo.here)
        files, folder, root = await read_in_thread(_locate, store_dir, params)
        # A stored root that is deeper than the live one belongs to a nested worktree that is gone.
        repo, root = (None, root) if root and len(root) > len(live_root) else (repo, live_root)
    if outside := [file for file in files if not is_within(file, root)]:
        raise operational_failure(
            f"{outside[0]} is outside {root}", "name one worktree's files at a time"
        )
    warnings: list[str] = []
    limits = limits_from(await repo.config(), warnings) if repo else SnapshotLimits()
    if repo and not are_enabled(await repo.config()):
        warnings.append("worktreed.snapshots is false, so no new snapshots are taken here")
    wanted = await read_in_thread(_as_saved, store_dir, root, files) if files else {""}
    return _Target(root, wanted, repo, limits, warnings)


def _as_saved(store_dir: str, root: str, files: list[str]) -> set[str]:
    """Return the files' paths from the root, spelled as the snapshots have them."""

    def saved_paths() -> Iterator[str]:
        with open_snapshot_store(store_dir) as store:
            yield from store.versions(store.worktree_id(root))

    spellings = ListedSpellings(root, saved_paths())
    return {spellings.of(file[len(root) + 1 :]) for file in files}


async def _catch_up(context: RequestContext, target: _Target) -> None:
    """Take a snapshot now if the worktree is in use, so that the answer includes recent changes."""
    if (repo := target.repo) is None or not are_enabled(await repo.config()):
        return
    snapshots = context.shared.snapshots
    try:
        status = await snapshots.protection_status(repo.here)
        is_in_use = status.has_current or status.lost or status.warnings
        if is_in_use or snapshots.failures(target.root) or await is_occupied(repo, context.caller):
            await snapshots.take_within(
                repo, repo.here, EDITS_REASON, _CATCH_UP_TIMEOUT_S, retry_skipped=True
            )
    except Failure as failure:
        snapshots.note_failure(target.root, failure)
    target.warnings.extend(snapshots.failures(target.root))


@method("rescue.list")
async def rescue_list(context: RequestContext, params: SnapshotParams) -> SnapshotHistory:
    """A worktree's snapshots, the work that has gone missing, and what was skipped."""
    target, store_dir = await _find_target(context, params), context.shared.snapshots.directory
    await _catch_up(context, target)

    def read() -> SnapshotHistory:
        if os.path.exists(database_path(store_dir)):
            with (
                error_boundary("snapshots.expiry"),
                open_snapshot_store(store_dir, write=True) as store,
            ):
                retention.expire(store)
        with open_snapshot_store(store_dir) as store:
            found = history.read_history(store, target.root, target.wanted, params.at)
            skipped = describe_skipped(target.root, skipped_by_reason(store, target.root))
        notices = [notice.message for notice in recent_notices(None, WARNING_LIFETIME_S)]
        found.warnings = [*target.warnings, *skipped, *notices]
        return found

    return await finish_in_thread(read)


class ShowResult(Model):
    """The chosen versions, and the content if one file was asked for."""

    root: Annotated[str, about("The absolute path of the worktree.")]
    files: Annotated[list[SavedFile], about("The versions that a restore would bring back.")]
    content: Annotated[
        str | None,
        about(
            "The saved content, or for a symbolic link its target. It is null unless exactly one "
            "file, and no folder, was named. Bytes that are not UTF-8 appear as lone surrogates."
        ),
    ]


@method("rescue.show")
async def rescue_show(context: RequestContext, params: SnapshotParams) -> ShowResult:
    """The saved content of one file, or else the files that a restore would bring back."""
    target = await _find_target(context, params)
    await _catch_up(context, target)

    def read() -> ShowResult:
        with open_snapshot_store(context.shared.snapshots.directory) as store:
            chosen = history.choose_versions(
                store, target.root, target.wanted, params.at, lost=False
            )
            is_one = len(chosen) == 1 and target.wanted == {chosen[0].path}
            content = os.fsdecode(history.content_of(store, chosen[0])) if is_one else None
        return ShowResult(target.root, list(map(history.saved_file, chosen)), content)

    return await read_in_thread(read)


class RestoreParams(SnapshotParams):
    """Params that choose the files to restore, and their versions."""

    lost: Annotated[
        bool,
        about(
            "If true, the versions that went missing are restored, and not the newest ones. It "
            "cannot be combined with `at`."
        ),
    ] = False


def _require_files(params: FilesParams, verb: str) -> None:
    if not params.files:
        message = f"name the files or folders to {verb}"
        raise Failure(Code.INVALID_PARAMS, message, "use `.` for everything in this folder")


@method("rescue.restore", changes=True)
async def rescue_restore(context: RequestContext, params: RestoreParams) -> restoring.RescueResult:
    """Put saved versions back, the newest by default, saving first what they overwrite."""
    if params.lost and params.at:
        raise Failure(
            Code.INVALID_PARAMS, "`lost` and `at` cannot be used together", "give only one of them"
        )
    if not params.lost:
        _require_files(params, "restore")
    target, snapshots = await _find_target(context, params), context.shared.snapshots
    await require_writable(context.caller, snapshots.directory, target.root)
    await _catch_up(context, target)
    async with snapshots.lock_worktree(target.root):
        snapshots.forget(target.root)
        result = await finish_in_thread(
            restoring.restore, snapshots.directory, target.root, target.wanted,
            params.at, params.lost, target.limits, context.umask,
        )  # fmt: skip
    log.info("rescue.restored", path=target.root, files=len(result.files), kept=len(result.kept))
    if target.repo:
        repo = await target.repo.renewed()
        await snapshots.take_within(repo, repo.here, "rescue restore", _CATCH_UP_TIMEOUT_S)
    return result


class ForgetResult(Model):
    """The files whose saved versions were deleted."""

    root: Annotated[str, about("The absolute path of the worktree.")]
    files: Annotated[
        list[str],
        about("The files whose saved versions were all deleted. The paths are relative to `root`."),
    ]
    warnings: Annotated[
        list[str],
        about("A message for each damaged store that was set aside and may still hold copies."),
    ]


@method("rescue.forget", changes=True)
async def rescue_forget(context: RequestContext, params: FilesParams) -> ForgetResult:
    """Delete every saved version of these files for good, as of a secret."""
    _require_files(params, "forget")
    target, snapshots = await _find_target(context, params), context.shared.snapshots
    await require_writable(context.caller, snapshots.directory)

    def forget() -> list[str]:
        with open_snapshot_store(snapshots.directory, write=True) as store:
            return history.forget(store, target.root, target.wanted)

    async with snapshots.lock_worktree(target.root):
        snapshots.forget(target.root)
        files = await finish_in_thread(forget)
    set_aside = await read_in_thread(stores_set_aside, snapshots.directory)
    warnings = [f"the damaged store {store} may still hold copies" for store in set_aside]
    return ForgetResult(target.root, files, warnings)
