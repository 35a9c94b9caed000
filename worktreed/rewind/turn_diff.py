"""Prepares a `git diff` of what one turn changed, without writing to the repository.

The files of each side are laid out in a scratch folder, from which git stores them as `git add`
would. So line endings and filters make no difference between a saved and a committed file.
"""

import contextlib
import os
from collections.abc import AsyncIterator, Mapping
from functools import partial

from msgspec.structs import replace

from worktreed.base.tasks import finish_in_thread
from worktreed.git.location import Location
from worktreed.git.runner import Git
from worktreed.git.scratch_objects import SCRATCH_INDEX_CONFIG
from worktreed.git.trial_merges import TrialMerges, trial_merges
from worktreed.git.work_diff import WorkDiff
from worktreed.rescue.database import snapshot_store_dir
from worktreed.rescue.objects import LooseObjects, Unsavable, read_content
from worktreed.rescue.overwrite import create_with_content
from worktreed.rewind.differences import Differences, FileVersion, git_mode_of
from worktreed.rewind.marks import CheckoutState
from worktreed.rewind.plan import NOT_IN_STORE

_CONFIG = SCRATCH_INDEX_CONFIG | {"core.fileMode": "true", "core.symlinks": "true"}


@contextlib.asynccontextmanager
async def turn_diff(
    git: Git, location: Location, start: CheckoutState, differences: Differences, max_bytes: int
) -> AsyncIterator[WorkDiff]:
    """Prepare the diff. A file whose content is gone moves to `differences.unknown`."""
    with trial_merges(git, location.repo_location, ()) as scratch:
        folders = [f"{scratch.scratch}/{name}" for name in ("before", "after")]
        await finish_in_thread(_lay_out, location.require_root(), folders, differences, max_bytes)
        trees = []
        for side, folder in enumerate(folders):
            # A file that was already deleted would otherwise give way to a folder on one side only.
            versions: dict[str, FileVersion | None] = dict.fromkeys(start.deleted)
            versions |= {path: pair[side] for path, pair in differences.files.items()}
            trees.append(
                await _write_tree(scratch, replace(location, root=folder), start.head, versions)
            )
        yield WorkDiff(git, location, f"{folders[1]}.index", (*trees, "--"), scratch.env)


def _lay_out(root: str, folders: list[str], differences: Differences, max_bytes: int) -> None:
    """Write each side's uncommitted files into its folder. This does blocking I/O."""
    objects = LooseObjects(snapshot_store_dir())

    def content_of(path: str, version: FileVersion) -> bytes:
        if (data := objects.read(version.blob)) is not None:
            return data
        # The newest version of a file need not have been saved yet.
        content = read_content(f"{root}/{path}", max_bytes)
        if content is None or content.blob != version.blob:
            raise Unsavable(NOT_IN_STORE)
        return content.data

    for folder in folders:
        os.mkdir(folder)
    for path, versions in list(differences.files.items()):
        try:
            for folder, version in zip(folders, versions, strict=True):
                if version and not version.is_committed:
                    data = content_of(path, version)
                    os.makedirs(os.path.dirname(file := f"{folder}/{path}"), exist_ok=True)
                    create_with_content(file, data, git_mode_of(version.mode))
        except Unsavable as unsavable:
            del differences.files[path]
            differences.unknown[path] = unsavable.reason


async def _write_tree(
    scratch: TrialMerges,
    location: Location,
    base: str | None,
    versions: Mapping[str, FileVersion | None],
) -> str:
    """Return the tree of the commit `base`, with these versions in place of its own."""
    env = {**scratch.env, "GIT_INDEX_FILE": f"{location.root}.index"}
    run = partial(scratch.git.read, location, config=_CONFIG, env=env)
    await run("read-tree", base or "--empty")
    removed, committed, laid_out = [], [], []
    for path, version in versions.items():
        if version is None:
            removed.append(f"{path}\0")
        elif version.is_committed:
            committed.append(f"{version.mode:o} {version.blob}\t{path}\0")
        else:
            laid_out.append(f"{path}\0")
    for options, lines in (
        (("--force-remove", "--stdin"), removed),
        (("--index-info",), committed),
        (("--add", "--replace", "--stdin"), laid_out),
    ):
        if lines:
            await run("update-index", "-z", *options, stdin=os.fsencode("".join(lines)))
    return (await run("write-tree", "--missing-ok")).text
