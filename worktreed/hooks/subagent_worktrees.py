"""Removes the worktree of a Claude Code subagent that changed nothing, and restores it on demand.

Claude Code removes such a worktree itself, but not if a hook made it, and it then sends no
WorktreeRemove either. So we remove it at SubagentStop. The subagent may yet go on, because its
parent sends it a message or another hook sends it back to work. Claude Code refuses both while the
worktree is missing, so we restore it first.
"""

import os

import anyio

from worktreed.base.errors import Code, Failure
from worktreed.base.logs import log
from worktreed.git.history import read_reflog
from worktreed.hooks.claude_worktrees import branch_for
from worktreed.lifecycle import trash_expiry
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.removal_checks import RemoveOptions
from worktreed.lifecycle.remove import remove
from worktreed.lifecycle.trash_lookup import settled_entries
from worktreed.lifecycle.undo import undo
from worktreed.store.state import records_of

# The user's own SubagentStop hooks run in the worktree beside ours, so a worktree that is in use is
# tried again after each of these pauses.
_RETRY_PAUSES_S = (0.2, 0.5, 1)


async def remove_if_untouched(change: ChangeContext, name: str) -> None:
    """Move the worktree to the trash and delete its branch, unless anything has been done there."""
    here, records = change.repo.here, await records_of(change.repo)
    worktree = next((w for w in await change.repo.worktrees() if w.git_dir == here.git_dir), None)
    record = records.get(worktree.token or "") if worktree else None
    if not (worktree and record) or record.claude_name != name or record.brought_work:
        return
    if (worktree.branch, worktree.head) != (branch_for(name), record.start_commit):
        return
    # A commit that the subagent has taken back is still in the reflog.
    if any(e.commit != worktree.head for e in await read_reflog(change.git, here, "HEAD")):
        return
    options = RemoveOptions(delete_branch=True, by_cleanup=True, is_automatic=True)
    for pause_s in (*_RETRY_PAUSES_S, None):
        try:
            await remove(change, worktree, options, [])
            break
        except Failure as refusal:
            if refusal.code.exit_status == 2 or refusal.code is Code.GIT_REMOVE_FAILED:
                raise
            if refusal.code is not Code.IN_USE or pause_s is None:
                log.info("subagent_worktree.kept", path=worktree.path, cause=refusal.message)
                return
            await anyio.sleep(pause_s)
    await trash_expiry.expire(change)


async def bring_back(change: ChangeContext, name: str) -> None:
    """Restore the worktree if `remove_if_untouched` removed it."""
    for entry in await settled_entries(change):
        record = entry.metadata.record
        if record and record.claude_name == name and entry.metadata.batch is None:
            _, kept = await undo(change, entry.name, os.path.dirname(entry.path))
            if kept:
                raise Failure(kept[0].code, kept[0].message, kept[0].hint)
            return
