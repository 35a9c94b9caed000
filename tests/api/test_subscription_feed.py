"""All subscribers to a repository share one reading of it, with one process scan."""

import os

import anyio
import pytest

from tests.support.processes import DEADLINE_S
from tests.support.sandbox import write
from worktreed.agents.caller import Caller
from worktreed.api import subscription_feed
from worktreed.api.daemon_services import Services
from worktreed.base.supervisor import Supervisor
from worktreed.base.tasks import map_concurrently
from worktreed.git.runner import Git
from worktreed.status import listing
from worktreed.tracking.repo_cache import CachedRepo
from worktreed.verdict import context as verdict_context


@pytest.mark.anyio
async def test_ten_subscribers_to_four_worktrees_cost_one_scan(box, repo, monkeypatch):
    for name in "abc":
        box.worktree(repo, name)
    caller, scans = Caller(os.getpid(), box.environment()), set()
    read_presence = listing.read_presence

    def count_scan(scan, *rest):
        scans.add(scan)
        return read_presence(scan, *rest)

    for module in (listing, verdict_context):
        monkeypatch.setattr(module, "read_presence", count_scan)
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
    assert [each.dirty_count for each in views[0].worktrees()] == [1, 0, 0, 0]
    assert all(view is views[0] for view in views)
    assert len(scans) == 1


@pytest.mark.anyio
async def test_a_new_subscriber_hears_that_an_agent_which_only_it_saw_has_left(
    box, repo, monkeypatch
):
    # With no periodic reading, only the check of the processes can bring the news.
    monkeypatch.setattr(subscription_feed, "_IDLE_FACTOR", 1e9)
    monkeypatch.setattr(subscription_feed, "_MAX_IDLE_S", 1e9)
    # Nor may file events bring it.
    monkeypatch.setattr(CachedRepo, "listen", lambda *_: None)
    caller = Caller(os.getpid(), box.environment())
    with anyio.fail_after(DEADLINE_S):
        async with anyio.create_task_group() as tasks:
            services = Services(Supervisor(tasks), await Git.checked(caller.env))
            feed = services.feed_for(services.context_for(caller, None), f"{repo}/.git", str(repo))
            await feed.read_now()
            agent = box.stand_in(repo)
            first = await feed.read_now()
            before, _ = await first.view_for(caller)
            agent.kill()
            after, _ = await (await feed.reading_after(first)).view_for(caller)
            tasks.cancel_scope.cancel()
    assert [each.pid for each in before.worktrees()[0].agents] == [agent.pid]
    assert after.worktrees()[0].agents == []
