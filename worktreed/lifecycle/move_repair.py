"""This module repairs a checkout whose move failed or was killed halfway (see branch_move.py).

Someone may have edited a file since. So a file is deleted only if it holds what the move was
writing, and an index entry is changed only if it is exactly that of the commit that HEAD is not at.
"""

import contextlib
import os
from collections.abc import Mapping
from functools import partial

from worktreed.base.deleting import remove_empty_folders
from worktreed.base.paths import is_file_in, path_and_parents, read_bytes
from worktreed.base.tasks import finish_in_thread, map_concurrently, read_in_thread, run_both
from worktreed.git.location import Location
from worktreed.git.runner import ANY_STATUS, LONG_TIMEOUT_S, Git, join_nul, split_nul
from worktreed.git.tree_changes import LINK, NO_FILE, SUBMODULE, FileChange, FileChanges
from worktreed.lifecycle.index_lock import DRAFT_CONFIG
from worktreed.lifecycle.move_obstacles import status_of_tracked


async def put_files_back(git: Git, checkout: Location, changes: FileChanges) -> list[str]:
    """Make the files that the move wrote as the index has them. Return those edited since."""
    root = checkout.require_root()
    status, listed = await run_both(
        partial(status_of_tracked, git, checkout, changes),
        partial(git.read, checkout, "ls-files", "-z"),
    )
    differing = [e.path for e in status.entries if e.unstaged_change and e.path in changes]
    suspects = [*differing, *changes.keys() - split_nul(listed.stdout)]

    is_file = partial(is_file_in, root)

    async def delete(path: str) -> bool:
        return await _delete_if_written(git, checkout, path, changes[path])

    present = await read_in_thread(lambda: list(filter(is_file, suspects)))
    # Every deletion comes first, so that a full disk has room for the old files.
    were_deleted = await map_concurrently(delete, present)
    files = (path for path, change in changes.items() if change.old_mode != SUBMODULE)
    folders = {f"{root}/{folder}" for path in files for folder in path_and_parents(path)}
    await finish_in_thread(remove_empty_folders, sorted(folders, reverse=True))
    edited = [path for path, deleted in zip(present, were_deleted, strict=True) if not deleted]

    def is_free(path: str) -> bool:
        return not os.path.lexists(f"{root}/{path}") and set(edited).isdisjoint(
            path_and_parents(path)
        )

    if missing := await read_in_thread(lambda: list(filter(is_free, differing))):
        try:
            await git.run(
                checkout, "checkout-index", "-z", "--stdin", stdin=join_nul(missing),
                timeout=LONG_TIMEOUT_S,
            )  # fmt: skip
        except BaseException:
            # A later attempt would take a file that git left unfinished for somebody's edit.
            for path in await read_in_thread(lambda: list(filter(is_file, missing))):
                await _delete_if_written(git, checkout, path, changes[path].reversed())
            raise
    return sorted(edited)


async def _delete_if_written(git: Git, checkout: Location, path: str, change: FileChange) -> bool:
    """Delete the file if it is the new version, or the start of it. Return whether it is gone."""
    if change.new_mode in (NO_FILE, SUBMODULE):
        return False
    kind = ["blob"] if change.new_mode == LINK else ["--filters", f"--path={path}"]
    new = await git.read(checkout, "cat-file", *kind, change.new_id, ok=ANY_STATUS)
    file = f"{checkout.require_root()}/{path}"
    # `git gc` may have deleted a version that a merge made, but a whole copy still has its id.
    has_new_id = (
        bool(new.status)
        and change.new_id
        == (
            await git.read(checkout, "hash-object", f"--path={path}", "--", file, ok=ANY_STATUS)
        ).text
    )

    def delete() -> bool:
        if os.path.islink(file):
            is_written = os.fsencode(os.readlink(file)) == new.stdout
        else:
            size = len(new.stdout)
            is_written = has_new_id or (
                os.path.getsize(file) <= size and new.stdout.startswith(read_bytes(file, size))
            )
        if is_written:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(file)
        return is_written

    return await finish_in_thread(delete)


async def outdated_entries(git: Git, checkout: Location, changes: FileChanges) -> list[str]:
    """Return the changed paths that the index has in their old version."""
    listed = await git.read(checkout, "ls-files", "--stage", "-z")
    rows = (row.split("\t", 1) for row in split_nul(listed.stdout))
    entries = {path: entry for entry, path in rows}
    return [
        path
        for path, each in changes.items()
        if entries.get(path)
        == (None if each.old_mode == NO_FILE else f"{each.old_mode} {each.old_id} 0")
    ]


async def reset_entries(
    git: Git, checkout: Location, paths: list[str], env: Mapping[str, str] = {}
) -> None:
    """Give these paths HEAD's entries in the index."""
    await git.run(
        checkout, "reset", "--quiet", "--pathspec-from-file=-", "--pathspec-file-nul",
        stdin=join_nul(paths), config=DRAFT_CONFIG, env={"GIT_LITERAL_PATHSPECS": "1", **env},
    )  # fmt: skip
