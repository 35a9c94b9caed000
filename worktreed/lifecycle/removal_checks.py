"""This module decides whether a worktree may be removed.

`load_target` refuses a worktree that cannot be moved at all. `gather_facts` then asks git and the
operating system about the worktree, and never uses a cache. Finally `find_refusal`, a pure
function, judges those facts. --force skips the last two steps, but never the first.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace

from worktreed.agents.caller_identity import identify_caller
from worktreed.agents.claude_locks import has_lapsed_lock
from worktreed.agents.live_sessions import read_live_sessions
from worktreed.agents.owners import calling_owner, current_owner
from worktreed.agents.presence import read_presence
from worktreed.agents.process_scan import ProcessScan
from worktreed.agents.recognition import agent_kinds
from worktreed.base.errors import Code, Failure
from worktreed.base.paths import is_within
from worktreed.base.tasks import read_in_thread
from worktreed.base.text import abbreviated_list, plural, shell_word
from worktreed.git.location import Location
from worktreed.git.refs import LOCAL
from worktreed.git.worktrees import Worktree
from worktreed.lifecycle.branches import ref_holding_work
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.company import may_be_agent
from worktreed.lifecycle.directory_trees import mounts_within
from worktreed.lifecycle.ignored_user_files import hidden_by_our_rules
from worktreed.lifecycle.needed_by_landing import why_a_landing_needs
from worktreed.lifecycle.occupants import Occupant, occupants_of
from worktreed.lifecycle.unsaved_work import UnsavedWork, find_unsaved, only_reachable_from
from worktreed.store.journal import Creating
from worktreed.store.state import Owner, WorktreeRecord, records_of
from worktreed.worktrees.bases import Bases, bases_of
from worktreed.worktrees.layout import creation_root, find_moved


@dataclass(frozen=True, slots=True)
class RemoveOptions:
    """The options with which a removal was requested."""

    owner: str | None = None
    force: bool = False
    delete_branch: bool = False
    stop: bool = False
    # This is true if `cleanup` chose the worktree, and false if the caller named it.
    by_cleanup: bool = False
    # This is true if nobody asked for the removal. `undo` then restores it only by name.
    is_automatic: bool = False
    # This is true if `land` has just put the worktree's work on its target. `undo` then restores it
    # only by name, or as part of that landing.
    landed: bool = False
    # In a dry run, these are the branches that a real run would have deleted by now.
    leaving: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class RemovalTarget:
    """A worktree that has passed the checks of `load_target`, and can be moved to the trash."""

    worktree: Worktree
    # This is None if the worktree's files are missing.
    checkout: Location | None
    record: WorktreeRecord | None
    bases: Bases
    main: Worktree
    nested: list[Worktree]

    @property
    def branch(self) -> str | None:
        """Return the worktree's branch, even while a paused rebase or bisect has detached HEAD."""
        left_branch = self.worktree.returns_to
        return self.worktree.branch or (
            left_branch if f"{LOCAL}{left_branch}" in self.bases.refs.commits else None
        )


@dataclass(frozen=True, slots=True)
class Occupancy:
    """Who is using the worktree, who owns it, and who is asking to remove it."""

    occupants: list[Occupant]
    # These are the pids of the other sessions that have claimed the worktree.
    claims: list[int]
    owner: Owner | None
    caller: Owner | None
    sandboxed: bool
    caller_is_agent: bool
    # This is true if the worktree has a lock, and the lock has not lapsed.
    is_locked: bool


@dataclass(frozen=True, slots=True)
class RemovalFacts:
    """All the facts that decide whether a worktree may be removed."""

    target: RemovalTarget
    occupancy: Occupancy
    unsaved: UnsavedWork
    # This is the number of commits that deleting the branch would leave unreachable.
    branch_only_commits: int
    moved_to: str | None
    # This says why a landing in the queue needs the worktree or its branch, if one does.
    needed_by_landing: str | None


def _kept_error(code: Code, worktree: Worktree, cause: str, hint: str) -> Failure:
    return Failure(code, f"kept {worktree.id}: {cause}", hint)


