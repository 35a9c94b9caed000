"""Making and deleting the branch of a worktree. Call under the repository's lock.

A branch is deleted on one of three grounds, each checked at that moment: another ref holds its
work, the trash holds it and the user forced the removal, or the create being undone made it.
"""

import os
from collections.abc import Collection
from dataclasses import dataclass

from worktreed.base.tasks import read_in_thread
from worktreed.git.config import Config
from worktreed.git.history import read_reflog
from worktreed.git.refs import LOCAL, REMOTE, resolve_commit, short_name
from worktreed.git.runner import ANY_STATUS
from worktreed.lifecycle.change import ChangeContext
from worktreed.lifecycle.letter_case import case_twin, ignores_case
from worktreed.lifecycle.trash import TrashItem
from worktreed.store.journal import Creating
from worktreed.store.state import WorktreeRecord
from worktreed.worktrees.bases import Bases, bases_of
from worktreed.worktrees.merged import merged_target

_CREATED = "branch: Created from "
# In milliseconds. Another git's lock file may stand in the way for a moment.
_WAIT_FOR_LOCKS = {"core.filesRefLockTimeout": "1000", "reftable.lockTimeout": "1000"}


@dataclass(frozen=True, slots=True)
class OtherRef:
    name: str
    object_id: str


async def make_branch(change: ChangeContext, branch: str, commit: str, reason: str) -> None:
    """Fails if it exists. It gets a reflog even in a bare repository: MERGED depends on that."""
    await change.git.run_despite_locks(
        change.shared, "update-ref", "--create-reflog", "-m", reason, LOCAL + branch, commit, ""
    )


def creation_reason(start: str, token: str) -> str:
    """git's own wording for a new branch's reflog, with a mark that only this create has."""
    return f"{_CREATED}{start}{_mark(token)}"


def _mark(token: str) -> str:
    return f" (worktreed {token[:12]})"


async def ref_holding_work(
    change: ChangeContext,
    bases: Bases,
    branch: str,
    tip: str,
    record: WorktreeRecord | None,
    leaving: Collection[str] = (),
) -> OtherRef | None:
    """A ref that has all the branch's work, and is not among the branches that are `leaving`."""
    repo = change.repo
    gone = {LOCAL + name for name in (branch, *leaving)} | change.gone_refs
    listed = await repo.git.read(
        repo.here.shared, "for-each-ref", f"--contains={tip}",
        "--format=%(refname) %(objectname) %(symref)", LOCAL, REMOTE, "refs/tags/",
    )  # fmt: skip
    for line in filter(None, listed.text.split("\n")):
        name, object_id, alias_of = line.split(" ")
        if name not in gone and not alias_of:
            return OtherRef(name, object_id)
    targets = bases.merge_targets_of(branch, record.base if record else None)
    targets = {name: commit for name, commit in targets.items() if name not in gone}
    merged_into = await merged_target(repo, bases, targets, tip)
    return next(
        (OtherRef(*ref) for ref in targets.items() if short_name(ref[0]) == merged_into), None
    )


async def delete_branch_of(change: ChangeContext, item: TrashItem) -> str | None:
    """Delete the branch of a worktree that is in the trash. Returns why it was kept."""
    branch, tip = item.entry.branch, item.entry.branch_tip
    assert branch
    assert tip
    bases = await bases_of(change.repo)
    if LOCAL + branch in bases.refs.commits:
        other = None
        if not item.entry.forced:
            other = await ref_holding_work(change, bases, branch, tip, item.entry.record)
            if other is None:
                return "no other branch or tag has its work"
        if why_kept := await _delete_ref(change, bases, branch, tip, other):
            return why_kept
    elif await resolve_commit(change.git, change.shared, LOCAL + branch):
        return "that is another spelling of a branch's name"
    await _delete_settings(change, branch, item.entry.branch_config)
    return None


async def delete_branch_made_by(change: ChangeContext, token: str, operation: Creating) -> None:
    """Its reflog must show that this create made it, and that it has never moved."""
    branch, start = operation.record.branch, operation.record.start_commit
    bases = await bases_of(change.repo)
    if not operation.makes_branch or bases.refs.commits.get(LOCAL + branch) != start:
        return
    moves = await read_reflog(change.git, change.shared, LOCAL + branch)
    if {move.commit for move in moves} != {start} or not moves[-1].reason.startswith(_CREATED):
        return
    other = None
    if not operation.marks_reflog:
        # An earlier release left no mark, so its branch goes only if that loses no commit.
        if not (other := await ref_holding_work(change, bases, branch, start, None)):
            return
    elif not moves[-1].reason.endswith(_mark(token)):
        return
    if not await _delete_ref(change, bases, branch, start, other) and not operation.had_settings:
        await _delete_settings(change, branch, branch_config(bases.config, branch))


async def _delete_ref(
    change: ChangeContext, bases: Bases, branch: str, tip: str, other: OtherRef | None
) -> str | None:
    """git checks in one transaction that neither the branch nor the other ref has moved."""
    if any(worktree.holds(branch) for worktree in await change.repo.worktrees()):
        return "it is in use"
    if await read_in_thread(ignores_case, change.shared.common_dir) and (
        twin := case_twin(branch, bases.local_branches(), whole_names=True)
    ):
        return f"this file system cannot tell it from {twin}"
    commands = [f"verify {other.name} {other.object_id}\n"] if other else []
    commands.append(f"delete {LOCAL}{branch} {tip}\n")
    done = await change.git.run(
        change.shared, "update-ref", "--no-deref", "--stdin",
        stdin=os.fsencode("".join(commands)), config=_WAIT_FOR_LOCKS, ok=ANY_STATUS,
    )  # fmt: skip
    return f"it has just moved, or is locked ({done.complaint})" if done.status else None


async def _delete_settings(change: ChangeContext, branch: str, known: dict[str, list[str]]) -> None:
    """Only while they are the settings that the trash has saved, or that we wrote."""
    if known and branch_config(await change.repo.config(), branch) == known:
        await change.git.run_despite_locks(
            change.shared, "config", "--local", "--remove-section", f"branch.{branch}",
            ok=ANY_STATUS,
        )  # fmt: skip


def branch_config(config: Config, branch: str) -> dict[str, list[str]]:
    return {
        key: list(values)
        for key, values in config.values.items()
        if key.rpartition(".")[0] == f"branch.{branch}"
    }
