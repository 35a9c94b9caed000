"""A process that stands in a repository's landing queue, and does what it is told."""

import os
import select
import sys

from tests.support.processes import DEADLINE_S

_PROGRAM = """
import subprocess, sys
import anyio
from worktreed.base.event_loop import run_async
from worktreed.git.worktrees import Worktree
from worktreed.store.landing_queue import join_queue

async def say(text):
    print(text, flush=True)

async def main(common_dir, id, into):
    git_dir = f"{common_dir}/worktrees/{id}"
    worktree = Worktree(f"/{id}", git_dir, False, False, None, None, None, None, None, None)
    async with join_queue(common_dir, [worktree], into or None) as (ticket,):
        await say("joined")
        await ticket.wait_for_turn(say)
        await say("turn")
        while order := (await anyio.to_thread.run_sync(sys.stdin.readline)).strip():
            if order == "start a program":
                subprocess.Popen(["cat"], close_fds=False)
            else:
                await ticket.set_checking(order == "check")
            await say("done")

run_async(main, *sys.argv[1:])
"""


class InQueue:
    def __init__(self, box, repo, id, into="", prefix=()):
        argv = sys.executable, "-c", _PROGRAM, repo / ".git", id, into
        self.process = box.popen(*prefix, *argv, bufsize=0, stderr=None)
        assert self.next_line() == "joined"

    def next_line(self):
        assert select.select([self.process.stdout], [], [], DEADLINE_S)[0], "it said nothing"
        line = self.process.stdout.readline()
        assert line, "it has ended"
        return os.fsdecode(line).strip()

    def until(self, wanted):
        """Its turn must not come before it has said this."""
        while (line := self.next_line()) != wanted:
            assert line != "turn"
        return self

    def tell(self, order):
        self.process.stdin.write(f"{order}\n".encode())
        self.until("done")

    def leave(self):
        self.process.stdin.close()
        assert self.process.wait(DEADLINE_S) == 0

    def kill(self):
        self.process.kill()
        self.process.wait(DEADLINE_S)
