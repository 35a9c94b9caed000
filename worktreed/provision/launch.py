"""How to run a program in a worktree."""

import os

from worktreed.base.paths import is_within
from worktreed.base.text import shell_word
from worktreed.base.wire import Model
from worktreed.git.worktrees import Worktree
from worktreed.provision.direnv import ENVRC, Direnv
from worktreed.store.state import records_of
from worktreed.tracking.facts import Repo
from worktreed.worktrees.ports import offset_of


class LaunchSpec(Model):
    id: str
    path: str
    # To add to the caller's own.
    env: dict[str, str]
    # The words that go before the program's.
    prefix: list[str]
    warnings: list[str]


async def launch_in(repo: Repo, worktree: Worktree, root: str) -> LaunchSpec:
    offset = offset_of(worktree, (await records_of(repo)).get(worktree.token or ""))
    launch = LaunchSpec(worktree.id, root, {"WORKTREE_PORT_OFFSET": str(offset)}, [], [])
    direnv, env = Direnv.find(repo.git.env), repo.git.env
    leading = ["PYTHONPATH", "NODE_PATH", "VIRTUAL_ENV"]
    if direnv and await direnv.is_allowed(root):
        launch.prefix = direnv.prefix(root)
        # direnv takes back what it loaded for another folder, and ours activates the right venv.
        leading = [] if "DIRENV_DIFF" in env else leading[:2]
    elif direnv and os.path.isfile(f"{root}/{ENVRC}"):
        launch.warnings.append(
            f"{ENVRC} is not loaded. Read it, then: direnv allow {shell_word(root)}"
        )
    checkouts = [each.path for each in await repo.worktrees()]
    paths = [(name, path) for name in leading for path in env.get(name, "").split(":")]
    for name, path in paths:
        holders = (checkout for checkout in checkouts if is_within(path, checkout))
        if max(holders, key=len, default=worktree.path) != worktree.path:
            launch.warnings.append(f"{name} leads to {path}, so another checkout's code may run")
    return launch
