"""Every method that works both in the daemon and in-process."""

from worktreed.api import queries, repos
from worktreed.api.method import AnyMethod

METHODS: tuple[AnyMethod, ...] = (
    queries.precheck,
    queries.context,
    queries.list_worktrees,
    queries.verdict,
    repos.register,
    repos.unregister,
    repos.repos,
)