async def load_target(
    change: ChangeContext, git_dir: str, *, recovering: bool = False
) -> RemovalTarget:
    """Read the worktree that has this `git_dir`, and raise any refusal that --force cannot lift.

    The rollback of a create passes `recovering`, so that its own unfinished worktree is accepted.
    """
    worktrees = await change.repo.worktrees()
    worktree = next((found for found in worktrees if found.git_dir == git_dir), None)
    if worktree is None:
        raise Failure(
            Code.NOT_FOUND, "the worktree has just been removed", "see `worktreectl list`"
        )

    def cannot_remove(cause: str, hint: str) -> Failure:
        return _kept_error(Code.GIT_REMOVE_FAILED, worktree, cause, hint)

    if worktree.is_main:
        raise cannot_remove("it is the main checkout", "only linked worktrees can be removed")
    operations = await change.journal.open_operations()
    if isinstance(operations.get(worktree.token or ""), Creating) and not recovering:
        raise _kept_error(
            Code.IN_USE, worktree, "it is still being created", "wait for the create to end"
        )
    checkout = await change.repo.checkout_of(worktree)
    if checkout is None and await read_in_thread(os.path.lexists, worktree.path):
        raise cannot_remove(
            f"{worktree.path} does not lead back to this repository's record of it",
            "if it lost its .git file, `git worktree repair` in the main checkout restores that",
        )
    nested = []
    if checkout:
        root = checkout.require_root()
        if is_within(worktrees[0].path, root) or is_within(checkout.common_dir, root):
            raise cannot_remove(
                "it contains the main checkout", "move the repository out of it first"
            )
        if mounted := await read_in_thread(mounts_within, root):
            raise cannot_remove(f"something is mounted at {mounted[0]}", "unmount it first")
        nested = [w for w in worktrees if w != worktree and is_within(w.path, root)]
    record = (await records_of(change.repo)).get(worktree.token or "")
    return RemovalTarget(
        worktree, checkout, record, await bases_of(change.repo), worktrees[0], nested
    )


async def gather_facts(
    change: ChangeContext, target: RemovalTarget, options: RemoveOptions
) -> RemovalFacts:
    repo, worktree, bases = change.repo, target.worktree, target.bases
    unsaved = await find_unsaved(repo, bases, worktree, target.checkout)
    if target.checkout and unsaved.ignored:
        hidden_by_us = await hidden_by_our_rules(change, target.checkout, unsaved.ignored)
        unsaved = replace(unsaved, dirty=unsaved.dirty + hidden_by_us)
    branch_only = 0
    if options.delete_branch and await would_lose_branch_work(change, target, options):
        assert worktree.head
        commits = await only_reachable_from(repo, [worktree.head], but=worktree.branch)
        # The count is at least 1. git finds no such commits if they are also on a symbolic ref to
        # the branch, or on another branch that is about to be deleted.
        branch_only = max(1, len(commits))
    moved_to = None
    if target.checkout is None:
        root = await read_in_thread(creation_root, repo.git, bases.config, target.main)
        moved_to = await read_in_thread(find_moved, worktree, repo.here, root)
    occupancy = await read_occupancy(change, target, options)
    deleted_branch = target.branch if options.delete_branch else None
    needed = await why_a_landing_needs(
        repo, bases, worktree, deleted_branch, has_landed=options.landed
    )
    return RemovalFacts(target, occupancy, unsaved, branch_only, moved_to, needed)


async def would_lose_branch_work(
    change: ChangeContext, target: RemovalTarget, options: RemoveOptions
) -> bool:
    """Return whether deleting the worktree's branch would lose work that no other ref has."""
    branch, tip, bases = target.worktree.branch, target.worktree.head, target.bases
    if not (branch and tip) or bases.is_long_lived(branch):
        return False
    return not await ref_holding_work(change, bases, branch, tip, target.record, options.leaving)


async def read_occupancy(
    change: ChangeContext, target: RemovalTarget, options: RemoveOptions
) -> Occupancy:
    sessions = await read_live_sessions(change.repo, [target.worktree])
    worktrees = () if target.worktree.lock_reason is None else await change.repo.worktrees()

    def scan_occupancy() -> Occupancy:
        roots = [target.checkout.require_root()] if target.checkout else []
        # A removal never relies on the cache of processes, so it makes a fresh, full scan.
        scan = ProcessScan(agent_kinds(target.bases.config), roots, full=True)
        caller = identify_caller(scan, change.caller)
        present = read_presence(scan, [target.worktree], sessions).of(target.worktree)
        pids = [session.pid for session in present.other_sessions(caller)]
        pids += (claim.pid for claim in present.claims_without_session(caller))
        return Occupancy(
            occupants=[each for root in roots for each in occupants_of(root, scan, caller)],
            claims=list(dict.fromkeys(pids)),
            owner=current_owner(target.record),
            caller=calling_owner(caller, options.owner),
            sandboxed=change.caller.sandboxed,
            caller_is_agent=may_be_agent(caller) or change.caller.session is not None,
            is_locked=target.worktree.lock_reason is not None
            and not has_lapsed_lock(target.worktree, worktrees, scan, change.caller),
        )

    return await read_in_thread(scan_occupancy)


