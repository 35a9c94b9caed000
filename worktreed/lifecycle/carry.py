"""This module moves a checkout's uncommitted changes into a new worktree, for `create --carry`.

That move is a carry, and the checkout that the changes leave is its source. At every moment, all of
the changes are in the source or all are in the worktree. The steps run inside a create, whose row
in the journal names the source:

1. Copy the files and the index entries to the worktree, and wait until they are on disk. The source
   is only read.
2. Take git's lock on the source's index, check that its HEAD has not moved, and prepare the
   committed files in a scratch folder.
3. Write the carry list (see store/carry_list.py). A failure before this step rolls the create back.
   From now on the worktree is kept, whatever happens. This step comes as late as it can, because a
   person who finds the source untouched after a kill will go on working there.
4. Clear the source: give each carried path its committed index entry, and then its committed file.

Step 4 remembers nothing about the content that was copied. It changes an entry or a file only if
the worktree has the same one at that moment. So it can be repeated after a kill, however much later
and whatever has been written to either checkout since.
"""

import contextlib
import os
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Collection

import anyio
import msgspec

from worktreed.base.deleting import delete_own_folder
from worktreed.base.errors import Code, Failure, describe
from worktreed.base.logs import log
from worktreed.base.paths import path_and_parents
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.base.text import abbreviated_list, plural
from worktreed.git.location import Location
from worktreed.lifecycle.carry_files import (
    copy_files,
    delete_half_written,
    file_at,
    is_same,
    revert_files,
)
from worktreed.lifecycle.carry_ignore_rules import kept_for_ignore_rules
from worktreed.lifecycle.carry_index import (
    Entries,
    IndexWriter,
    lock_text,
    read_committed,
    read_entries,
)
from worktreed.lifecycle.carry_plan import CarryPlan, is_own_file, read_changes
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.index_lock import index_lock, unlock_index
from worktreed.store.carry_list import (
    CarryList,
    has_carry_list,
    read_carry_list,
    source_name,
    write_carry_list,
)
from worktreed.store.journal import Creating

_DIFFERS_FROM_COPY = "it changed after it was copied"


