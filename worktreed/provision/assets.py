"""Links and copies a worktree's assets.

Nothing tracked or edited is overwritten, nothing is written through a link, and git ignores each
path before it exists.
"""

import errno
import filecmp
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Literal

from anyio.from_thread import check_cancelled

from worktreed.base.errors import describe
from worktreed.base.paths import is_real_folder, is_within, names_in, upward
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.base.wire import Model
from worktreed.lifecycle.asset_manifest import FOLDER, AssetManifest, link_stamp, stamp
from worktreed.provision.copying import delete_link, make_folders, put_copy, put_link
from worktreed.provision.job import Job
from worktreed.provision.plan import Asset, How

# "kept" is what was there already, and differs from the source.
Action = Literal["linked", "copied", "unchanged", "kept"]


class PlacedAsset(Model):
    action: Action
    path: str
    source: str


async def place_assets(job: Job, assets: list[Asset]) -> list[PlacedAsset]:
    if not assets:
        return []
    ledger = await read_in_thread(AssetManifest, job.root, job.tree.location.git_dir)
    # A folder that git cannot be made to ignore whole is given file by file.
    to_split: set[str] = set()
    while True:
        placements = await read_in_thread(_Sorter(job, ledger, to_split).sort_out, assets)
        exposed = set(await job.hide([as_asked for _, as_asked in placements if as_asked]))
        if not (folders := {path[:-1] for path in exposed if path.endswith("/")} - to_split):
            break
        to_split |= folders
    if not placements:
        return []
    for path in sorted(exposed):
        job.change.warn(f"left out {path}: a `!` rule in .gitignore would let it be committed")
    safe = [asset for asset, as_asked in placements if as_asked not in exposed]
    return await finish_in_thread(_Placer(job, ledger).place, safe)


def _venv_warning(path: str) -> str:
    return f"left out {path}: a shared virtual environment would run another checkout's code"


class _Sorter:
    """Breaks assets down to the paths that can be given whole. Blocks."""

    def __init__(self, job: Job, ledger: AssetManifest, to_split: set[str]) -> None:
        self._job, self._ledger, self._to_split = job, ledger, to_split
        self._checkouts = {job.root, *(worktree.path for worktree in job.origin.worktrees)}
        self._taken: set[str] = set()
        self._above_taken: set[str] = set()

    def sort_out(self, assets: list[Asset]) -> list[tuple[Asset, str | None]]:
        """Each with the path that git is to ignore, unless someone else's file is there."""
        found = []
        for asset in (part for whole in assets for part in self._parts(whole, named=True)):
            self._taken.add(asset.path)
            self._above_taken.update(upward(os.path.dirname(asset.path)))
            there = os.path.lexists(f"{self._job.root}/{asset.path}")
            is_ours = not there or self._ledger.source_stamp(asset.path) is not None
            slash = "/" if asset.how is How.COPY and os.path.isdir(asset.source) else ""
            found.append((asset, asset.path + slash if is_ours else None))
        return found

    def _parts(self, asset: Asset, *, named: bool) -> Iterator[Asset]:
        tree, path, warn = self._job.tree, asset.path, self._job.change.warn
        destination = f"{tree.root}/{path}"
        is_folder = asset.how is not How.INCLUDE and os.path.isdir(asset.source)
        if asset.source == destination or not self._taken.isdisjoint(upward(path)):
            return
        if (obstacle := self._obstacle(asset)) is not None:
            if obstacle and named:
                warn(f"left out {path}: {obstacle}")
            return
        if venv := self._venv_around(asset):
            warn(_venv_warning(venv))
        elif is_folder and self._must_be_split(asset):
            if asset.how is How.LINK and named and asset.place and tree.tracked_beneath(path):
                warn(f"{path} holds tracked files, so its other entries are linked one by one")
            for name in names_in(asset.source):
                part = replace(asset, source=f"{asset.source}/{name}", path=f"{path}/{name}")
                if name != ".git" and not self._is_tracked_at_source(part):
                    yield from self._parts(part, named=False)
        elif not is_folder and (tree.tracked_beneath(path) or path in self._above_taken):
            warn(f"left out {path}: that is a folder in this worktree")
        elif asset.how is How.MIRROR:
            yield replace(asset, how=How.LINK if is_folder else How.COPY)
        else:
            yield asset

    def _obstacle(self, asset: Asset) -> str | None:
        if asset.source in self._checkouts:
            return "it is a checkout of this repository"
        for path in upward(asset.path):
            if self._job.tree.tracks(path):
                return "it is tracked" if path == asset.path else f"{path} is tracked"
            parent = f"{self._job.root}/{path}"
            if path != asset.path and os.path.lexists(parent) and not is_real_folder(parent):
                arrives = os.path.realpath(f"{self._job.root}/{asset.path}")
                is_there = arrives == os.path.realpath(asset.source)
                return "" if is_there else f"{path} is a link or a file in this worktree"
        return None

    def _venv_around(self, asset: Asset) -> str | None:
        source = asset.source
        for path in upward(asset.path):
            if os.path.isfile(f"{source}/pyvenv.cfg"):
                return path
            source = os.path.dirname(source)
        return None

    def _must_be_split(self, asset: Asset) -> bool:
        source = os.path.realpath(asset.source)
        was_made_whole = self._ledger.source_stamp(asset.path) == FOLDER
        return bool(
            self._job.tree.tracked_beneath(asset.path)
            or asset.path in self._above_taken
            or asset.path in self._to_split
            or (is_real_folder(f"{self._job.root}/{asset.path}") and not was_made_whole)
            or any(is_within(checkout, source) for checkout in self._checkouts)
        ) and not self._is_a_loop(asset, source)

    def _is_a_loop(self, asset: Asset, real_source: str) -> bool:
        return os.path.islink(asset.source) and is_within(
            os.path.realpath(os.path.dirname(asset.source)), real_source
        )

    def _is_tracked_at_source(self, asset: Asset) -> bool:
        main = self._job.origin.files
        return bool(main and main.tracks(asset.source.removeprefix(f"{main.root}/")))


