"""This module finds the user's git hooks, and runs them in the way that git does.

It does not use `git hook run`, which would set GIT_DIR and pass our own git settings on to the
hook. A hook that runs git in another folder would then act on this repository.
"""

import errno
import os

from worktreed.base.programs import ProgramResult, run_program
from worktreed.git.config import Config, expand_path
from worktreed.git.runner import LONG_TIMEOUT_S
from worktreed.lifecycle.change_context import ChangeContext

_FIRST_GIT_WITH_HOOKS_IN_CONFIG = (2, 54)


def relative_hooks_folder(change: ChangeContext, config: Config) -> str | None:
    """Return `core.hooksPath` if it is relative, so that each checkout has hooks of its own."""
    configured = expand_path(change.git, config.get("core.hooksPath") or "")
    return configured if configured and not os.path.isabs(configured) else None


def hook_commands(
    change: ChangeContext, config: Config, event: str, checkout: str
) -> list[list[str]]:
    """Return the hooks that are defined in git's config, and then the one in the hooks folder.

    A relative `core.hooksPath` is resolved from `checkout`.
    """
    commands = []
    if change.git.version >= _FIRST_GIT_WITH_HOOKS_IN_CONFIG and _is_enabled(config, event):
        for name in config.subsections("hook", "event"):
            # An empty value cancels the events that were listed before it.
            events = config.get_all(f"hook.{name}.event")
            applies = next((each for each in reversed(events) if each in ("", event)), "")
            command = config.get(f"hook.{name}.command")
            if applies and command and _is_enabled(config, name):
                commands.append(["/bin/sh", "-c", f'{command} "$@"', command])
    folder = f"{change.repo_location.common_dir}/hooks"
    if configured := config.get("core.hooksPath"):
        folder = os.path.join(checkout, expand_path(change.git, configured))
    if os.access(file := f"{folder}/{event}", os.X_OK):
        commands.append([file])
    elif os.path.exists(file) and _is_not_false(config, "advice.ignoredHook"):
        change.warn(f"{file} was not run: it is not executable")
    return commands


async def hook_env(change: ChangeContext) -> dict[str, str]:
    exec_path = (await change.git.read("/", "--exec-path")).text
    env = {**change.git.env, "GIT_EXEC_PATH": exec_path, "GIT_PREFIX": ""}
    env["PATH"] = f"{exec_path}:{env.get('PATH', os.defpath)}"
    return env


def _is_enabled(config: Config, name: str) -> bool:
    return _is_not_false(config, f"hook.{name}.enabled")


def _is_not_false(config: Config, key: str) -> bool:
    return config.get(key) is None or config.is_true(key)


async def run_hook(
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
        return await run_hook(change, ["/bin/sh", *argv], root, env)
