"""Whether a worktree may be removed. Facts are gathered afresh, then judged by a pure function."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace

from worktreed.agents.caller import identify_caller
from worktreed.agents.owners import calling_owner, current_owner
from worktreed.agents.presence import read_presence
from worktreed.agents.process_scan import ProcessScan
from worktreed.agents.recognition import agent_kinds
from worktreed.base.errors import Code, Failure
from worktreed.base.paths import is_within
from worktreed.base.tasks import read_in_thread
from worktreed.base.text import plural, shell_word, some_of
from worktreed.git.location import Location
from worktreed.git.refs import LOCAL
from worktreed.git.worktrees import Worktree
from worktreed.lifecycle.branches import ref_holding_work
from worktreed.lifecycle.change import ChangeContext
from worktreed.lifecycle.directory_trees import mounts_within
from worktreed.lifecycle.hidden_work import hidden_by_our_rules
from worktreed.lifecycle.occupants import Occupant, occupants_of
from worktreed.lifecycle.unsaved_work import Findings, find_unsaved, only_reachable_from
from worktreed.store.journal import Creating
from worktreed.store.state import Owner, WorktreeRecord, records_of
from worktreed.worktrees.bases import Bases, bases_of
from worktreed.worktrees.layout import creation_root, find_moved

_FORCE = "--force moves it to the trash anyway"


@dataclass(frozen=True, slots=True)
class RemoveOptions:
    """How a removal was asked for."""

    owner: str | None = None
    force: bool = False
    delete_branch: bool = False
    stop: bool = False
    # Chosen by `cleanup`, and not named by anyone.
    sweeping: bool = False
    # In a dry run, the branches that the real one would have deleted by now.
    leaving: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Target:
    """A worktree that has been proved to be one that can be moved."""

    worktree: Worktree
    # None when its files are missing.
    checkout: Location | None
    record: WorktreeRecord | None
    bases: Bases
    main: Worktree
    nested: list[Worktree]

    @property
    def branch(self) -> str | None:
        """Even while a paused rebase or bisect has detached it."""
        left = self.worktree.returns_to
        return self.worktree.branch or (
            left if f"{LOCAL}{left}" in self.bases.refs.commits else None
        )


@dataclass(frozen=True, slots=True)
class Occupancy:
    occupants: list[Occupant]
    claims: list[int]
    owner: Owner | None
    caller: Owner | None
    sandboxed: bool


@dataclass(frozen=True, slots=True)
class Facts:
    target: Target
    people: Occupancy
    unsaved: Findings
    # Commits that deleting the branch would leave unreachable.
    branch_only_commits: int
    moved_to: str | None


def _refusal(code: Code, worktree: Worktree, cause: str, hint: str) -> Failure:
    return Failure(code, f"kept {worktree.id}: {cause}", hint)


async def identify(change: ChangeContext, git_dir: str, *, recovering: bool = False) -> Target:
    """Raises the refusals that --force cannot override."""
    worktrees = await change.repo.worktrees()
    worktree = next((found for found in worktrees if found.git_dir == git_dir), None)
    if worktree is None:
        raise Failure(
            Code.NOT_FOUND, "the worktree has just been removed", "see `worktreectl list`"
        )

    def cannot(cause: str, hint: str) -> Failure:
        return _refusal(Code.GIT_REMOVE_FAILED, worktree, cause, hint)

    if worktree.is_main:
        raise cannot("it is the main checkout", "only linked worktrees can be removed")
    operations = await change.journal.open_operations()
    if isinstance(operations.get(worktree.token or ""), Creating) and not recovering:
        raise _refusal(Code.IN_USE, worktree, "it is still being created", "wait for that to end")
    checkout = await change.repo.checkout_of(worktree)
    if checkout is None and await read_in_thread(os.path.lexists, worktree.path):
        raise cannot(
            f"{worktree.path} does not lead back to this repository's record of it",
            "if it lost its .git file, `git worktree repair` in the main checkout restores that",
        )
    nested = []
    if checkout:
        root = checkout.require_root()
        if is_within(worktrees[0].path, root) or is_within(checkout.common_dir, root):
            raise cannot("it contains the main checkout", "move the repository out of it first")
        if mounted := await read_in_thread(mounts_within, root):
            raise cannot(f"something is mounted at {mounted[0]}", "unmount it first")
        nested = [w for w in worktrees if w != worktree and is_within(w.path, root)]
    record = (await records_of(change.repo)).get(worktree.token or "")
    return Target(worktree, checkout, record, await bases_of(change.repo), worktrees[0], nested)


async def gather(change: ChangeContext, target: Target, terms: RemoveOptions) -> Facts:
    repo, worktree, bases = change.repo, target.worktree, target.bases
    unsaved = await find_unsaved(repo, bases, worktree, target.checkout)
    if target.checkout and unsaved.ignored:
        own = await hidden_by_our_rules(change, target.checkout, unsaved.ignored)
        unsaved = replace(unsaved, dirty=unsaved.dirty + own)
    branch_only = 0
    if terms.delete_branch and await would_lose_branch_work(change, target, terms):
        assert worktree.head
        commits = await only_reachable_from(repo, [worktree.head], but=worktree.branch)
        # An alias of the branch, or a branch that is leaving too, makes git count none.
        branch_only = max(1, len(commits))
    moved_to = None
    if target.checkout is None:
        root = await read_in_thread(creation_root, repo.git, bases.config, target.main)
        moved_to = await read_in_thread(find_moved, worktree, repo.here, root)
    return Facts(
        target, await read_occupancy(change, target, terms), unsaved, branch_only, moved_to
    )


async def would_lose_branch_work(
    change: ChangeContext, target: Target, terms: RemoveOptions
) -> bool:
    branch, tip, bases = target.worktree.branch, target.worktree.head, target.bases
    if not (branch and tip) or bases.is_long_lived(branch):
        return False
    return not await ref_holding_work(change, bases, branch, tip, target.record, terms.leaving)


async def read_occupancy(change: ChangeContext, target: Target, terms: RemoveOptions) -> Occupancy:
    def look() -> Occupancy:
        roots = [target.checkout.require_root()] if target.checkout else []
        # A removal never relies on the cache of processes, so it makes a fresh, full scan.
        scan = ProcessScan(agent_kinds(target.bases.config), roots, full=True)
        caller = identify_caller(scan, change.caller)
        present = read_presence(scan, [target.worktree]).of(target.worktree)
        return Occupancy(
            occupants=[each for root in roots for each in occupants_of(root, scan, caller)],
            claims=[claim.pid for claim in present.other_claims(caller)],
            owner=current_owner(target.record),
            caller=calling_owner(caller, terms.owner),
            sandboxed=change.caller.sandboxed,
        )

    return await read_in_thread(look)


def refusal(facts: Facts, terms: RemoveOptions) -> Failure | None:
    """The first reason, with the others named after it, so that nobody forces past one unseen."""
    reasons = list(_reasons(facts, terms))
    if not reasons:
        return None
    (code, _, hint), causes = reasons[0], "; ".join(cause for _, cause, _ in reasons)
    return _refusal(code, facts.target.worktree, causes, hint)


def _reasons(facts: Facts, terms: RemoveOptions) -> Iterator[tuple[Code, str, str]]:
    worktree, people = facts.target.worktree, facts.people
    if worktree.lock_reason is not None:
        why = f" ({worktree.lock_reason})" if worktree.lock_reason else ""
        unlock = f"git worktree unlock {shell_word(worktree.path)}"
        yield Code.LOCKED, f"it is locked{why}", f"if that no longer applies: {unlock}"
    if people.owner and not _may_act_for(people.owner, people, terms):
        way = "pass that name as --owner" if people.owner.pid is None else "let that agent finish"
        yield Code.NOT_OWNER, f"it belongs to {people.owner}", f"{way}; {_FORCE}"
    if facts.moved_to:
        repair = f"git worktree repair {shell_word(facts.moved_to)}"
        yield Code.UNSAVED_WORK, f"it has been moved to {facts.moved_to}", f"reconnect it: {repair}"
    if dirty := facts.unsaved.dirty:
        cause = f"it has {plural(len(dirty), 'uncommitted change')} ({some_of(dirty)})"
        yield Code.WORKTREE_DIRTY, cause, f"commit them; {_FORCE}"
    hidden = list(facts.unsaved.hidden)
    if nested := [other.path for other in facts.target.nested]:
        hidden.append(f"other worktrees inside it ({some_of(nested)})")
    if hidden:
        cause = "it has " + ", and ".join(hidden)
        yield Code.UNSAVED_WORK, cause, f"finish that work, or put it on a branch; {_FORCE}"
    if facts.branch_only_commits:
        commits = plural(facts.branch_only_commits, "commit")
        cause = f"its branch {worktree.branch} has {commits} neither merged nor pushed"
        hint = f"leave out --delete-branch; {_FORCE}"
        if terms.sweeping:
            hint = f"this keeps the branch: worktreectl remove {shell_word(worktree.path)}"
        yield Code.UNSAVED_WORK, cause, hint
    if people.claims:
        pids = some_of([f"pid {pid}" for pid in people.claims])
        yield Code.IN_USE, f"it is claimed by {pids}", f"let that session end; {_FORCE}"
    if staying := [o for o in people.occupants if not (terms.stop and o.stoppable)]:
        cause = f"it is in use by {some_of(list(map(str, staying)))}"
        if all(occupant.stoppable for occupant in staying):
            yield Code.IN_USE, cause, "let that finish, or end it with --stop"
        else:
            hint = "close that first: --stop never ends an agent, an editor or a shell"
            yield Code.IN_USE, cause, hint
    if people.sandboxed and terms.sweeping:
        cause = "other processes cannot be seen from this sandbox"
        yield Code.IN_USE, cause, "run cleanup outside the sandbox, or remove it by name"


def _may_act_for(owner: Owner, people: Occupancy, terms: RemoveOptions) -> bool:
    if owner == people.caller:
        return True
    if terms.sweeping:
        return owner.pid is None
    # The operator: no agent, and no name given.
    return people.caller is None and not people.sandboxed
