"""Leases a port offset to a worktree that we did not make."""

import os
import secrets
import time
from dataclasses import replace
from functools import partial

from worktreed.base.tasks import finish_in_thread
from worktreed.git.worktrees import Worktree
from worktreed.lifecycle.change import ChangeContext
from worktreed.lifecycle.create import write_token
from worktreed.lifecycle.port_leases import lease_offset
from worktreed.store.state import WorktreeRecord
from worktreed.worktrees.ports import natural_offset


async def adopt(change: ChangeContext, worktree: Worktree) -> tuple[Worktree, WorktreeRecord]:
    store = change.journal.store
    async with change.journal.lock():
        worktrees = await change.repo.worktrees()
        others = [other for other in worktrees if other.git_dir != worktree.git_dir]
        # Another setup may have got here first.
        token = next((each.token for each in worktrees if each not in others), None)
        record = (await store.load("worktrees", WorktreeRecord)).get(token or "")
        if record is None:
            record = WorktreeRecord(
                created_at=int(time.time()),
                branch=worktree.branch or "",
                start_commit=worktree.head or "",
                port_offset=await lease_offset(change, others, natural_offset(worktree.path)),
                adopted=True,
            )
            token = token or secrets.token_hex(16)
            await finish_in_thread(write_token, worktree.git_dir, token)
            await finish_in_thread(partial(os.makedirs, store.directory, exist_ok=True))
            await store.save(("worktrees", token, record))
    return replace(worktree, token=token), record
