"""The methods that list, show and restore snapshots of uncommitted work."""

import os
from dataclasses import dataclass
from typing import Annotated

import msgspec

from worktreed.api.method import PathParam, method
from worktreed.api.request_context import RequestContext
from worktreed.base.boundaries import error_boundary
from worktreed.base.errors import Code, Failure, operational
from worktreed.base.logs import log
from worktreed.base.paths import is_within
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.base.wire import Model
from worktreed.rescue import history, retention
from worktreed.rescue import restore as restoring
from worktreed.rescue.damaged_store import stores_set_aside
from worktreed.rescue.database import index_path, open_snapshot_store
from worktreed.rescue.history import SavedFile, SnapshotHistory
from worktreed.rescue.limits import SnapshotLimits, are_enabled, limits_from
from worktreed.rescue.moved_checkouts import follow_move
from worktreed.rescue.notices import recent_notices
from worktreed.rescue.occupied_checkouts import is_occupied
from worktreed.rescue.protection import describe_skipped, skipped_by_reason
from worktreed.rescue.snapshots import EDITS_REASON, WARNING_LIFETIME_S
from worktreed.tracking.facts import Repo

_CATCH_UP_S = 10


class FilesParams(PathParam):
    # Files or folders: absolute, or from `path`.
    files: list[str] = []  # noqa: RUF012


class SnapshotParams(FilesParams):
    at: Annotated[int, msgspec.Meta(gt=0, lt=1 << 62)] | None = None


@dataclass(frozen=True, slots=True)
class _Target:
    root: str
    # From the root, for which the empty path stands.
    wanted: set[str]
    # None once the checkout is gone, which its snapshots outlive.
    repo: Repo | None
    limits: SnapshotLimits
    warnings: list[str]


def _resolved(path: str) -> str:
    """A link that is named is the link, unless it is named as a folder."""
    folder, name = os.path.split(path)
    return (
        os.path.realpath(path)
        if name in ("", ".", "..")
        else os.path.join(os.path.realpath(folder), name)
    )


def _places(vault_dir: str, params: FilesParams) -> tuple[list[str], str, str | None]:
    """The files, the nearest folder that exists, and the root of the snapshots that cover it."""
    files = [_resolved(os.path.join(params.path, file)) for file in params.files]
    folder = first = files[0] if files else os.path.realpath(params.path)
    while os.path.islink(folder) or not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    with open_snapshot_store(vault_dir) as vault:
        return files, folder, vault.root_holding(first)


async def _target(session: RequestContext, params: FilesParams) -> _Target:
    if "" in params.files:
        raise operational("an empty path names nothing", "for the whole folder, give `.`")
    directory = session.snapshots.directory
    files, folder, root = await read_in_thread(_places, directory, params)
    repo: Repo | None
    try:
        repo = await session.open(folder)
        live_root = repo.here.require_root()
    except Failure:
        if root is None:
            raise
        repo = None
    else:
        with error_boundary("snapshots.following", path=live_root):
            await finish_in_thread(follow_move, directory, repo.here)
        files, folder, root = await read_in_thread(_places, directory, params)
        # A deeper one is of a nested worktree that is gone.
        repo, root = (None, root) if root and len(root) > len(live_root) else (repo, live_root)
    if outside := [file for file in files if not is_within(file, root)]:
        raise operational(f"{outside[0]} is outside {root}", "name one worktree's files at a time")
    warnings: list[str] = []
    limits = limits_from(await repo.config(), warnings) if repo else SnapshotLimits()
    if repo and not are_enabled(await repo.config()):
        warnings.append("worktreed.snapshots is false, so no new snapshots are taken here")
    return _Target(root, {file[len(root) + 1 :] for file in files} or {""}, repo, limits, warnings)


async def _catch_up(session: RequestContext, target: _Target) -> None:
    if (repo := target.repo) is None or not are_enabled(await repo.config()):
        return
    snapshots = session.snapshots
    try:
        known = await snapshots.standing(repo.here)
        is_in_use = known.has_current or known.lost or known.warnings
        if is_in_use or snapshots.failures(target.root) or await is_occupied(repo, session.caller):
            await snapshots.take_within(
                repo, repo.here, EDITS_REASON, _CATCH_UP_S, retry_skipped=True
            )
    except Failure as failure:
        snapshots.note_failure(target.root, failure)
    target.warnings.extend(snapshots.failures(target.root))


