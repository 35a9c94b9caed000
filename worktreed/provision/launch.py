"""How to run a program in a worktree."""

import os

from worktreed.base.paths import is_within
from worktreed.base.text import shell_word
from worktreed.base.wire import Model
from worktreed.git.worktrees import Worktree
from worktreed.provision.direnv import ENVRC, Direnv
from worktreed.status.ports import offset_of
from worktreed.store.state import records_of
from worktreed.tracking.facts import Repo


class Launch(Model):
    id: str
    path: str
    # To add to the caller's own.
    env: dict[str, str]
    # The words that go before the program's.
    prefix: list[str]
    warnings: list[str]


async def launch_in(repo: Repo, worktree: Worktree, root: str) -> Launch:
    offset = offset_of(worktree, (await records_of(repo)).get(worktree.token or ""))
    launch = Launch(worktree.id, root, {"WORKTREE_PORT_OFFSET": str(offset)}, [], [])
    direnv, env = Direnv.find(repo.git.env), repo.git.env
    if direnv and await direnv.is_allowed(root):
        launch.prefix = direnv.prefix(root)
        return launch
    if direnv and os.path.isfile(f"{root}/{ENVRC}"):
        launch.warnings.append(
            f"{ENVRC} is not loaded. Read it, then: direnv allow {shell_word(root)}"
        )
    venv = env.get("VIRTUAL_ENV", "")
    holders = (each.path for each in await repo.worktrees() if is_within(venv, each.path))
    if max(holders, key=len, default=worktree.path) != worktree.path:
        launch.warnings.append(f"{venv} is active, so Python may run another checkout's code")
    return launch
