"""This module decides which changes `create --carry` moves, and refuses a carry that is unsafe.

A carry moves a checkout's uncommitted changes into a new worktree (see carry.py). That checkout is
called the source. Nothing here changes a checkout, so a refusal leaves nothing behind.
"""

import os
import stat
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from worktreed.agents.caller_identity import identify_caller
from worktreed.agents.live_sessions import read_live_sessions
from worktreed.agents.presence import read_presence
from worktreed.agents.process_scan import ProcessScan
from worktreed.agents.recognition import agent_kinds
from worktreed.agents.sandbox_limits import require_writable
from worktreed.base.deleting import OWN_PREFIX
from worktreed.base.disk_spelling import ListedSpellings, real_path
from worktreed.base.errors import Code, Failure
from worktreed.base.paths import is_selected, is_within, path_and_parents
from worktreed.base.tasks import read_in_thread
from worktreed.base.text import abbreviated_list, shell_word
from worktreed.git.location import Location
from worktreed.git.refs import LOCAL, short_name
from worktreed.git.runner import Git
from worktreed.git.status import Status, StatusEntry, read_status
from worktreed.git.worktrees import Worktree
from worktreed.lifecycle.carry_files import file_at
from worktreed.lifecycle.carry_index import read_entries
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.fetch import fetch
from worktreed.lifecycle.hidden_path_list import read_hidden
from worktreed.lifecycle.index_lock import wait_until_index_is_free
from worktreed.lifecycle.start_point import StartPoint
from worktreed.lifecycle.unsaved_work import flagged_edits
from worktreed.worktrees.bases import Bases, bases_of
from worktreed.worktrees.setup_files import CONFIG_NAME, INCLUDE_NAME

# Setup reads these files from the main checkout for every worktree, so they are never carried.
SETUP_FILES = (CONFIG_NAME, INCLUDE_NAME)


@dataclass(frozen=True, slots=True)
class CarryPlan:
    """What one carry will move. Paths start at the root of the source checkout."""

    source: Location
    start: StartPoint
    # Both the index entry and the file of each of these paths are moved.
    paths: list[str]
    # These are the ones among `paths` that git does not track.
    untracked: list[str]
    # Each of these has a staged deletion, but is still on disk as an ignored file. The deletion is
    # copied, and the source keeps both.
    newly_ignored: list[str]
    caller_folder: str


async def plan_carry(
    change: ChangeContext, branch: str, only: Sequence[str], cwd: str, *, offline: bool
) -> CarryPlan:
    """Plan to carry the caller's checkout's changes, or those in `only`, to the new `branch`."""
    source = change.repo.here
    root = source.require_root()
    await require_writable(change.caller, root, source.git_dir)
    cwd = await read_in_thread(real_path, cwd)
    selected = await read_in_thread(_selected_paths, root, cwd, only)
    bases = await _require_new_branch(change, branch, offline=offline)
    worktrees = await change.repo.worktrees()
    if not (worktree := next((w for w in worktrees if w.git_dir == source.git_dir), None)):
        raise Failure(Code.NOT_FOUND, f"{root} has just been removed", "see `worktreectl list`")
    if not only:
        await _refuse_coworkers(change, bases, worktree, branch)
    await wait_until_index_is_free(source)
    status = await read_changes(change.git, source)
    hidden, _ = await flagged_edits(change.git, source)
    head = _require_settled_head(root, worktree, status)

    nested_worktrees = {f"{each.path}/" for each in worktrees}
    changes = [
        entry
        for entry in status.entries
        if f"{root}/{entry.path}" not in nested_worktrees and not is_own_file(entry)
    ]
    changed = {entry.path.rstrip("/") for entry in changes}.union(hidden)
    chosen = await read_in_thread(_apply_selection, root, changed, selected) if only else changed
    index = await read_entries(change.git, source)
    marked = {*hidden, *(path for path in changed if path in index and index[path].is_marked)}
    staying = await read_in_thread(_staying_paths, root, changes, marked, worktrees)
    for reason, paths in staying.items():
        if named := sorted(paths & chosen):
            change.warn(f"not carried, because {reason}: {abbreviated_list(named)}")
    moving = chosen.difference(*staying.values())

    untracked = {entry.path for entry in changes if entry.is_untracked} & moving
    unlisted = moving - untracked - index.keys()
    ignored = await read_in_thread(_still_on_disk, root, unlisted, changed - unlisted)
    if ignored:
        change.warn(
            f"the staged deletion of {abbreviated_list(sorted(ignored))} is copied, but is also "
            f"left in {root}, where git would otherwise track the ignored file again"
        )
    if not moving:
        change.warn(f"nothing was carried: {root} has no uncommitted change that can be moved")
    start = StartPoint(status.branch or "HEAD", head, status.branch)
    return CarryPlan(
        source,
        start,
        paths=sorted(moving - ignored),
        untracked=sorted(untracked),
        newly_ignored=sorted(ignored),
        caller_folder=os.path.relpath(cwd, root),
    )


