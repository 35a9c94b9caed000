"""Lists the worktrees that a repository has on record.

A linked worktree's admin directory is its own git directory, `worktrees/<name>` inside the
repository's. It holds the worktree's HEAD and index, and the state of any paused operation.
"""

import os
import unicodedata
from dataclasses import dataclass, replace

from worktreed.base.disk_spelling import DiskSpellings, repository_ignores_case
from worktreed.base.paths import names_in, read_text
from worktreed.base.tasks import read_in_thread
from worktreed.git.location import Location
from worktreed.git.refs import LOCAL
from worktreed.git.runner import Git, failure_of, split_nul

# git leaves these files in a worktree's git directory while the named operation is paused.
OPERATION_FILES = {
    "rebase-merge": "rebase",
    "rebase-apply": "rebase or am",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "sequencer": "cherry-pick or revert",
    "BISECT_LOG": "bisect",
    "NOTES_MERGE_PARTIAL": "notes merge",
}
# In a repository that uses a reftable, these names are refs in the table, and not files.
_OPERATION_REFS = ("CHERRY_PICK_HEAD", "REVERT_HEAD", "NOTES_MERGE_PARTIAL")
# These files name the branch that a paused rebase or bisect will return to.
_RETURN_FILES = ("rebase-merge/head-name", "rebase-apply/head-name", "BISECT_START")
# This file in the admin directory ties a worktree to its row in the store. Names and paths get
# reused, but the token in this file does not.
TOKEN_FILE = "worktreed-token"
_MAX_ATTEMPTS = 3


@dataclass(frozen=True, slots=True)
class Worktree:
    """One checkout that git has on record. Its folder may no longer exist."""

    path: str
    git_dir: str
    is_main: bool
    bare: bool
    # `head` is None when the branch has no commit.
    head: str | None
    # `branch` is None when HEAD is detached.
    branch: str | None
    # `lock_reason` is None when the worktree is not locked.
    lock_reason: str | None
    # This names the operation that is paused here, such as "rebase".
    operation: str | None
    token: str | None
    # This is the branch or commit that a paused rebase or bisect has left, and will go back to.
    returns_to: str | None
    # Where case is ignored, `git switch MAIN` works, and commits then move `main`. This is the
    # branch's own spelling, if that differs from `branch`.
    stored_branch: str | None = None

    def holds(self, branch: str) -> bool:
        """Return whether the branch is checked out here, or will be after a paused operation."""
        return branch in (self.branch, self.returns_to, self.stored_branch)

    @property
    def id(self) -> str:
        return self.path.rpartition("/")[2]


async def read_worktrees(git: Git, repo_location: Location) -> tuple[Worktree, ...]:
    """Return the repository's worktrees, with the main checkout first."""
    # The listing is retried, because git dies if it meets the files of a worktree that another git
    # is still writing.
    for _ in range(_MAX_ATTEMPTS):
        result = await git.read(repo_location, "worktree", "list", "--porcelain", "-z", ok=(0, 128))
        if result.status == 0:
            found = await read_in_thread(
                _parse_worktrees, repo_location.common_dir, split_nul(result.stdout)
            )
            in_reftable = os.path.isdir(f"{repo_location.common_dir}/reftable")
            return await _with_paused_refs(git, repo_location, found) if in_reftable else found
    raise failure_of(result, "worktree list", repo_location.common_dir)


async def _with_paused_refs(
    git: Git, repo_location: Location, worktrees: tuple[Worktree, ...]
) -> tuple[Worktree, ...]:
    """Add the paused operations that only the reftable records."""
    prefixes = (
        "main-worktree" if each.is_main else f"worktrees/{os.path.basename(each.git_dir)}"
        for each in worktrees
    )
    stdin = "".join(f"{prefix}/{ref}\n" for prefix in prefixes for ref in _OPERATION_REFS)
    result = await git.read(
        repo_location, "cat-file", "--batch-check=found", stdin=os.fsencode(stdin)
    )
    lines, completed = iter(result.text.split("\n")), []
    for each in worktrees:
        paused = [OPERATION_FILES[ref] for ref in _OPERATION_REFS if next(lines, "") == "found"]
        completed.append(replace(each, operation=each.operation or next(iter(paused), None)))
    return tuple(completed)


