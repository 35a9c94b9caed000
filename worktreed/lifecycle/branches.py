"""This module creates and deletes the branch of a worktree.

Hold the repository's lock while calling the functions that change a branch. A branch is deleted
only for one of three reasons, which is checked at the moment of deletion:

- Another ref contains the branch's work, or the merge of its pull request.
- The trash holds the branch's work, and the user forced the removal.
- A create is being rolled back, and that create made the branch.
"""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from worktreed.base.disk_spelling import repository_ignores_case
from worktreed.base.tasks import read_in_thread
from worktreed.git.config import Config
from worktreed.git.history import read_reflog
from worktreed.git.refs import LOCAL, REMOTE, resolve_commit, short_name
from worktreed.git.runner import ANY_STATUS
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.letter_case import find_case_conflict
from worktreed.lifecycle.trash import TrashEntry
from worktreed.store.journal import Creating
from worktreed.store.state import WorktreeRecord
from worktreed.worktrees.bases import Bases, bases_of
from worktreed.worktrees.merged import merged_target

_CREATED_PREFIX = "branch: Created from "
# Another git process may hold a ref's lock file for a moment. These timeouts are in milliseconds.
WAIT_FOR_LOCKS = {"core.filesRefLockTimeout": "1000", "reftable.lockTimeout": "1000"}


@dataclass(frozen=True, slots=True)
class BackupRef:
    """A ref that contains all the work of a branch, which makes the branch safe to delete."""

    name: str
    object_id: str


async def make_branch(change: ChangeContext, branch: str, commit: str, reason: str) -> None:
    """Create a branch, or fail if it already exists.

    The branch gets a reflog even in a bare repository, because the MERGED status depends on one.
    """
    await change.git.run_despite_locks(
        change.repo_location,
        "update-ref",
        "--create-reflog",
        "-m",
        reason,
        LOCAL + branch,
        commit,
        "",
    )


async def add_branch_settings(
    change: ChangeContext, config: Config, branch: str, settings: Mapping[str, str]
) -> None:
    """Add settings to the branch's section of git's config, without replacing any that it has."""
    for name, value in settings.items():
        if config.get(key := f"branch.{branch}.{name}") is None:
            await change.git.run_despite_locks(
                change.repo_location, "config", "--local", key, value
            )


def creation_reason(start: str, token: str) -> str:
    """Return the reflog message for a new branch.

    The message is git's own wording, followed by a mark from the create's token, a random id that
    no other create has.
    """
    return f"{_CREATED_PREFIX}{start}{_reflog_mark(token)}"


def _reflog_mark(token: str) -> str:
    return f" (worktreed {token[:12]})"


async def ref_holding_work(
    change: ChangeContext,
    bases: Bases,
    branch: str,
    tip: str,
    record: WorktreeRecord | None,
    leaving: Collection[str] = (),
) -> BackupRef | None:
    """Return another ref that contains all of the branch's work, or None if there is none.

    Refs that are about to disappear do not count: the branches in `leaving`, and remote-tracking
    refs whose branches the remote has deleted.
    """
    repo = change.repo
    excluded = {LOCAL + name for name in (branch, *leaving)} | change.deleted_remote_refs
    # git lists the refs that contain either commit.
    contains = {f"--contains={commit}" for commit in (tip, change.landed_as.get(tip, tip))}
    listed = await repo.git.read(
        repo.here.repo_location, "for-each-ref", *contains,
        "--format=%(refname) %(objectname) %(symref)", LOCAL, REMOTE, "refs/tags/",
    )  # fmt: skip
    for line in filter(None, listed.text.split("\n")):
        name, object_id, symref_target = line.split(" ")
        if name not in excluded and not symref_target:
            return BackupRef(name, object_id)
    if (merge := change.merged_requests.get((branch, tip))) and merge[0] not in excluded:
        return BackupRef(*merge)
    targets = bases.merge_targets_of(branch, record.base if record else None)
    targets = {name: commit for name, commit in targets.items() if name not in excluded}
    merged_into = await merged_target(repo, bases, targets, tip)
    return next(
        (BackupRef(*ref) for ref in targets.items() if short_name(ref[0]) == merged_into), None
    )


