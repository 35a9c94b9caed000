"""Fills a newly registered worktree, as `git worktree add` would, and sees to its submodules."""

import os
from functools import partial

from worktreed.base.tasks import together
from worktreed.base.text import shell_word, some_of
from worktreed.git.config import Config, read_config
from worktreed.git.index import read_tracked
from worktreed.git.location import Location
from worktreed.git.refs import short_name
from worktreed.git.runner import ANY_STATUS, LONG_DEADLINE_S, GitFailure
from worktreed.lifecycle.change import ChangeContext
from worktreed.lifecycle.post_checkout import run_post_checkout

_SUBMODULE_DEADLINE_S = 600
# Workers wait on the file system as much as they compute.
_WORKERS = min(2 * (os.cpu_count() or 1), 16)


async def track(change: ChangeContext, branch: str, remote_ref: str) -> None:
    done = await change.git.run_despite_locks(
        change.shared, "branch", "--quiet", f"--set-upstream-to={remote_ref}", "--", branch,
        ok=ANY_STATUS,
    )  # fmt: skip
    if done.status or b"lock" in done.stderr:
        change.warn(
            f"{branch} could not be set to track {short_name(remote_ref)}: {done.complaint}"
        )


async def check_out(
    change: ChangeContext,
    location: Location,
    inherited: Config,
    commit: str,
    running: int,
    *,
    offline: bool,
) -> None:
    """Only the checkout itself can fail. The worktree is usable without the rest."""
    root = location.require_root()
    fill = partial(
        change.git.run, location, "reset", "--quiet", "--hard", "--no-recurse-submodules",
        config={"checkout.workers": inherited.get("checkout.workers") or str(_WORKERS)},
        timeout=LONG_DEADLINE_S, pass_fds=[running],
    )  # fmt: skip
    _, config = await together(fill, partial(read_config, change.git, location))
    if config.is_true("core.sparseCheckout"):
        change.warn(
            "this worktree is sparse, like the main checkout; for every file: "
            f"git -C {shell_word(root)} sparse-checkout disable"
        )
    if os.path.exists(f"{root}/.gitmodules"):
        await _submodules(change, location, offline=offline)
    await run_post_checkout(change, location, config, commit)


async def _submodules(change: ChangeContext, location: Location, *, offline: bool) -> None:
    """Populate those that the main checkout has populated."""
    root, main = location.require_root(), (await change.repo.worktrees())[0]
    empty = sorted((await read_tracked(change.git, location)).gitlinks)
    wanted = [path for path in empty if main.bare or os.path.exists(f"{main.path}/{path}/.git")]
    cause = ""
    if wanted and not offline:
        await change.progress(f"Initialising submodules: {some_of(wanted)}")
        try:
            await change.git.run(
                root, "submodule", "update", "--quiet", "--init", "--recursive", "--",
                *(f":(literal){path}" for path in wanted),
                timeout=_SUBMODULE_DEADLINE_S,
            )  # fmt: skip
            empty = [path for path in empty if path not in wanted]
        except GitFailure as failure:
            cause = f" ({failure.message})"
    if empty:
        change.warn(
            f"submodules are not initialised: {some_of(empty)}{cause}; to fill them: "
            f"git -C {shell_word(root)} submodule update --init --recursive"
        )
