"""Works out how to run a program in a worktree: its folder, its variables and any direnv prefix.

The caller starts the program. Nothing here does.
"""

import os
from typing import Annotated

from worktreed.base.paths import is_within
from worktreed.base.text import shell_word
from worktreed.base.wire import Model, about
from worktreed.git.worktrees import Worktree
from worktreed.lifecycle.direnv import ENVRC, Direnv
from worktreed.lifecycle.program_env import variables_of
from worktreed.store.state import records_of
from worktreed.tracking.repo import Repo


class LaunchSpec(Model):
    """What a client needs in order to run a program in a worktree."""

    id: Annotated[str, about("The worktree's id.")]
    path: Annotated[str, about("The absolute path of the folder in which to run the program.")]
    env: Annotated[dict[str, str], about("The variables to add to the caller's own environment.")]
    unset: Annotated[
        list[str],
        about("The caller's variables to leave out, because they are another checkout's."),
    ]
    prefix: Annotated[
        list[str],
        about(
            "The arguments to put before the program's name. They make direnv load the worktree's "
            "`.envrc`. The list is empty if direnv is missing or has no allowed file to load."
        ),
    ]
    warnings: Annotated[
        list[str],
        about("Reasons why the program may not get the right environment, for a person to read."),
    ]


async def launch_spec_for(repo: Repo, worktree: Worktree, root: str) -> LaunchSpec:
    record = (await records_of(repo)).get(worktree.token or "")
    variables = await variables_of(repo, worktree, record)
    launch = LaunchSpec(worktree.id, root, {}, [], [], variables.warnings)
    direnv, env = Direnv.find(repo.git.env), repo.git.env
    # Warn if one of these variables points into another checkout.
    variables_to_check = ["PYTHONPATH", "NODE_PATH", "VIRTUAL_ENV"]
    if direnv and await direnv.is_allowed(root):
        launch.prefix = [*direnv.prefix(root), *variables.after_direnv()]
        # direnv unloads whatever it loaded for another folder (DIRENV_DIFF records that), and the
        # worktree's `.envrc` activates the right virtual environment.
        variables_to_check = [] if "DIRENV_DIFF" in env else ["PYTHONPATH", "NODE_PATH"]
    elif direnv and os.path.isfile(f"{root}/{ENVRC}"):
        launch.warnings.append(
            f"{ENVRC} is not loaded. Read it, then: direnv allow {shell_word(root)}"
        )
    wanted = variables.applied_to(env, unload_direnv=bool(launch.prefix))
    launch.env = {name: value for name, value in wanted.items() if env.get(name) != value}
    launch.env |= variables.env
    launch.unset = sorted(env.keys() - wanted.keys())
    checkouts = [each.path for each in await repo.worktrees()]
    paths = [(name, path) for name in variables_to_check for path in env.get(name, "").split(":")]
    for name, path in paths:
        containing = (checkout for checkout in checkouts if is_within(path, checkout))
        if max(containing, key=len, default=worktree.path) != worktree.path:
            launch.warnings.append(f"{name} leads to {path}, so another checkout's code may run")
    return launch
