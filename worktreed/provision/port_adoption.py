"""Leases a port offset to a worktree that worktreed did not create.

A port offset is a number that a project adds to its ports, so that the dev servers of different
worktrees do not clash. The lease is kept in the worktree's stored record, so such a worktree is
adopted: it gets a record, and the token that identifies that record.
"""

import os
import secrets
import time
from dataclasses import replace
from functools import partial

from worktreed.base.tasks import finish_in_thread
from worktreed.git.worktrees import Worktree
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.create import write_token
from worktreed.lifecycle.port_leases import reserve_port_offset
from worktreed.store.state import WorktreeRecord
from worktreed.worktrees.port_offsets import default_offset


async def adopt(change: ChangeContext, worktree: Worktree) -> tuple[Worktree, WorktreeRecord]:
    """Return the worktree with its token, and its record, creating both if they are missing."""
    store = change.journal.store
    async with change.journal.lock():
        worktrees = await change.repo.worktrees()
        others = [other for other in worktrees if other.git_dir != worktree.git_dir]
        # Read the token again under the lock, because another setup may have adopted the worktree
        # first.
        token = next((each.token for each in worktrees if each not in others), None)
        record = (await store.load("worktrees", WorktreeRecord)).get(token or "")
        if record is None:
            record = WorktreeRecord(
                created_at=int(time.time()),
                branch=worktree.branch or "",
                start_commit=worktree.head or "",
                port_offset=await reserve_port_offset(
                    change, others, default_offset(worktree.path)
                ),
                adopted=True,
            )
            token = token or secrets.token_hex(16)
            await finish_in_thread(write_token, worktree.git_dir, token)
            await finish_in_thread(partial(os.makedirs, store.directory, exist_ok=True))
            await store.save(("worktrees", token, record))
    return replace(worktree, token=token), record
