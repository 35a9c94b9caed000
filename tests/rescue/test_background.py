"""The background snapshots go on after an error, and in a checkout that raises no events."""

import threading

import anyio
import pytest

from tests.support.processes import DEADLINE_S
from worktreed.base.supervisor import Supervisor
from worktreed.base.tasks import Wakeup
from worktreed.git.runner import Git
from worktreed.rescue import scheduler
from worktreed.tracking.repo import DirectSource


class Registry:
    def entries(self):
        return [type("Entry", (), {"git_dir": "/repo/.git"})]


class Snapshots:
    def __init__(self):
        self.failures, self.taken, self.was_taken = [], 0, Wakeup()

    async def take_snapshot(self, *_, **__):
        self.taken += 1
        self.was_taken.wake()

    async def tidy(self):
        pass

    def forget(self, root):
        pass

    def note_failure(self, root, error):
        self.failures.append((root, type(error)))


@pytest.mark.anyio
@pytest.mark.parametrize("error", [OSError, ZeroDivisionError])
async def test_a_failed_search_and_a_failed_snapshot_are_tried_again(box, monkeypatch, error):
    searches, visits, logged, visited_again = [], [], [], anyio.Event()

    def search(*_):
        searches.append(None)
        if len(searches) == 1:
            raise error
        return {"/repo"}

    class Source:
        async def open(self, _git, root):
            visits.append(root)
            if len(visits) == 1:
                raise error
            visited_again.set()
            await anyio.sleep_forever()

    monkeypatch.setattr(scheduler, "agent_checkouts", search)
    monkeypatch.setattr(scheduler, "claimed_checkouts", lambda *_: set())
    monkeypatch.setattr(scheduler, "_SEARCH_EVERY_S", 0.01)
    monkeypatch.setattr(scheduler, "_RETRY_AFTER_S", 0)
    monkeypatch.setattr(
        "worktreed.base.error_boundaries.log_error", lambda name, *_, **__: logged.append(name)
    )
    snapshots = Snapshots()
    with anyio.fail_after(DEADLINE_S):
        async with anyio.create_task_group() as tasks:
            scheduler.SnapshotScheduler(
                Source(), Registry(), snapshots, None, Supervisor(tasks)
            ).start()
            await visited_again.wait()
            tasks.cancel_scope.cancel()
    assert (logged, snapshots.failures) == (["snapshots.search"], [("/repo", error)])


@pytest.mark.anyio
async def test_a_search_that_hangs_hides_no_other_checkout(box, monkeypatch):
    released, visited = threading.Event(), anyio.Event()

    def hang(*_):
        released.wait()
        return set()

    class Source:
        async def open(self, _git, _root):
            visited.set()
            await anyio.sleep_forever()

    monkeypatch.setattr(scheduler, "claimed_checkouts", hang)
    monkeypatch.setattr(scheduler, "agent_checkouts", lambda *_: {"/repo"})
    monkeypatch.setattr(scheduler, "_SEARCH_EVERY_S", 0.01)
    box.defer(released.set)
    with anyio.fail_after(DEADLINE_S):
        async with anyio.create_task_group() as tasks:
            supervisor = Supervisor(tasks)
            scheduler.SnapshotScheduler(Source(), Registry(), Snapshots(), None, supervisor).start()
            await visited.wait()
            tasks.cancel_scope.cancel()


@pytest.mark.anyio
async def test_a_checkout_that_is_not_watched_never_waits_for_a_turn(box, repo, monkeypatch):
    monkeypatch.setattr(scheduler, "_RECHECK_S", 0.01)
    monkeypatch.setattr(scheduler, "_WATCHED_RECHECK_TURN_S", 1e9)
    monkeypatch.setattr(scheduler, "_MAX_RECHECK_S", 1e9)
    box.stand_in(repo)
    source, git, snapshots = DirectSource(), Git(box.environment()), Snapshots()
    with anyio.fail_after(DEADLINE_S):
        async with anyio.create_task_group() as tasks:
            loops = scheduler.SnapshotScheduler(source, None, snapshots, git, Supervisor(tasks))
            loops.start_snapshots(await source.open(git, str(repo)))
            for _ in range(3):
                await snapshots.was_taken.wait()
            tasks.cancel_scope.cancel()
    assert (snapshots.taken >= 3, snapshots.failures) == (True, [])