def last_resort_hint(occupancy: Occupancy) -> str:
    """Say how to get past a refusal. An agent is never offered --force, because it would use it."""
    if occupancy.caller_is_agent:
        return "otherwise leave it, and tell the user"
    return "--force moves it to the trash anyway"


def find_refusal(facts: RemovalFacts, options: RemoveOptions) -> Failure | None:
    """Return the error that refuses the removal, or None if the worktree may be removed.

    The error has the code and hint of the first reason. Its message names every reason, so that
    nobody uses --force without having seen them all.
    """
    reasons = list(_reasons_to_keep(facts, options))
    if not reasons:
        return None
    (code, _, hint), causes = reasons[0], "; ".join(cause for _, cause, _ in reasons)
    return _kept_error(code, facts.target.worktree, causes, hint)


def _reasons_to_keep(
    facts: RemovalFacts, options: RemoveOptions
) -> Iterator[tuple[Code, str, str]]:
    """Yield the error code, the cause and the hint for each reason to keep the worktree."""
    worktree, occupancy = facts.target.worktree, facts.occupancy
    last_resort = last_resort_hint(occupancy)
    if occupancy.is_locked:
        why = f" ({worktree.lock_reason})" if worktree.lock_reason else ""
        unlock = f"git worktree unlock {shell_word(worktree.path)}"
        yield Code.LOCKED, f"it is locked{why}", f"if that no longer applies: {unlock}"
    if occupancy.owner and not _may_act_for(occupancy.owner, occupancy, options):
        advice = (
            "pass that name as --owner" if occupancy.owner.pid is None else "let that agent finish"
        )
        yield Code.NOT_OWNER, f"it belongs to {occupancy.owner}", f"{advice}; {last_resort}"
    if facts.moved_to:
        repair = f"git worktree repair {shell_word(facts.moved_to)}"
        yield Code.UNSAVED_WORK, f"it has been moved to {facts.moved_to}", f"reconnect it: {repair}"
    if dirty := facts.unsaved.dirty:
        cause = f"it has {plural(len(dirty), 'uncommitted change')} ({abbreviated_list(dirty)})"
        yield Code.WORKTREE_DIRTY, cause, f"commit them; {last_resort}"
    hidden = list(facts.unsaved.hidden)
    if nested := [other.path for other in facts.target.nested]:
        hidden.append(f"other worktrees inside it ({abbreviated_list(nested)})")
    if hidden:
        cause = "it has " + ", and ".join(hidden)
        yield Code.UNSAVED_WORK, cause, f"finish that work, or put it on a branch; {last_resort}"
    if facts.branch_only_commits:
        commits = plural(facts.branch_only_commits, "commit")
        cause = f"its branch {worktree.branch} has {commits} neither merged nor pushed"
        hint = f"leave out --delete-branch; {last_resort}"
        if options.by_cleanup:
            hint = f"to remove only the worktree: worktreectl remove {shell_word(worktree.path)}"
        yield Code.UNSAVED_WORK, cause, hint
    if facts.needed_by_landing:
        yield Code.IN_USE, facts.needed_by_landing, f"let that landing end; {last_resort}"
    if occupancy.claims:
        pids = abbreviated_list([f"pid {pid}" for pid in occupancy.claims])
        yield Code.IN_USE, f"it is claimed by {pids}", f"let that session end; {last_resort}"
    if staying := [o for o in occupancy.occupants if not (options.stop and o.stoppable)]:
        cause = f"it is in use by {abbreviated_list(list(map(str, staying)))}"
        if all(occupant.stoppable for occupant in staying):
            yield Code.IN_USE, cause, "let that finish, or end it with --stop"
        else:
            hint = "close that first: --stop never ends an agent, an editor or a shell"
            yield Code.IN_USE, cause, hint
    if occupancy.sandboxed and options.by_cleanup:
        cause = "other processes cannot be seen from this sandbox"
        yield Code.IN_USE, cause, "run cleanup outside the sandbox, or remove it by name"


def _may_act_for(owner: Owner, occupancy: Occupancy, options: RemoveOptions) -> bool:
    """Return whether the caller may remove a worktree that belongs to `owner`."""
    if owner == occupancy.caller:
        return True
    if options.by_cleanup:
        return owner.pid is None
    # A caller who is not an agent and gave no --owner is the human operator, who may act for any
    # owner. A sandboxed caller is never taken for the operator.
    return occupancy.caller is None and not occupancy.sandboxed
