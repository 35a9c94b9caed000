"""All subscribers to a repository share one reading of it, with one process scan."""

import os

import anyio
import pytest

from tests.support.processes import DEADLINE_S
from tests.support.sandbox import write
from worktreed.agents.caller import Caller
from worktreed.agents.process_scan import ProcessScan
from worktreed.api.daemon_services import Services
from worktreed.base.supervisor import Supervisor
from worktreed.base.tasks import map_concurrently
from worktreed.git.runner import Git


@pytest.mark.anyio
async def test_ten_subscribers_to_four_worktrees_cost_one_scan(box, repo, monkeypatch):
    for name in "abc":
        box.worktree(repo, name)
    caller, scans = Caller(os.getpid(), box.environment()), set()
    agents_in = ProcessScan.agents_in
    monkeypatch.setattr(
        ProcessScan, "agents_in", lambda scan, root: scans.add(scan) or agents_in(scan, root)
    )
    with anyio.fail_after(DEADLINE_S):
        async with anyio.create_task_group() as tasks:
            services = Services(Supervisor(tasks), await Git.checked(caller.env))
            context = services.context_for(caller, None)
            feeds = [services.feed_for(context, f"{repo}/.git", str(repo)) for _ in range(10)]
            first = await feeds[0].read_now()
            scans.clear()
            write(repo / "new")

            async def next_view(feed):
                return (await (await feed.reading_after(first)).view_for(caller))[0]

            views = await map_concurrently(next_view, feeds, 10)
            tasks.cancel_scope.cancel()
    assert [each.dirty_count for each in views[0]] == [1, 0, 0, 0]
    assert all(view is views[0] for view in views)
    assert len(scans) == 1