@method("rescue.list")
async def rescue_list(session: RequestContext, params: SnapshotParams) -> SnapshotHistory:
    """A worktree's snapshots, the work that has gone missing, and what was skipped."""
    target, directory = await _target(session, params), session.snapshots.directory
    await _catch_up(session, target)

    def read() -> SnapshotHistory:
        if os.path.exists(index_path(directory)):
            with (
                error_boundary("snapshots.expiry"),
                open_snapshot_store(directory, write=True) as vault,
            ):
                retention.expire(vault)
        with open_snapshot_store(directory) as vault:
            found = history.read_history(vault, target.root, target.wanted, params.at)
            skipped = describe_skipped(target.root, skipped_by_reason(vault, target.root))
        notices = [notice.message for notice in recent_notices(None, WARNING_LIFETIME_S)]
        found.warnings = [*target.warnings, *skipped, *notices]
        return found

    return await finish_in_thread(read)


class ShowResult(Model):
    root: str
    files: list[SavedFile]
    # If just one file was named. For a link, its target.
    content: str | None


@method("rescue.show")
async def rescue_show(session: RequestContext, params: SnapshotParams) -> ShowResult:
    """The saved content of one file, or else the files that a restore would bring back."""
    target = await _target(session, params)
    await _catch_up(session, target)

    def read() -> ShowResult:
        with open_snapshot_store(session.snapshots.directory) as vault:
            chosen = history.choose(vault, target.root, target.wanted, params.at, lost=False)
            is_one = len(chosen) == 1 and target.wanted == {chosen[0].path}
            content = os.fsdecode(history.content_of(vault, chosen[0])) if is_one else None
        return ShowResult(target.root, list(map(history.saved_file, chosen)), content)

    return await read_in_thread(read)


class RestoreParams(SnapshotParams):
    lost: bool = False


def _require_files(params: FilesParams, verb: str) -> None:
    if not params.files:
        message = f"name the files or folders to {verb}"
        raise Failure(Code.INVALID_PARAMS, message, "`.` is all beneath this folder")


@method("rescue.restore", changes=True)
async def rescue_restore(session: RequestContext, params: RestoreParams) -> restoring.RescueResult:
    """Put saved versions back, the newest by default, saving first what they overwrite."""
    if params.lost and params.at:
        raise Failure(Code.INVALID_PARAMS, "both `lost` and `at` choose versions", "give one")
    if not params.lost:
        _require_files(params, "restore")
    target, snapshots = await _target(session, params), session.snapshots
    await _catch_up(session, target)
    async with snapshots.turn(target.root):
        snapshots.forget(target.root)
        result = await finish_in_thread(
            restoring.restore, snapshots.directory, target.root, target.wanted,
            params.at, params.lost, target.limits, session.umask,
        )  # fmt: skip
    log.info("rescue.restored", path=target.root, files=len(result.files), kept=len(result.kept))
    if target.repo:
        repo = await target.repo.renewed()
        await snapshots.take_within(repo, repo.here, "rescue restore", _CATCH_UP_S)
    return result


class ForgetResult(Model):
    root: str
    files: list[str]
    warnings: list[str]


@method("rescue.forget", changes=True)
async def rescue_forget(session: RequestContext, params: FilesParams) -> ForgetResult:
    """Delete every saved version of these files for good, as of a secret."""
    _require_files(params, "forget")
    target, snapshots = await _target(session, params), session.snapshots

    def forget() -> list[str]:
        with open_snapshot_store(snapshots.directory, write=True) as vault:
            return history.forget(vault, target.root, target.wanted)

    async with snapshots.turn(target.root):
        snapshots.forget(target.root)
        files = await finish_in_thread(forget)
    set_aside = await read_in_thread(stores_set_aside, snapshots.directory)
    warnings = [f"the damaged store {store} may still hold copies" for store in set_aside]
    return ForgetResult(target.root, files, warnings)
