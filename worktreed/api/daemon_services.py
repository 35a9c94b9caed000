"""Builds the objects that live as long as the daemon does, and connects them to each other.

An in-process run needs none of them: it uses the defaults of `RequestContext`.
"""

import contextlib
import weakref

from worktreed.agents.caller import Caller
from worktreed.api.notifier import Notifier
from worktreed.api.request_context import Reporter, RequestContext
from worktreed.api.shared_state import SharedState
from worktreed.api.subscription_feed import RepoFeed
from worktreed.base.errors import Failure
from worktreed.base.logs import log
from worktreed.base.supervisor import Supervisor
from worktreed.forge.answer_cache import AnswerCache
from worktreed.git.discovery import locate
from worktreed.git.runner import Git
from worktreed.rescue.scheduler import SnapshotScheduler
from worktreed.rescue.snapshots import Snapshots
from worktreed.store.registry import Registry
from worktreed.tracking.tracker import Tracker
from worktreed.verdict.taskwarrior import TaskReader


class Services:
    """The daemon's caches, stores and background workers."""

    def __init__(self, supervisor: Supervisor, git: Git) -> None:
        self.tracker = Tracker(supervisor, git.tuning)
        self.registry = Registry()
        self._shared = SharedState()
        self.tasks = self._shared.tasks = TaskReader()
        self._shared.forge_answers = AnswerCache(supervisor)
        self._shared.snapshots = Snapshots()
        self.snapshot_scheduler = SnapshotScheduler(
            self.tracker, self.registry, self._shared.snapshots, git, supervisor
        )
        self.notifier = Notifier(self.tracker, supervisor)
        # A feed lasts for as long as a subscriber holds it.
        self._feeds = weakref.WeakValueDictionary[tuple[str, str, object, bool | None], RepoFeed]()

    def context_for(self, caller: Caller, reporter: Reporter, umask: int = -1) -> RequestContext:
        return RequestContext(
            repo_source=self.tracker,
            registry=self.registry,
            caller=caller,
            reporter=reporter,
            umask=umask,
            shared=self._shared,
            schedule_snapshots=self.snapshot_scheduler.start_snapshots,
            hand_over_notifications=self.notifier.hand_over,
        )

    async def watch_if_registered(self, git: Git, path: str) -> None:
        """Watch the checkout at `path`, unless no command has used its repository."""
        # The command that started the daemon has met any such failure too, and has reported it.
        with contextlib.suppress(Failure):
            here = await locate(git, path)
            if here.root and any(e.git_dir == here.common_dir for e in self.registry.entries()):
                repo = await self.tracker.open(git, path)
                await repo.status(repo.here)
                log.info("first_checkout.watched", path=here.root)

    def feed_for(
        self, context: RequestContext, git_dir: str, path: str, pr: bool | None = None
    ) -> RepoFeed:
        """Return the repository's feed, which all of its subscribers share.

        git's answers depend on the environment, so a subscriber that sent its own shares a feed
        only with those that sent the same one. Nor do those who ask for pull requests share one
        with those who do not.
        """
        env = frozenset(context.caller.env.items()) if context.caller.env_is_own else None
        return self._feeds.setdefault(
            (git_dir, path, env, pr), RepoFeed(context, git_dir, path, pr)
        )