class Carry:
    """One carry from `source` to `worktree`, within the create that has this token."""

    def __init__(
        self,
        change: ChangeContext,
        token: str,
        lock_fd: int,
        commit: str,
        source: Location,
        worktree: Location,
    ) -> None:
        self._change, self._git, self._token, self._commit = change, change.git, token, commit
        self._source, self._source_root = source, source.require_root()
        self._worktree, self._worktree_root = worktree, worktree.require_root()
        self._scratch = _scratch_folder(change, token)
        self._writer = IndexWriter(change.git, self._scratch, lock_fd, commit)

    async def copy(self, plan: CarryPlan) -> None:
        """Copy the planned changes to the worktree."""
        if not (paths := plan.paths + plan.newly_ignored):
            return
        self._change.activity(f"Carrying {plural(len(paths), 'change')}")
        entries = await read_entries(self._git, self._source)
        if any(path in entries and entries[path].is_marked for path in paths):
            raise self._source_moved()
        # The files go before the index, so that the worktree never shows a change that the source
        # lacks. `has_work_of_its_own` relies on that.
        await finish_in_thread(
            copy_files, self._source_root, self._worktree_root, plan.paths, plan.newly_ignored
        )
        async with self._using_scratch():
            await self._writer.copy_entries(self._worktree, paths, entries)

    async def hand_over(self, plan: CarryPlan) -> None:
        """Take the copied changes out of the source. The caller holds the repository's lock."""
        if not plan.paths:
            return
        carried = CarryList(
            source=source_name(self._source),
            paths=plan.paths,
            untracked=plan.untracked,
            caller_folder=plan.caller_folder,
        )
        async with index_lock(self._source, lock_text(self._token)):
            if not await self._is_source_at_start():
                raise self._source_moved()
            cleared = await self._clear_source_or_warn(carried)
        await self._end(carried, cleared)

    async def resume(self, carried: CarryList) -> None:
        """Finish a hand-over that was interrupted. The caller holds the repository's lock."""
        await finish_in_thread(delete_half_written, self._source_root, carried.paths)
        async with index_lock(self._source, lock_text(self._token)):
            if await self._is_source_at_start():
                cleared = await self._clear_source_or_warn(carried)
            else:
                cleared = []
                self._warn_not_cleared("its HEAD has moved, or an operation is paused there")
        await self._end(carried, cleared)

    async def has_work_of_its_own(self) -> bool:
        """Return whether the worktree has a commit, file or index entry that the source lacks."""
        status = await read_changes(self._git, self._worktree)
        paths = [entry.path.rstrip("/") for entry in status.entries if not is_own_file(entry)]
        staged = {entry.path for entry in status.entries if entry.staged_change not in ("", "D")}
        copies = await read_entries(self._git, self._worktree)
        originals = await read_entries(self._git, self._source)

        def has_other_file(path: str) -> bool:
            root = self._worktree_root
            return bool(file_at(root, path)) and not is_same(root, self._source_root, path)

        return (
            status.head != self._commit
            or any(entry.is_submodule or entry.path.endswith("/") for entry in status.entries)
            or any(copies.get(path) != originals.get(path) for path in staged)
            or await finish_in_thread(lambda: any(map(has_other_file, paths)))
        )

    async def _is_source_at_start(self) -> bool:
        return any(
            (each.git_dir, each.head, each.operation) == (self._source.git_dir, self._commit, None)
            for each in await self._change.repo.worktrees()
        )

    def _source_moved(self) -> Failure:
        return Failure(
            Code.IN_USE,
            f"nothing was carried: meanwhile, git committed, switched or merged in {self._source}",
            "your changes are still there; look at them, then try again",
        )

    async def _clear_source_or_warn(self, carried: CarryList) -> list[str]:
        """Clear the source, and return the paths that left it.

        Once the carry list is written, a failure is only a warning.
        """
        try:
            async with self._using_scratch():
                return await self._clear_source(carried)
        except (Failure, OSError) as error:
            if not await finish_in_thread(has_carry_list, self._worktree.git_dir):
                raise
            self._warn_not_cleared(describe(error))
            return []

    def _warn_not_cleared(self, cause: str) -> None:
        self._change.warn(
            f"the changes are all in {self._worktree}, but were not all taken out of "
            f"{self._source}: {cause}"
        )

    async def _clear_source(self, carried: CarryList) -> list[str]:
        source, writer, paths = self._source, self._writer, carried.paths
        committed = await read_committed(self._git, source, self._commit)
        await writer.draft(source, paths, committed)
        committed_root = await writer.check_out_draft(source, paths, committed)
        originals = await read_entries(self._git, source)
        copies = await read_entries(self._git, self._worktree)

        def is_copied_or_cleared(path: str) -> bool:
            return originals.get(path) in (copies.get(path), committed.get(path)) and any(
                is_same(self._source_root, root, path)
                for root in (self._worktree_root, committed_root)
            )

        clearing = await finish_in_thread(lambda: set(filter(is_copied_or_cleared, paths)))
        left = dict.fromkeys(set(paths) - clearing, _DIFFERS_FROM_COPY)
        untracked = clearing.intersection(carried.untracked)
        clearing -= await kept_for_ignore_rules(
            self._change, source, self._worktree, clearing, untracked,
            committed=committed_root, scratch=self._scratch,
        )  # fmt: skip
        blocked = _blocked_in_index(clearing, originals, committed)
        left |= dict.fromkeys(blocked, "a staged file or folder that stays is in its place")
        clearing -= blocked

        changes_index = any(originals.get(path) != committed.get(path) for path in clearing)
        if changes_index and len(clearing) < len(paths):
            await writer.draft(source, clearing, committed)
        await finish_in_thread(write_carry_list, self._worktree.git_dir, carried)
        if changes_index:
            await finish_in_thread(writer.install_draft, source)
        left |= await finish_in_thread(
            revert_files, self._source_root, self._worktree_root, committed_root, clearing,
            carried.caller_folder,
        )  # fmt: skip
        by_reason = defaultdict(list)
        for path, reason in sorted(left.items()):
            by_reason[reason].append(path)
        for reason, named in by_reason.items():
            self._change.warn(f"also left in {source}: {abbreviated_list(named)} ({reason})")
        return sorted(clearing - left.keys())

    async def _end(self, carried: CarryList, cleared: list[str]) -> None:
        if cleared:
            self._change.carried_into.add(self._worktree_root)
        await self._writer.refresh(self._source)
        await _record_end(self._worktree.git_dir, carried, cleared)
        log.info("carry.ended", source=self._source_root, paths=len(cleared))

    @contextlib.asynccontextmanager
    async def _using_scratch(self) -> AsyncIterator[None]:
        await finish_in_thread(os.mkdir, self._scratch, 0o700)
        try:
            yield
        finally:
            with anyio.CancelScope(shield=True):
                await finish_in_thread(delete_own_folder, self._scratch)


