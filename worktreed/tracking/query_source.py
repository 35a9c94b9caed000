"""Opens repositories for one short query that runs without the daemon.

The parts of a query each open the repository and read its config. Here git is asked for those only
once. Everything else, such as the status and the refs, is still read each time that it is wanted.
"""

from functools import partial
from typing import Self

from worktreed.git import discovery
from worktreed.git.config import Config
from worktreed.git.location import Location
from worktreed.git.runner import Git
from worktreed.tracking.memo import Memo
from worktreed.tracking.repo import DirectRepo, DirectSource


class QuerySource(DirectSource):
    """A RepoSource for a single method call that neither changes a repository nor waits."""

    def __init__(self) -> None:
        self._opened: dict[tuple[object, str], _QueryRepo] = {}

    async def open(
        self, git: Git, path: str, *, fresh: bool = False, in_passing: bool = False
    ) -> DirectRepo:
        if (key := (git.fingerprint, path)) not in self._opened:
            self._opened[key] = _QueryRepo(git, await discovery.locate(git, path))
        return self._opened[key]


class _QueryRepo(DirectRepo):
    def __init__(self, git: Git, here: Location) -> None:
        super().__init__(git, here)
        # The views that `seen_from` makes share this, and each checkout has its own config.
        self._configs: dict[Location, Memo[Config]] = {}

    async def config(self) -> Config:
        memo = self._configs.setdefault(self.here, Memo())
        return await memo.get(lambda: 0, partial(DirectRepo.config, self))

    async def renewed(self) -> Self:
        return type(self)(self.git, self.here)
