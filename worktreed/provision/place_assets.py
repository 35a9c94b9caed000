"""Links and copies assets into a worktree.

An asset is a file or folder that git does not track but the project needs, such as `.env`. The
asset manifest records what setup has placed, so that a later setup can tell its own files from the
user's.

No tracked or edited file is overwritten, and nothing is written through a symbolic link. Git is
made to ignore each path before the path exists.
"""

import errno
import filecmp
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Annotated, Literal

from anyio.from_thread import check_cancelled

from worktreed.base.errors import describe
from worktreed.base.paths import is_real_folder, is_within, names_in, path_and_parents
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.base.wire import Model, about
from worktreed.lifecycle.asset_manifest import FOLDER_STAMP, AssetManifest, link_stamp, stamp
from worktreed.provision.copying import delete_link, make_folders, put_copy, put_link
from worktreed.provision.job import SetupJob
from worktreed.provision.plan import Asset, PlacementMethod

# The action "kept" means that the path already held something that differs from the source.
Action = Literal["linked", "copied", "unchanged", "kept"]


class PlacedAsset(Model):
    """What setup did about one asset: a file or folder that git does not track."""

    action: Annotated[
        Action,
        about(
            "What setup did: `linked` or `copied` if it wrote the asset, `unchanged` if the asset "
            "was already up to date, and `kept` if the path holds something different that setup "
            "left alone."
        ),
    ]
    path: Annotated[str, about("The asset's path, relative to the worktree's root.")]
    source: Annotated[str, about("The absolute path from which the asset was linked or copied.")]


async def place_assets(job: SetupJob, assets: list[Asset]) -> list[PlacedAsset]:
    """Link or copy the assets, and return what was done."""
    if not assets:
        return []
    manifest = await read_in_thread(AssetManifest, job.root, job.files.location.git_dir)
    # If git cannot be made to ignore a folder as a whole, the next round of the loop splits that
    # folder into its entries.
    to_split: set[str] = set()
    while True:
        placements = await read_in_thread(_AssetSplitter(job, manifest, to_split).split, assets)
        not_ignored = set(
            await job.ignore([path_to_ignore for _, path_to_ignore in placements if path_to_ignore])
        )
        if not (folders := {path[:-1] for path in not_ignored if path.endswith("/")} - to_split):
            break
        to_split |= folders
    if not placements:
        return []
    for path in sorted(not_ignored):
        job.change.warn(f"left out {path}: a `!` rule in .gitignore would let it be committed")
    safe = [asset for asset, path_to_ignore in placements if path_to_ignore not in not_ignored]
    return await finish_in_thread(_AssetPlacer(job, manifest).place, safe)


def _venv_warning(path: str) -> str:
    return f"left out {path}: a shared virtual environment would run another checkout's code"


