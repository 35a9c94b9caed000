"""Lists every method that works both in the daemon and, without one, in `worktreectl` itself."""

from worktreed.api import changes, diff, hooks, provisioning, queries, repos, rescue, verdict
from worktreed.api.method import AnyMethod

METHODS: tuple[AnyMethod, ...] = (
    queries.precheck,
    queries.detect_context,
    queries.list_worktrees,
    queries.status,
    queries.overlap,
    diff.diff,
    hooks.hook,
    hooks.worktree_hook,
    rescue.rescue_list,
    rescue.rescue_show,
    rescue.rescue_restore,
    rescue.rescue_forget,
    verdict.verdict,
    verdict.claim,
    verdict.release,
    verdict.recover,
    changes.create,
    provisioning.provision,
    provisioning.setup,
    provisioning.init,
    provisioning.path,
    provisioning.ids,
    provisioning.run,
    changes.remove,
    changes.cleanup,
    changes.undo,
    changes.trash_list,
    changes.trash_empty,
    repos.register,
    repos.unregister,
    repos.repos,
)