def _still_on_disk(root: str, deleted: set[str], other_changes: set[str]) -> set[str]:
    """Return the deleted paths that still have a file of their own. This does blocking I/O.

    After `git mv a A` where case is ignored, the file that is found at `a` is that of `A`.
    """
    spellings = ListedSpellings(root, other_changes)
    return {p for p in deleted if file_at(root, p) and spellings.of(p) not in other_changes}


async def read_changes(git: Git, checkout: Location) -> Status:
    """Return a status that lists each changed path by itself, whatever the user's settings are."""
    options = "--untracked-files=all", "--ignore-submodules=none", "--no-renames"
    return await read_status(git, checkout, *options)


def is_own_file(entry: StatusEntry) -> bool:
    """Return whether worktreed put the file there, as it does with half-written copies."""
    return entry.is_untracked and f"/{OWN_PREFIX}" in f"/{entry.path}"


def path_in_checkout(root: str, cwd: str, given: str) -> str | None:
    """Resolve a value of `--only` to a path from the root, or None if it is outside the checkout.

    The root itself is the empty path. A symbolic link is followed only on the way to the checkout,
    because inside it the link may be the change that is meant. This does blocking I/O.
    """
    parts = os.path.normpath(os.path.join(cwd, given)).split("/")
    for length in range(1, len(parts) + 1):
        if is_within(start := real_path("/".join(parts[:length]) or "/"), root):
            return "/".join([start, *parts[length:]])[len(root) + 1 :]
    return None


def _selected_paths(root: str, cwd: str, only: Sequence[str]) -> dict[str, str]:
    """Map each path in `only`, from the root, to the words that the caller gave for it."""
    selected = {}
    for given in only:
        if not given or (path := path_in_checkout(root, cwd, given)) is None:
            raise Failure(
                Code.INVALID_PARAMS,
                f"--only '{given}' is not a path in {root}",
                "name a file or folder of this checkout, from the current folder",
            )
        selected[path] = given
    return selected


def _apply_selection(root: str, changed: set[str], selected: dict[str, str]) -> set[str]:
    """Return the changed paths that `--only` selects. Each of its values must select one."""
    # After a rename from `a` to `A`, either name selects both halves of the rename.
    spellings = ListedSpellings(root, changed)
    selected = {each: given for path, given in selected.items() for each in spellings.all_of(path)}
    matchable = {part for path in changed for part in ("", *path_and_parents(path))}
    if unmatched := [given for path, given in selected.items() if path not in matchable]:
        raise Failure(
            Code.NOT_FOUND,
            f"--only matches no uncommitted change: {abbreviated_list(unmatched)}",
            "name files that `git status --short` lists, or their folders, and not patterns",
        )
    chosen = {path for path in changed if is_selected(path, selected)}
    if needed := sorted(_swapped_with(chosen, changed) - chosen):
        raise Failure(
            Code.INVALID_PARAMS,
            f"{needed[0]} changed between a file and a folder, so it can only be carried whole",
            f"add --only {shell_word(needed[0])}, given from the checkout's root",
        )
    return chosen


def _swapped_with(paths: Iterable[str], changed: set[str]) -> set[str]:
    """Return `paths`, and the changed paths that cannot be separated from them.

    If a file has replaced a folder, or a folder a file, git lists the file and all that is beneath
    its name. Neither a checkout nor an index can hold the old and the new together.
    """

    def topmost(path: str) -> str:
        return [path, *(each for each in path_and_parents(path) if each in changed)][-1]

    tops = set(map(topmost, paths))
    return {path for path in changed if topmost(path) in tops}


