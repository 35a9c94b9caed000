"""This module runs a new worktree's post-checkout hooks in the way that `git worktree add` does.

It does not use `git hook run`, which would set GIT_DIR and pass our own git settings on to the
hook. A hook that runs git in another folder would then act on this repository.
"""

import errno
import os

from worktreed.base.errors import describe
from worktreed.base.programs import ProgramResult, run_program
from worktreed.git.config import Config, expand_path
from worktreed.git.location import Location
from worktreed.git.runner import LONG_TIMEOUT_S
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.fork_code import has_unaccepted_code
from worktreed.store.state import records_of

_EVENT = "post-checkout"
_MAX_LINES_SHOWN = 20
_FIRST_GIT_WITH_HOOKS_IN_CONFIG = (2, 54)


async def run_post_checkout(
    change: ChangeContext, location: Location, config: Config, commit: str
) -> None:
    """Run each hook. A failure is only a warning, because the worktree is still usable."""
    if not (commands := await _hook_commands(change, location, config)):
        return
    exec_path = (await change.git.read("/", "--exec-path")).text
    env = {**change.git.env, "GIT_EXEC_PATH": exec_path, "GIT_PREFIX": ""}
    env["PATH"] = f"{exec_path}:{env.get('PATH', os.defpath)}"
    for command in commands:
        argv = [*command, "0" * len(commit), commit, "1"]
        try:
            result = await _run_hook(change, argv, location.require_root(), env)
            cause = result.error_summary if result.status else None
        except TimeoutError:
            cause = f"it did not finish in {LONG_TIMEOUT_S} s"
        except OSError as error:
            cause = describe(error)
        if cause:
            change.warn(f"the worktree was made, but its post-checkout hook failed: {cause}")
        else:
            for line in os.fsdecode(result.stdout + result.stderr).splitlines()[-_MAX_LINES_SHOWN:]:
                await change.progress(line)


async def _hook_commands(
    change: ChangeContext, location: Location, config: Config
) -> list[list[str]]:
    """Return the hooks that are defined in git's config, and then the one in the hooks folder."""
    commands = []
    if change.git.version >= _FIRST_GIT_WITH_HOOKS_IN_CONFIG and _is_enabled(config, _EVENT):
        for name in config.subsections("hook", "event"):
            # An empty value cancels the events that were listed before it.
            events = config.get_all(f"hook.{name}.event")
            applies = next((event for event in reversed(events) if event in ("", _EVENT)), "")
            command = config.get(f"hook.{name}.command")
            if applies and command and _is_enabled(config, name):
                commands.append(["/bin/sh", "-c", f'{command} "$@"', command])
    folder = f"{location.common_dir}/hooks"
    if configured := config.get("core.hooksPath"):
        # git resolves a relative path from the checkout in which it is run. That matters because
        # the folder is often untracked, and so absent from the new worktree.
        folder = os.path.join(
            await _checkout_with_hooks(change, config), expand_path(change.git, configured)
        )
    if os.access(file := f"{folder}/{_EVENT}", os.X_OK):
        commands.append([file])
    elif os.path.exists(file) and _is_not_false(config, "advice.ignoredHook"):
        change.warn(f"{file} was not run: it is not executable")
    return commands


async def _checkout_with_hooks(change: ChangeContext, config: Config) -> str:
    """Return the caller's checkout, or the main one if the caller is among a fork's files."""
    here = change.repo.here
    if here.linked:
        (main, *linked), records = await change.repo.worktrees(), await records_of(change.repo)
        for each in linked:
            record = records.get(each.token or "")
            if each.git_dir == here.git_dir and has_unaccepted_code(config, each.branch, record):
                return main.path
    return str(here)


def _is_enabled(config: Config, name: str) -> bool:
    return _is_not_false(config, f"hook.{name}.enabled")


def _is_not_false(config: Config, key: str) -> bool:
    return config.get(key) is None or config.is_true(key)


async def _run_hook(
    change: ChangeContext, argv: list[str], root: str, env: dict[str, str]
) -> ProgramResult:
    try:
        return await run_program(
            argv, cwd=root, env=env, timeout=LONG_TIMEOUT_S, umask=change.git.umask
        )
    except OSError as error:
        # If a script has no `#!` line, git runs it with the shell, so do the same.
        if error.errno != errno.ENOEXEC or argv[0] == "/bin/sh":
            raise
        return await _run_hook(change, ["/bin/sh", *argv], root, env)
