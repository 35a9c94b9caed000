"""The worktrees that a repository has on record, with their admin directories."""

import os
from dataclasses import dataclass, replace

from worktreed.base.paths import names_in, read_text
from worktreed.base.tasks import read_in_thread
from worktreed.git.location import Location
from worktreed.git.refs import LOCAL
from worktreed.git.runner import Git, failure_of, records

# What git leaves in a worktree's git directory while an operation is paused.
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
# Those that a reftable holds, and no file.
_OPERATION_REFS = ("CHERRY_PICK_HEAD", "REVERT_HEAD", "NOTES_MERGE_PARTIAL")
_RETURN_FILES = ("rebase-merge/head-name", "rebase-apply/head-name", "BISECT_START")
# Ties a worktree to its row in the store. Names and paths get reused; this file does not.
TOKEN_FILE = "worktreed-token"
_ATTEMPTS = 3


@dataclass(frozen=True, slots=True)
class Worktree:
    path: str
    git_dir: str
    is_main: bool
    bare: bool
    head: str | None  # None when the branch has no commit
    branch: str | None  # None when detached
    lock_reason: str | None  # None when not locked
    operation: str | None
    token: str | None
    # What a paused rebase or bisect has left, and will go back to.
    returns_to: str | None

    def holds(self, branch: str) -> bool:
        return branch in (self.branch, self.returns_to)

    @property
    def id(self) -> str:
        return self.path.rpartition("/")[2]


async def read_worktrees(git: Git, shared: Location) -> tuple[Worktree, ...]:
    """The main checkout comes first."""
    # git dies if it meets the files of a worktree that another git is just writing.
    for _ in range(_ATTEMPTS):
        answer = await git.read(shared, "worktree", "list", "--porcelain", "-z", ok=(0, 128))
        if answer.status == 0:
            found = await read_in_thread(_describe, shared.common_dir, records(answer.stdout))
            in_reftable = os.path.isdir(f"{shared.common_dir}/reftable")
            return await _with_paused_refs(git, shared, found) if in_reftable else found
    raise failure_of(answer, "worktree list", shared.common_dir)


async def _with_paused_refs(
    git: Git, shared: Location, worktrees: tuple[Worktree, ...]
) -> tuple[Worktree, ...]:
    prefixes = (
        "main-worktree" if each.is_main else f"worktrees/{os.path.basename(each.git_dir)}"
        for each in worktrees
    )
    asked = "".join(f"{prefix}/{ref}\n" for prefix in prefixes for ref in _OPERATION_REFS)
    answer = await git.read(shared, "cat-file", "--batch-check=found", stdin=os.fsencode(asked))
    said, completed = iter(answer.text.split("\n")), []
    for each in worktrees:
        paused = [OPERATION_FILES[ref] for ref in _OPERATION_REFS if next(said, "") == "found"]
        completed.append(replace(each, operation=each.operation or next(iter(paused), None)))
    return tuple(completed)


def _describe(common_dir: str, fields: list[str]) -> tuple[Worktree, ...]:
    listed: list[dict[str, str]] = []
    for field in filter(None, fields):
        name, _, value = field.partition(" ")
        if name == "worktree":
            listed.append({})
        listed[-1][name] = value
    git_dirs = admin_directories(common_dir)
    worktrees = [_worktree(listed[0], common_dir, is_main=True)]
    for entry in listed[1:]:
        # One without an admin directory has been removed since git listed it.
        if found := git_dirs.get(os.path.normpath(entry["worktree"])):
            worktrees.append(_worktree(entry, found.pop(0), is_main=False))
    return tuple(worktrees)


def admin_directories(common_dir: str) -> dict[str, list[str]]:
    """By the path that each points at. Admin names cannot be guessed from paths. Blocks."""
    found: dict[str, list[str]] = {}
    for name in names_in(f"{common_dir}/worktrees"):
        git_dir = f"{common_dir}/worktrees/{name}"
        if pointer := (read_text(f"{git_dir}/gitdir") or "").rstrip(" \t\r\n"):
            path = os.path.normpath(os.path.join(git_dir, pointer.removesuffix("/.git")))
            found.setdefault(path, []).append(git_dir)
    return found


def _worktree(entry: dict[str, str], git_dir: str, *, is_main: bool) -> Worktree:
    names = names_in(git_dir)
    head, branch = entry.get("HEAD", ""), entry.get("branch")
    left = (read_text(f"{git_dir}/{file}") for file in _RETURN_FILES if file.split("/")[0] in names)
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
        returns_to=next((name.strip().removeprefix(LOCAL) for name in left if name), None),
    )


def added_at_ns(git_dir: str) -> int:
    """Of a linked worktree. git writes this file once, when it adds one. Blocks."""
    return os.stat(f"{git_dir}/commondir").st_mtime_ns