def _staying_paths(
    root: str, changes: list[StatusEntry], marked: set[str], worktrees: Sequence[Worktree]
) -> dict[str, set[str]]:
    """Return the changed paths that cannot be carried, by reason. This does blocking I/O."""
    changed = {entry.path.rstrip("/") for entry in changes}
    submodules = {entry.path for entry in changes if entry.is_submodule}
    if any(entry.is_submodule and entry.staged_change not in ("", "M") for entry in changes):
        # `.gitmodules` describes the submodule that was added or removed.
        submodules |= changed & {".gitmodules"}
    linked = _linked_assets(root, worktrees)
    staying = {
        "other worktrees link to them": {
            entry.path
            for entry in changes
            if entry.is_untracked and is_selected(entry.path, linked)
        },
        "setup reads them where they are": {
            path for path in changed if os.path.basename(path) in SETUP_FILES
        },
        "they belong to a submodule or a nested repository": submodules.union(
            entry.path[:-1] for entry in changes if entry.path.endswith("/")
        ),
        "they are marked assume-unchanged or skip-worktree": marked,
        "they are neither files nor links": {path for path in changed if _is_special(root, path)},
    }
    every = set[str]().union(*staying.values())
    staying["they replace a path that stays, or it replaces them"] = (
        _swapped_with(every, changed) - every if every else set()
    )
    return staying


def _linked_assets(root: str, worktrees: Sequence[Worktree]) -> set[str]:
    """Return the paths in `root` to which setup has made a link from another worktree."""
    links = (f"{w.path}/{each.path}" for w in worktrees for each in read_hidden(w.git_dir) or ())
    targets = (real_path(link) for link in links if os.path.islink(link))
    return {target[len(root) + 1 :] for target in targets if target.startswith(f"{root}/")}


def _is_special(root: str, path: str) -> bool:
    info = file_at(root, path)
    return info is not None and not (stat.S_ISREG(info.st_mode) or stat.S_ISLNK(info.st_mode))


async def _require_new_branch(change: ChangeContext, branch: str, *, offline: bool) -> Bases:
    bases, deleted_remote_refs = await bases_of(change.repo), set()
    if LOCAL + branch in bases.refs.commits:
        existing = [LOCAL + branch]
    else:
        if bases.remotes and not offline:
            deleted_remote_refs = await fetch(change, bases, [branch])
            bases = await bases_of(change.repo)
        existing = [ref for ref in bases.on_remotes(branch) if ref not in deleted_remote_refs]
    if existing:
        raise Failure(
            Code.BRANCH_EXISTS,
            f"--carry needs a new branch, but {short_name(existing[0])} exists",
            "if this repeats the interrupted carry, nothing is left to do"
            if change.carried_into
            else "choose another name",
        )
    return bases


def _require_settled_head(root: str, worktree: Worktree, status: Status) -> str:
    """Return the commit to start from, unless git is in the middle of something or has none."""
    if worktree.operation:
        raise Failure(
            Code.IN_USE,
            f"nothing was carried: a {worktree.operation} is paused in {root}",
            "finish or abort it first; `git status` there says how",
        )
    if conflicted := [entry.path for entry in status.entries if entry.is_conflicted]:
        raise Failure(
            Code.IN_USE,
            f"nothing was carried: {root} has conflicts ({abbreviated_list(conflicted)})",
            "resolve them, and mark each with `git add`",
        )
    if status.head is None:
        raise Failure(
            Code.BASE_NOT_FOUND,
            f"--carry starts from HEAD, but {root} has no commit yet",
            "make a first commit: git commit --allow-empty --only -m start",
        )
    return status.head


async def _refuse_coworkers(
    change: ChangeContext, bases: Bases, worktree: Worktree, branch: str
) -> None:
    sessions = await read_live_sessions(change.repo, [worktree])

    def find_coworkers() -> list[str]:
        scan = ProcessScan(agent_kinds(bases.config), [worktree.path], full=True)
        caller = identify_caller(scan, change.caller)
        present = read_presence(scan, [worktree], sessions).of(worktree)
        names = {
            claim.pid: claim.agent_name or "a session"
            for claim in present.claims_without_session(caller)
        }
        names |= {agent.pid: agent.name for agent in present.other_agents(caller)}
        return [f"{name} (pid {pid})" for pid, name in names.items()]

    if coworkers := await read_in_thread(find_coworkers):
        raise Failure(
            Code.IN_USE,
            f"nothing was carried: {worktree.path} is shared with {abbreviated_list(coworkers)}, "
            "whose changes would be moved too",
            f"name your own files: worktreectl create {shell_word(branch)} --carry --only PATH",
        )