class _AssetSplitter:
    """Splits assets into paths that can each be linked or copied as a whole.

    The methods do blocking I/O.
    """

    def __init__(self, job: SetupJob, manifest: AssetManifest, to_split: set[str]) -> None:
        self._job, self._manifest, self._to_split = job, manifest, to_split
        self._checkouts = {job.root, *(worktree.path for worktree in job.source_checkout.worktrees)}
        self._planned_paths: set[str] = set()
        self._planned_parents: set[str] = set()

    def split(self, assets: list[Asset]) -> list[tuple[Asset, str | None]]:
        """Return pairs of an asset to place and the path that git must ignore for that asset.

        The path to ignore ends in a slash for a copied folder. It is None if the destination
        already holds a file or folder that setup did not put there.
        """
        found = []
        for asset in (part for whole in assets for part in self._parts(whole, is_top_level=True)):
            self._planned_paths.add(asset.path)
            self._planned_parents.update(path_and_parents(os.path.dirname(asset.path)))
            exists = os.path.lexists(f"{self._job.root}/{asset.path}")
            is_ours = not exists or self._manifest.source_stamp(asset.path) is not None
            slash = (
                "/" if asset.method is PlacementMethod.COPY and os.path.isdir(asset.source) else ""
            )
            found.append((asset, asset.path + slash if is_ours else None))
        return found

    def _parts(self, asset: Asset, *, is_top_level: bool) -> Iterator[Asset]:
        """Yield the asset, or its entries if it must be split, or nothing if it is left out.

        `is_top_level` is true for an asset of the plan, and false for an entry inside one.
        """
        files, path, warn = self._job.files, asset.path, self._job.change.warn
        destination = f"{files.root}/{path}"
        is_folder = asset.method is not PlacementMethod.COPY_KEEPING_LINKS and os.path.isdir(
            asset.source
        )
        if asset.source == destination or not self._planned_paths.isdisjoint(
            path_and_parents(path)
        ):
            return
        if (obstacle := self._obstacle(asset)) is not None:
            if obstacle and is_top_level:
                warn(f"left out {path}: {obstacle}")
            return
        if venv := self._enclosing_venv(asset):
            warn(_venv_warning(venv))
        elif is_folder and self._must_be_split(asset):
            if (
                asset.method is PlacementMethod.LINK
                and is_top_level
                and asset.is_from_config
                and files.tracked_beneath(path)
            ):
                warn(f"{path} holds tracked files, so its other entries are linked one by one")
            for name in names_in(asset.source):
                part = replace(asset, source=f"{asset.source}/{name}", path=f"{path}/{name}")
                if name != ".git" and not self._is_tracked_at_source(part):
                    yield from self._parts(part, is_top_level=False)
        elif not is_folder and (files.tracked_beneath(path) or path in self._planned_parents):
            warn(f"left out {path}: that is a folder in this worktree")
        elif asset.method is PlacementMethod.MIRROR:
            yield replace(asset, method=PlacementMethod.LINK if is_folder else PlacementMethod.COPY)
        else:
            yield asset

    def _obstacle(self, asset: Asset) -> str | None:
        """Return why the asset cannot be placed, or None if it can.

        An empty reason means that the path already leads to the source through a link, so that no
        warning is needed.
        """
        if asset.source in self._checkouts:
            return "it is a checkout of this repository"
        for path in path_and_parents(asset.path):
            if self._job.files.tracks(path):
                return "it is tracked" if path == asset.path else f"{path} is tracked"
            parent = f"{self._job.root}/{path}"
            if path != asset.path and os.path.lexists(parent) and not is_real_folder(parent):
                real_destination = os.path.realpath(f"{self._job.root}/{asset.path}")
                leads_to_source = real_destination == os.path.realpath(asset.source)
                return "" if leads_to_source else f"{path} is a link or a file in this worktree"
        return None

    def _enclosing_venv(self, asset: Asset) -> str | None:
        """Return the path of the Python virtual environment that is or contains the asset."""
        source = asset.source
        for path in path_and_parents(asset.path):
            if os.path.isfile(f"{source}/pyvenv.cfg"):
                return path
            source = os.path.dirname(source)
        return None

    def _must_be_split(self, asset: Asset) -> bool:
        source = os.path.realpath(asset.source)
        was_copied_whole = self._manifest.source_stamp(asset.path) == FOLDER_STAMP
        return bool(
            self._job.files.tracked_beneath(asset.path)
            or asset.path in self._planned_parents
            or asset.path in self._to_split
            or (is_real_folder(f"{self._job.root}/{asset.path}") and not was_copied_whole)
            or any(is_within(checkout, source) for checkout in self._checkouts)
        ) and not self._is_link_loop(asset, source)

    def _is_link_loop(self, asset: Asset, real_source: str) -> bool:
        """Return whether the source is a link to a folder that contains the link itself."""
        return os.path.islink(asset.source) and is_within(
            os.path.realpath(os.path.dirname(asset.source)), real_source
        )

    def _is_tracked_at_source(self, asset: Asset) -> bool:
        source_files = self._job.source_checkout.files
        return bool(
            source_files and source_files.tracks(asset.source.removeprefix(f"{source_files.root}/"))
        )