def _parse_worktrees(common_dir: str, fields: list[str]) -> tuple[Worktree, ...]:
    listed: list[dict[str, str]] = []
    for field in filter(None, fields):
        name, _, value = field.partition(" ")
        if name == "worktree":
            listed.append({})
        listed[-1][name] = value
    if repository_ignores_case(common_dir):
        _respell(common_dir, listed)
    git_dirs = admin_directories(common_dir)
    worktrees = [_read_worktree(listed[0], common_dir, is_main=True)]
    for entry in listed[1:]:
        # A worktree without an admin directory has been removed since git listed it.
        if found := git_dirs.get(os.path.normpath(entry["worktree"])):
            worktrees.append(_read_worktree(entry, found.pop(0), is_main=False))
    return tuple(worktrees)


def _respell(common_dir: str, listed: list[dict[str, str]]) -> None:
    """Find how the disk spells each folder and branch. git records both as they were typed."""
    disk = DiskSpellings()
    for entry in listed:
        entry["worktree"] = disk.of(entry["worktree"])
        if (ref := entry.get("branch")) and os.path.isfile(file := f"{common_dir}/{ref}"):
            stored = "/".join(disk.of(file).split("/")[-1 - ref.count("/") :])
            # On macOS, git lists a ref with composed accents, whichever form its file has.
            if unicodedata.is_normalized("NFC", ref):
                stored = unicodedata.normalize("NFC", stored)
            if stored != ref:
                entry["stored branch"] = stored.removeprefix(LOCAL)


def admin_directories(common_dir: str) -> dict[str, list[str]]:
    """Map the path of each linked worktree to the admin directories that point at it.

    Each directory has to be read, because its name cannot be guessed from the worktree's path. This
    function does blocking I/O.
    """
    found: dict[str, list[str]] = {}
    disk = DiskSpellings() if repository_ignores_case(common_dir) else None
    for name in names_in(f"{common_dir}/worktrees"):
        git_dir = f"{common_dir}/worktrees/{name}"
        if path := linked_worktree_path(git_dir):
            found.setdefault(disk.of(path) if disk else path, []).append(git_dir)
    return found


def linked_worktree_path(git_dir: str) -> str | None:
    """Return the path that one admin directory points at. This function does blocking I/O."""
    if pointer := (read_text(f"{git_dir}/gitdir") or "").rstrip(" \t\r\n"):
        return os.path.normpath(os.path.join(git_dir, pointer.removesuffix("/.git")))
    return None


def _read_worktree(entry: dict[str, str], git_dir: str, *, is_main: bool) -> Worktree:
    names = names_in(git_dir)
    head, branch = entry.get("HEAD", ""), entry.get("branch")
    return_targets = (
        read_text(f"{git_dir}/{file}") for file in _RETURN_FILES if file.split("/")[0] in names
    )
    return Worktree(
        path=entry["worktree"],
        git_dir=git_dir,
        is_main=is_main,
        bare="bare" in entry,
        head=head if head.strip("0") else None,
        branch=branch and branch.removeprefix(LOCAL),
        lock_reason=entry.get("locked"),
        operation=next((kind for name, kind in OPERATION_FILES.items() if name in names), None),
        token=read_text(f"{git_dir}/{TOKEN_FILE}") if TOKEN_FILE in names else None,
        returns_to=next(
            (name.strip().removeprefix(LOCAL) for name in return_targets if name), None
        ),
        stored_branch=entry.get("stored branch"),
    )


def added_at_ns(git_dir: str) -> int:
    """Return when a linked worktree was added. This function does blocking I/O.

    git writes the `commondir` file only once, when it adds the worktree.
    """
    return os.stat(f"{git_dir}/commondir").st_mtime_ns