class _Placer:
    """Blocks."""

    def __init__(self, job: Job, ledger: AssetManifest) -> None:
        self._job, self._ledger = job, ledger

    def place(self, assets: list[Asset]) -> list[PlacedAsset]:
        try:
            actions = [(self._attempt(asset), asset) for asset in assets]
        finally:
            self._ledger.save()
        return [
            PlacedAsset(action, asset.path, asset.source) for action, asset in actions if action
        ]

    def _attempt(self, asset: Asset) -> Action | None:
        check_cancelled()
        try:
            return self._place(asset)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT) or not os.path.isdir(self._job.root):
                raise
            self._job.change.warn(f"left out {asset.path}: {describe(error)}")
            return None

    def _place(self, asset: Asset) -> Action | None:
        if asset.how is How.LINK:
            return self._put(asset, asset.source)
        if asset.how is How.INCLUDE and os.path.islink(asset.source):
            return self._put(asset, self._link_target(asset))
        if os.path.isfile(asset.source):
            return self._put(asset, None)
        if os.path.isfile(f"{asset.source}/pyvenv.cfg"):
            self._job.change.warn(_venv_warning(asset.path))
            return None
        if os.path.isdir(asset.source):
            return self._copy_folder(asset)
        raise OSError(errno.EINVAL, "neither a file nor a folder", asset.source)

    def _link_target(self, asset: Asset) -> str:
        """A relative link that leaves the checkout would lead elsewhere from the worktree."""
        target = os.readlink(asset.source)
        leaves = os.path.normpath(os.path.join(os.path.dirname(asset.path), target))[:3] == "../"
        return os.path.realpath(asset.source) if leaves else target

    def _put(self, asset: Asset, link_target: str | None) -> Action:
        destination = f"{self._job.root}/{asset.path}"
        wanted = link_stamp(link_target) if link_target else stamp(asset.source, follow=True)
        if os.path.lexists(destination):
            if is_real_folder(destination) or not self._ledger.is_untouched(asset.path):
                return "unchanged" if _is_same(asset, destination, wanted) else "kept"
            if self._ledger.source_stamp(asset.path) == wanted:
                return "unchanged"
        make_folders(self._job.root, os.path.dirname(asset.path), self._job.umask)
        is_untouched = partial(self._ledger.is_untouched, asset.path)
        if link_target:
            put_link(link_target, destination, is_untouched)
        else:
            put_copy(asset.source, destination, is_untouched)
        self._ledger.note(asset.path, wanted)
        return "linked" if asset.how is How.LINK else "copied"

    def _copy_folder(self, asset: Asset) -> Action:
        destination, actions = f"{self._job.root}/{asset.path}", set()
        delete_link(destination, partial(self._ledger.is_untouched, asset.path))
        if not os.path.lexists(destination):
            make_folders(self._job.root, asset.path, self._job.umask)
            os.chmod(destination, os.stat(asset.source).st_mode & 0o777 | 0o700)
            self._ledger.note(asset.path, FOLDER)
            actions.add("copied")
        elif not is_real_folder(destination):
            return "kept"
        for name in names_in(asset.source):
            inner = Asset(How.INCLUDE, f"{asset.source}/{name}", f"{asset.path}/{name}")
            # A `.git` file would make the copy a second face of someone's worktree.
            if name != ".git" or os.path.isdir(inner.source):
                actions.add(self._attempt(inner) or "unchanged")
        return "copied" if "copied" in actions else "kept" if "kept" in actions else "unchanged"


def _is_same(asset: Asset, destination: str, wanted: str) -> bool:
    if os.path.islink(destination) or asset.how is How.LINK:
        return stamp(destination) == wanted
    return filecmp.cmp(asset.source, destination, shallow=False)