class _AssetPlacer:
    """Makes the links and copies, and records them in the asset manifest.

    The methods do blocking I/O.
    """

    def __init__(self, job: SetupJob, manifest: AssetManifest) -> None:
        self._job, self._manifest = job, manifest

    def place(self, assets: list[Asset]) -> list[PlacedAsset]:
        try:
            actions = [(self._place_or_warn(asset), asset) for asset in assets]
        finally:
            self._manifest.save()
        return [
            PlacedAsset(action, asset.path, asset.source) for action, asset in actions if action
        ]

    def _place_or_warn(self, asset: Asset) -> Action | None:
        """Place one asset, or warn and return None if that fails.

        The error is raised only if the disk is full or the worktree is gone.
        """
        check_cancelled()
        try:
            return self._place(asset)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT) or not os.path.isdir(self._job.root):
                raise
            self._job.change.warn(f"left out {asset.path}: {describe(error)}")
            return None

    def _place(self, asset: Asset) -> Action | None:
        if asset.method is PlacementMethod.LINK:
            return self._link_or_copy(asset, asset.source)
        if asset.method is PlacementMethod.COPY_KEEPING_LINKS and os.path.islink(asset.source):
            return self._link_or_copy(asset, self._link_target(asset))
        if os.path.isfile(asset.source):
            return self._link_or_copy(asset, None)
        if os.path.isfile(f"{asset.source}/pyvenv.cfg"):
            self._job.change.warn(_venv_warning(asset.path))
            return None
        if os.path.isdir(asset.source):
            return self._copy_folder(asset)
        raise OSError(errno.EINVAL, "neither a file nor a folder", asset.source)

    def _link_target(self, asset: Asset) -> str:
        """Return the target for the worktree's copy of a symbolic link.

        A relative link that leaves the checkout would lead somewhere else from the worktree, so
        such a link is resolved to an absolute path.
        """
        target = os.readlink(asset.source)
        from_root = os.path.normpath(os.path.join(os.path.dirname(asset.path), target))
        return os.path.realpath(asset.source) if is_within(from_root, os.pardir) else target

    def _link_or_copy(self, asset: Asset, link_target: str | None) -> Action:
        """Make a link to `link_target` or, if that is None, a copy of the source file."""
        destination = f"{self._job.root}/{asset.path}"
        wanted_stamp = link_stamp(link_target) if link_target else stamp(asset.source, follow=True)
        if os.path.lexists(destination):
            if is_real_folder(destination) or not self._manifest.is_untouched(asset.path):
                return "unchanged" if _matches_source(asset, destination, wanted_stamp) else "kept"
            if self._manifest.source_stamp(asset.path) == wanted_stamp:
                return "unchanged"
        make_folders(self._job.root, os.path.dirname(asset.path), self._job.umask)
        is_untouched = partial(self._manifest.is_untouched, asset.path)
        if link_target:
            put_link(link_target, destination, is_untouched)
        else:
            put_copy(asset.source, destination, is_untouched)
        self._manifest.note(asset.path, wanted_stamp)
        return "linked" if asset.method is PlacementMethod.LINK else "copied"

    def _copy_folder(self, asset: Asset) -> Action:
        destination, actions = f"{self._job.root}/{asset.path}", set()
        delete_link(destination, partial(self._manifest.is_untouched, asset.path))
        if not os.path.lexists(destination):
            make_folders(self._job.root, asset.path, self._job.umask)
            os.chmod(destination, os.stat(asset.source).st_mode & 0o777 | 0o700)
            self._manifest.note(asset.path, FOLDER_STAMP)
            actions.add("copied")
        elif not is_real_folder(destination):
            return "kept"
        # A clone is copied only once: refreshing some of its files would mix two states of its
        # repository. Its HEAD is copied last, so that a copy which was interrupted is finished.
        if os.path.lexists(f"{destination}/.git/HEAD"):
            return "unchanged"
        for name in sorted(names_in(asset.source), key=lambda name: name in (".git", "HEAD")):
            inner = Asset(
                PlacementMethod.COPY_KEEPING_LINKS, f"{asset.source}/{name}", f"{asset.path}/{name}"
            )
            # Skip a `.git` file. It would make the copy share the git directory of someone's
            # worktree.
            if name != ".git" or os.path.isdir(inner.source):
                actions.add(self._place_or_warn(inner) or "unchanged")
        if "copied" in actions:
            return "copied"
        return "kept" if "kept" in actions else "unchanged"


def _matches_source(asset: Asset, destination: str, wanted_stamp: str) -> bool:
    if os.path.islink(destination) or asset.method is PlacementMethod.LINK:
        return stamp(destination) == wanted_stamp
    return filecmp.cmp(asset.source, destination, shallow=False)