def _scratch_folder(change: ChangeContext, token: str) -> str:
    return f"{change.journal.store.directory}/carry-{token}"


async def _record_end(git_dir: str, carried: CarryList, cleared: list[str]) -> None:
    ended = msgspec.structs.replace(carried, paths=cleared, untracked=[], ended_at=time.time())
    await finish_in_thread(write_carry_list, git_dir, ended)


def _blocked_in_index(clearing: Collection[str], index: Entries, committed: Entries) -> set[str]:
    """Return the paths whose committed entries would push out an entry that has to stay.

    An index cannot hold both a file and a folder of one name, and git drops the older in silence.
    """
    staying = index.keys() - clearing - committed.keys()
    their_folders = {folder for path in staying for folder in path_and_parents(path)}
    return {
        path
        for path in committed.keys() & clearing
        if path in their_folders or not staying.isdisjoint(path_and_parents(path))
    }


async def release_killed_carry(change: ChangeContext, token: str, carries_from: str) -> None:
    """Delete the lock on the source's index and the scratch folder, if a kill has left them."""
    await finish_in_thread(unlock_index, change.journal.resolve(carries_from), lock_text(token))
    await finish_in_thread(delete_own_folder, _scratch_folder(change, token))


async def recover_carry(
    change: ChangeContext, token: str, operation: Creating, lock_fd: int, git_dir: str
) -> str | None:
    """Deal with the carry of a create that was killed after its checkout into `git_dir`.

    Return None if the create should be rolled back. Otherwise the worktree must be kept, and the
    result tells the user where the changes are.
    """
    assert operation.carries_from
    source_git_dir = change.journal.resolve(operation.carries_from)
    source, worktree = [await _checkout_of(change, each) for each in (source_git_dir, git_dir)]
    commit = operation.record.start_commit
    carry = source and worktree and Carry(change, token, lock_fd, commit, source, worktree)
    if (carried := await read_in_thread(read_carry_list, git_dir)) is None:
        if worktree is None or (carry and not await carry.has_work_of_its_own()):
            return None
        return (
            f"nothing was taken out of {source or 'the checkout that it came from'}; the worktree "
            "is kept because it has work of its own, and may lack some of the changes"
        )
    if carried.ended_at is None:
        if not carry:
            await _record_end(git_dir, carried, [])
            return "one of the two checkouts is missing, so the other was left as it is"
        await carry.resume(carried)
    return f"the carried changes are in {worktree or 'it'}"


async def _checkout_of(change: ChangeContext, git_dir: str) -> Location | None:
    for worktree in await change.repo.worktrees():
        if worktree.git_dir == git_dir:
            return await change.repo.checkout_of(worktree)
    return None
