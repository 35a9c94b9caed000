"""This module undoes a create that failed or was interrupted.

Someone may already have written files in the new worktree. So a finished checkout goes to the
trash. From an unfinished checkout, only the files whose bytes are in the start commit are deleted,
and anything else goes to the trash.

A create is identified by its token, a random id that it writes into the new worktree's admin
directory, `.git/worktrees/<name>`. The caller must hold the repository's lock.
"""

import hashlib
import os
from dataclasses import replace

from worktreed.base.atomic_write import content_of, replace_if_unchanged
from worktreed.base.deleting import remove_empty_folders
from worktreed.base.paths import names_in, open_regular, read_text
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.git.discovery import git_dir_named_by
from worktreed.git.runner import ANY_STATUS, split_nul
from worktreed.git.scratch_objects import hash_name_of
from worktreed.git.worktrees import TOKEN_FILE
from worktreed.lifecycle.branches import delete_branch_made_by
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.directory_trees import delete_tree
from worktreed.lifecycle.exclude_rules import update_excludes_or_warn
from worktreed.lifecycle.move_to_trash import admin_stamp, move_to_trash
from worktreed.lifecycle.removal_checks import load_target
from worktreed.lifecycle.trash import TrashEntry
from worktreed.store.journal import Creating

# Each of git's checkout workers leaves at most one half-written file, and those files are the
# newest. So only this many of the newest files are compared with the start of their blobs.
_MAX_HALF_WRITTEN = 32
_MAX_COMPARED_BYTES = 32 << 20


def find_admin_dir(change: ChangeContext, token: str) -> str | None:
    """Return the admin directory that this create made, or None. This does blocking I/O.

    The directory is recognised by the token in its lock reason or token file, which no other has.
    """
    for name in names_in(admin_root := f"{change.repo_location.common_dir}/worktrees"):
        marks = (read_text(f"{admin_root}/{name}/{file}") or "" for file in ("locked", TOKEN_FILE))
        if any(token in mark for mark in marks):
            return f"{admin_root}/{name}"
    return None


def unlock(git_dir: str, token: str) -> None:
    """Remove git's lock on the worktree, but only if this create placed that lock."""
    if os.fsencode(token) in ((reason := content_of(f"{git_dir}/locked")) or b""):
        replace_if_unchanged(f"{git_dir}/locked", reason, None)


def is_checked_out(git_dir: str) -> bool:
    """Return whether git has finished the checkout, so that the worktree may already be in use.

    git writes the index last, so the checkout is complete if there is an index.
    """
    return os.path.exists(f"{git_dir}/index")


async def roll_back(change: ChangeContext, token: str, operation: Creating) -> TrashEntry | None:
    """Undo the create. Return the trash entry, if anything was moved to the trash."""
    path, entry = change.journal.resolve(operation.path), None
    if git_dir := await read_in_thread(find_admin_dir, change, token):
        path = await read_in_thread(_current_path, git_dir, path)
        is_ours = await read_in_thread(git_dir_named_by, path) == git_dir
        if is_ours and not is_checked_out(git_dir):
            await _delete_files_of_commit(change, path, operation.record.start_commit)
        if is_checked_out(git_dir) or (is_ours and names_in(path) != [".git"]):
            entry = await _trash_worktree(change, token, git_dir, operation)
        else:
            await finish_in_thread(_delete_empty_worktree, path, git_dir)
    folders = map(change.journal.resolve, operation.makes_folders)
    await finish_in_thread(remove_empty_folders, folders)
    await delete_branch_made_by(change, token, operation)
    await update_excludes_or_warn(change)
    await change.journal.end(token)
    return entry


def _current_path(git_dir: str, planned: str) -> str:
    """Return the path that git has for the worktree if the worktree is there, or else `planned`.

    The planned path follows the repository when that is moved, but a worktree beside the repository
    may have stayed where it was.
    """
    pointer = (read_text(f"{git_dir}/gitdir") or "").rstrip("\n")
    registered = os.path.dirname(os.path.normpath(os.path.join(git_dir, pointer)))
    return registered if pointer and git_dir_named_by(registered) == git_dir else planned


async def _trash_worktree(
    change: ChangeContext, token: str, git_dir: str, operation: Creating
) -> TrashEntry:
    await finish_in_thread(unlock, git_dir, token)
    stamp = await read_in_thread(admin_stamp, git_dir)
    target = await load_target(change, git_dir, recovering=True)
    for nested in sorted(target.nested, key=lambda each: each.path, reverse=True):
        nested_stamp = await read_in_thread(admin_stamp, nested.git_dir)
        await move_to_trash(
            change, await load_target(change, nested.git_dir), nested_stamp, batch=None
        )
    return (
        await move_to_trash(change, replace(target, record=operation.record), stamp, batch=None)
    )[0]


def _delete_empty_worktree(path: str, git_dir: str) -> None:
    """Delete a worktree that holds no work.

    The caller has checked that the admin directory has this create's token and no index, and that
    the worktree's folder has no files.
    """
    if git_dir_named_by(path) == git_dir:
        replace_if_unchanged(f"{path}/.git", content_of(f"{path}/.git"), None)
    remove_empty_folders([path])
    delete_tree(git_dir)
    remove_empty_folders([os.path.dirname(git_dir)])


async def _delete_files_of_commit(change: ChangeContext, root: str, commit: str) -> None:
    """Delete the files that are whole or half-written copies of files in `commit`.

    If a full disk stopped the checkout, this is the step that frees the space.
    """
    if await read_in_thread(names_in, root) == [".git"]:
        return
    listed = await change.git.read(change.repo_location, "ls-tree", "-r", "-z", commit)
    entries = (record.split("\t", 1) for record in split_nul(listed.stdout))
    blobs = {f"{root}/{path}": metadata.split()[2] for metadata, path in entries}
    differing = await finish_in_thread(_delete_whole_copies, root, blobs)
    for path in differing[:_MAX_HALF_WRITTEN]:
        size = await change.git.read(
            change.repo_location, "cat-file", "-s", blobs[path], ok=ANY_STATUS
        )
        if not size.status and os.path.getsize(path) < int(size.text) <= _MAX_COMPARED_BYTES:
            blob = await change.git.read(change.repo_location, "cat-file", "blob", blobs[path])
            if blob.stdout.startswith((content := await read_in_thread(content_of, path)) or b""):
                await finish_in_thread(replace_if_unchanged, path, content, None)
    folders = [folder for folder, _, _ in os.walk(root, topdown=False)]
    await finish_in_thread(remove_empty_folders, folders[:-1])


def _delete_whole_copies(root: str, blobs: dict[str, str]) -> list[str]:
    """Delete each file that is identical to its blob in `blobs`, which is keyed by path.

    Return the files that exist but differ from their blobs, newest first.
    """
    differing = []
    for folder, folders, files in os.walk(root):
        for path in (f"{folder}/{name}" for name in folders + files):
            if path not in blobs or not (os.path.islink(path) or os.path.isfile(path)):
                continue
            if _blob_id(path, hash_name_of(blobs[path])) == blobs[path]:
                os.unlink(path)
            elif not os.path.islink(path):
                differing.append(path)
    return sorted(differing, key=os.path.getmtime, reverse=True)


def _blob_id(path: str, algorithm: str) -> str:
    digest = hashlib.new(algorithm, b"blob %d\0" % os.lstat(path).st_size)
    if os.path.islink(path):
        digest.update(os.readlink(os.fsencode(path)))
        return digest.hexdigest()
    with open_regular(path) as file:
        return hashlib.file_digest(file, lambda: digest).hexdigest()
