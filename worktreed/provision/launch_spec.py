"""Works out how to run a program in a worktree: its folder, its variables and any direnv prefix.

The caller starts the program. Nothing here does.
"""

import os
from collections.abc import Mapping, Sequence
from typing import Annotated

from worktreed.base.paths import is_within, read_text
from worktreed.base.tasks import read_in_thread
from worktreed.base.text import shell_word
from worktreed.base.wire import Model, about
from worktreed.git.worktrees import Worktree
from worktreed.lifecycle.direnv import ENVRC, Direnv
from worktreed.lifecycle.program_env import variables_of
from worktreed.lifecycle.project_programs import project_programs, without_programs_of
from worktreed.provision.dotenv import keys_left_out
from worktreed.provision.envrc_lines import OLD_DOTENV_LINE, outdated_lines
from worktreed.store.state import records_of
from worktreed.tracking.repo import Repo


class LaunchSpec(Model):
    """What a client needs in order to run a program in a worktree."""

    id: Annotated[str, about("The worktree's id.")]
    path: Annotated[str, about("The absolute path of the folder in which to run the program.")]
    env: Annotated[
        dict[str, str],
        about(
            "The variables to add to the caller's own environment. If the worktree has a `.venv` "
            "or a `node_modules`, they include a `PATH` that starts with its programs."
        ),
    ]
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
    """Return how to run a program in `root`. With no `.envrc` there, direnv is never started."""
    record = (await records_of(repo)).get(worktree.token or "")
    variables = await variables_of(repo, worktree, record)
    programs = await project_programs(repo, worktree)
    env, prefix, warnings = repo.git.env, [], [*variables.warnings, *programs.warnings]
    if os.path.isfile(f"{root}/{ENVRC}") and (direnv := Direnv.find(env)):
        if await direnv.is_allowed(root):
            prefix = [*direnv.prefix(root), *variables.after_direnv(programs, env)]
            warnings += await _outdated_envrc_warnings(root, env)
        else:
            warnings.append(
                f"{ENVRC} is not loaded. Read it, then: direnv allow {shell_word(root)}"
            )
    worktrees = await repo.worktrees()
    # What direnv loaded for another linked worktree is never right here. The main checkout's
    # `.envrc` is kept unless this one replaces it, as it may hold keys that all checkouts need.
    loaded = _checkout_with(env.get("DIRENV_DIR", "").removeprefix("-"), worktrees) or worktree
    is_foreign = loaded.path != worktree.path and not loaded.is_main
    wanted = variables.applied_to(env, unload_direnv=bool(prefix) or is_foreign)
    wanted = without_programs_of(env.get("WORKTREE_PATH"), wanted)
    wanted |= programs.variables(wanted)
    warnings += _other_checkout_warnings(worktrees, worktree, wanted)
    changed = {name: value for name, value in wanted.items() if env.get(name) != value}
    unset = sorted(env.keys() - wanted.keys())
    return LaunchSpec(worktree.id, root, changed | variables.env, unset, prefix, warnings)


async def _outdated_envrc_warnings(root: str, env: Mapping[str, str]) -> list[str]:
    """Warn if an earlier release's line exports keys that a program should load for itself."""
    content = await read_in_thread(read_text, f"{root}/{ENVRC}") or ""
    if OLD_DOTENV_LINE in outdated_lines(content) and (keys := await keys_left_out(root, env)):
        return [
            f"{ENVRC} exports all of .env, so a program may get the wrong value of {keys}. "
            f"To mend that: worktreectl setup --no-install {shell_word(root)}"
        ]
    return []


def _checkout_with(path: str, worktrees: Sequence[Worktree]) -> Worktree | None:
    """Return the innermost checkout that holds `path`."""
    containing = (each for each in worktrees if is_within(path, each.path))
    return max(containing, key=lambda each: len(each.path), default=None)


def _other_checkout_warnings(
    worktrees: Sequence[Worktree], worktree: Worktree, env: Mapping[str, str]
) -> list[str]:
    """Warn of each variable that makes Python or Node load code from another checkout."""
    warnings = []
    for name in ("PYTHONPATH", "NODE_PATH", "VIRTUAL_ENV"):
        for path in env.get(name, "").split(":"):
            if (_checkout_with(path, worktrees) or worktree).path != worktree.path:
                warnings.append(f"{name} leads to {path}, so another checkout's code may run")
    return warnings
