"""An error in the search for agents, or in a snapshot, is logged, and the work is tried again."""

import anyio
import pytest

from tests.support.processes import DEADLINE_S
from worktreed.base.supervisor import Supervisor
from worktreed.rescue import scheduler


class Registry:
    def entries(self):
        return [type("Entry", (), {"git_dir": "/repo/.git"})]


class Snapshots:
    def __init__(self):
        self.failures = []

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
