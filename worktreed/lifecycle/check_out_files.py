"""This module checks out the files and submodules of a newly registered worktree.

A create runs `git worktree add --no-checkout` under the repository's lock. `check_out` then does
the slow remainder of what `git worktree add` would have done, without that lock.
"""

import os
from functools import partial

from worktreed.base.tasks import run_both
from worktreed.base.text import abbreviated_list, shell_word
from worktreed.git.config import Config, read_config
from worktreed.git.index import read_tracked
from worktreed.git.location import Location
from worktreed.git.refs import short_name
from worktreed.git.runner import ANY_STATUS, LONG_TIMEOUT_S, GitFailure
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.checkout_state import complete_git_dir
from worktreed.lifecycle.post_checkout import run_post_checkout

_SUBMODULE_TIMEOUT_S = 600
# git's checkout workers wait for the file system as much as they compute, so use two for each CPU.
_CHECKOUT_WORKERS = min(2 * (os.cpu_count() or 1), 16)


async def track(change: ChangeContext, branch: str, remote_ref: str) -> None:
    """Make `remote_ref` the upstream of a new branch. A failure is only a warning."""
    result = await change.git.run_despite_locks(
        change.repo_location, "branch", "--quiet", f"--set-upstream-to={remote_ref}", "--", branch,
        ok=ANY_STATUS,
    )  # fmt: skip
    if result.status or b"lock" in result.stderr:
        change.warn(
            f"{branch} could not be set to track {short_name(remote_ref)}: {result.error_summary}"
        )


async def check_out(
    change: ChangeContext,
    location: Location,
    repo_config: Config,
    commit: str,
    lock_fd: int,
    offline: bool,
    trusted: bool,
) -> Config:
    """Write the worktree's files, initialise its submodules and run its post-checkout hooks.

    Only a failure to write the files is an error, because the worktree is usable without the rest.
    `lock_fd` is the create's lock file. git inherits it, so that crash recovery leaves the worktree
    alone for as long as git runs. The result is the new worktree's config.
    """
    root = location.require_root()
    await complete_git_dir(change, location, repo_config)
    # git would look for a relative `core.hooksPath` among the very files that it is writing.
    no_hooks = {} if trusted else {"core.hooksPath": os.devnull}
    workers = repo_config.get("checkout.workers") or str(_CHECKOUT_WORKERS)
    write_files = partial(
        change.git.run, location, "reset", "--quiet", "--hard", "--no-recurse-submodules",
        config={"checkout.workers": workers, **no_hooks},
        timeout=LONG_TIMEOUT_S, pass_fds=[lock_fd],
    )  # fmt: skip
    _, config = await run_both(write_files, partial(read_config, change.git, location))
    if config.is_true("core.sparseCheckout"):
        change.warn(
            "this worktree is sparse, like the main checkout; to get every file: "
            f"git -C {shell_word(root)} sparse-checkout disable"
        )
    if os.path.exists(f"{root}/.gitmodules"):
        await _submodules(change, location, offline=offline or not trusted)
    if trusted:
        await run_post_checkout(change, location, config, commit)
    return config


async def _submodules(change: ChangeContext, location: Location, *, offline: bool) -> None:
    """Initialise the submodules that are initialised in the main checkout, and warn of the rest."""
    root, main = location.require_root(), (await change.repo.worktrees())[0]
    uninitialised = sorted((await read_tracked(change.git, location)).gitlinks)
    wanted = [
        path for path in uninitialised if main.bare or os.path.exists(f"{main.path}/{path}/.git")
    ]
    cause = ""
    if wanted and not offline:
        await change.progress(f"Initialising submodules: {abbreviated_list(wanted)}")
        try:
            await change.git.run(
                root, "submodule", "update", "--quiet", "--init", "--recursive", "--",
                *(f":(literal){path}" for path in wanted),
                timeout=_SUBMODULE_TIMEOUT_S,
            )  # fmt: skip
            uninitialised = [path for path in uninitialised if path not in wanted]
        except GitFailure as failure:
            cause = f" ({failure.message})"
    if uninitialised:
        change.warn(
            f"submodules are not initialised: {abbreviated_list(uninitialised)}{cause}; "
            f"to initialise them: git -C {shell_word(root)} submodule update --init --recursive"
        )
