"""The landing queue: one at a time and in order, whoever dies or gives up."""

import fcntl
import os

import anyio
import pytest

from tests.support.landing_queue import InQueue
from tests.support.processes import DEADLINE_S
from tests.support.users import needs_root
from worktreed.git.worktrees import Worktree
from worktreed.store.landing_queue import join_queue


def waiting(ahead, first):
    return f"waiting in the queue, with {ahead} ahead: {first}"


def named(repo, *ids):
    git_dirs = {id: f"{repo}/.git/worktrees/{id}" for id in ids}
    return [Worktree(f"/{id}", git_dirs[id], False, False, *[None] * 6) for id in ids]


def files_left(repo):
    return os.listdir(repo / ".git/worktreed")


async def ignore(_text):
    pass


def test_processes_take_turns_in_order_whoever_is_killed(box, repo):
    a, b, c, d = (InQueue(box, repo, id) for id in "abcd")
    a.until("turn")
    d.until(waiting(3, "a is landing"))
    a.tell("check")
    d.until(waiting(3, "a is being checked"))

    # The death of the one just ahead is not a turn.
    c.kill()
    d.until(waiting(2, "a is being checked"))

    # The program outlives the process that started it, and must not hold its place.
    a.tell("start a program")
    a.kill()
    b.until("turn")
    d.until(waiting(1, "b is landing"))
    b.leave()
    d.until("turn").leave()
    assert files_left(repo) == []


@needs_root
def test_another_pid_namespace_shares_the_queue(box, repo):
    unshare = "unshare", "--pid", "--kill-child"
    inside = InQueue(box, repo, "inside", prefix=unshare).until("turn")
    outside = InQueue(box, repo, "outside").until(waiting(1, "inside is landing"))
    inside.kill()
    outside.until("turn")


@pytest.mark.anyio
@pytest.mark.parametrize("can_block", [True, False])
async def test_tasks_of_one_process_take_turns_and_a_cancelled_one_makes_way(
    repo, monkeypatch, can_block
):
    def flock_that_cannot_block(file, operation, real=fcntl.flock):
        if operation == fcntl.LOCK_SH:
            raise OSError("not supported")
        real(file, operation)

    if not can_block:
        monkeypatch.setattr(fcntl, "flock", flock_that_cannot_block)
    events, all_joined = [], anyio.Event()

    async def land(ids, task_status):
        with anyio.CancelScope() as scope:
            async with join_queue(f"{repo}/.git", named(repo, *ids)) as tickets:
                task_status.started(scope)
                for id, ticket in zip(ids, tickets, strict=True):
                    await ticket.wait_for_turn(ignore)
                    events.append(f"{id} began")
                    await all_joined.wait()
                    await anyio.wait_all_tasks_blocked()
                    events.append(f"{id} ended")
                    await ticket.leave()

    # There are over ten, so that the order of the numbers differs from that of their texts.
    requests = [["a", "b"], ["cancelled", "too"], ["not-utf8-\udcff"], *([id] for id in "cdefghi")]
    with anyio.fail_after(DEADLINE_S):
        async with anyio.create_task_group() as tasks:
            scopes = [await tasks.start(land, ids) for ids in requests]
            scopes[1].cancel()
            all_joined.set()
    del requests[1]
    assert events == [
        f"{id} {what}" for ids in requests for id in ids for what in ("began", "ended")
    ]
    assert files_left(repo) == []


@pytest.mark.anyio
async def test_a_ticket_that_a_crash_left_half_written_is_cleared_away(repo):
    (repo / ".git/worktreed").mkdir()
    (repo / ".git/worktreed/ticket-7-0abc").touch()
    async with join_queue(f"{repo}/.git", named(repo, "a")) as (ticket,):
        with anyio.fail_after(DEADLINE_S):
            await ticket.wait_for_turn(ignore)
    assert files_left(repo) == []