async def delete_branch_of(change: ChangeContext, entry: TrashEntry) -> str | None:
    """Delete the branch of a worktree that is in the trash.

    Return None if the branch is gone, or else the reason why it was kept.
    """
    branch, tip = entry.metadata.branch, entry.metadata.branch_tip
    assert branch
    assert tip
    bases = await bases_of(change.repo)
    if LOCAL + branch in bases.refs.commits:
        backup_ref = None
        if not entry.metadata.forced:
            backup_ref = await ref_holding_work(change, bases, branch, tip, entry.metadata.record)
            if backup_ref is None:
                return "no other branch or tag has its work"
        if why_kept := await _delete_ref(change, bases, branch, tip, backup_ref):
            return why_kept
    elif await resolve_commit(change.git, change.repo_location, LOCAL + branch):
        return "that name is only another spelling of a different branch's name"
    await _delete_settings(change, branch, entry.metadata.branch_config)
    return None


async def delete_branch_made_by(change: ChangeContext, token: str, operation: Creating) -> None:
    """Delete the branch of a create that is being rolled back.

    The branch's reflog must show that this create made the branch, and that it has never moved.
    """
    branch, start = operation.record.branch, operation.record.start_commit
    bases = await bases_of(change.repo)
    if not operation.makes_branch or bases.refs.commits.get(LOCAL + branch) != start:
        return
    reflog = await read_reflog(change.git, change.repo_location, LOCAL + branch)
    if {move.commit for move in reflog} != {start} or not reflog[-1].reason.startswith(
        _CREATED_PREFIX
    ):
        return
    backup_ref = None
    if not operation.marks_reflog:
        # An earlier release left no mark in the reflog, so there is no proof that the create made
        # this branch. Delete the branch only if that loses no commit.
        if not (backup_ref := await ref_holding_work(change, bases, branch, start, None)):
            return
    elif not reflog[-1].reason.endswith(_reflog_mark(token)):
        return
    if (
        not await _delete_ref(change, bases, branch, start, backup_ref)
        and not operation.had_settings
    ):
        await _delete_settings(change, branch, branch_config(bases.config, branch))


async def _delete_ref(
    change: ChangeContext, bases: Bases, branch: str, tip: str, backup_ref: BackupRef | None
) -> str | None:
    """Delete the branch and return None, or else return the reason why it was kept.

    git checks in the same transaction that neither the branch nor `backup_ref` has moved.
    """
    if any(worktree.holds(branch) for worktree in await change.repo.worktrees()):
        return "it is in use"
    if await read_in_thread(repository_ignores_case, change.repo_location.common_dir) and (
        conflict := find_case_conflict(branch, bases.local_branches(), whole_names=True)
    ):
        return f"this file system cannot tell it from {conflict}"
    commands = [f"verify {backup_ref.name} {backup_ref.object_id}\n"] if backup_ref else []
    commands.append(f"delete {LOCAL}{branch} {tip}\n")
    result = await change.git.run(
        change.repo_location, "update-ref", "--no-deref", "--stdin",
        stdin=os.fsencode("".join(commands)), config=WAIT_FOR_LOCKS, ok=ANY_STATUS,
    )  # fmt: skip
    return f"it has just moved, or is locked ({result.error_summary})" if result.status else None


async def _delete_settings(
    change: ChangeContext, branch: str, expected: dict[str, list[str]]
) -> None:
    """Delete the branch's section of git's config, but only if it still equals `expected`.

    `expected` holds either the settings that the trash has saved, or those that we wrote.
    """
    if expected and branch_config(await change.repo.config(), branch) == expected:
        await change.git.run_despite_locks(
            change.repo_location, "config", "--local", "--remove-section", f"branch.{branch}",
            ok=ANY_STATUS,
        )  # fmt: skip


def branch_config(config: Config, branch: str) -> dict[str, list[str]]:
    """Return the `branch.<name>.*` settings of a branch, by key."""
    return {
        key: list(values)
        for key, values in config.values.items()
        if key.rpartition(".")[0] == f"branch.{branch}"
    }
