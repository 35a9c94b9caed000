"""Runs a new worktree's post-checkout hooks as `git worktree add` does.

`git hook run` would set GIT_DIR, and pass on our own settings. A hook that runs git in another
folder would then act on this repository.
"""

import errno
import os

from worktreed.base.errors import describe
from worktreed.base.programs import Finished, run_program
from worktreed.git.config import Config, expand_path
from worktreed.git.location import Location
from worktreed.git.runner import LONG_DEADLINE_S
from worktreed.lifecycle.change import ChangeContext

_EVENT = "post-checkout"
_MAX_LINES_SHOWN = 20
_FIRST_GIT_WITH_HOOKS_IN_CONFIG = (2, 54)


async def run_post_checkout(
    change: ChangeContext, location: Location, config: Config, commit: str
) -> None:
    """A failure is only a warning, since the worktree is usable."""
    if not (commands := _commands(change, location, config)):
        return
    exec_path = (await change.git.read("/", "--exec-path")).text
    env = {**change.git.env, "GIT_EXEC_PATH": exec_path, "GIT_PREFIX": ""}
    env["PATH"] = f"{exec_path}:{env.get('PATH', os.defpath)}"
    for command in commands:
        argv = [*command, "0" * len(commit), commit, "1"]
        try:
            done = await _run(change, argv, location.require_root(), env)
            cause = done.complaint if done.status else None
        except TimeoutError:
            cause = f"it did not finish in {LONG_DEADLINE_S} s"
        except OSError as error:
            cause = describe(error)
        if cause:
            change.warn(f"the worktree was made, but its post-checkout hook failed: {cause}")
        else:
            for line in os.fsdecode(done.stdout + done.stderr).splitlines()[-_MAX_LINES_SHOWN:]:
                await change.progress(line)


def _commands(change: ChangeContext, location: Location, config: Config) -> list[list[str]]:
    """Those in git's config, and then the one in the hooks folder."""
    commands = []
    if change.git.version >= _FIRST_GIT_WITH_HOOKS_IN_CONFIG and _is_enabled(config, _EVENT):
        for name in config.subsections("hook", "event"):
            # An empty value takes back the events before it.
            events = config.get_all(f"hook.{name}.event")
            applies = next((event for event in reversed(events) if event in ("", _EVENT)), "")
            command = config.get(f"hook.{name}.command")
            if applies and command and _is_enabled(config, name):
                commands.append(["/bin/sh", "-c", f'{command} "$@"', command])
    folder = f"{location.common_dir}/hooks"
    if configured := config.get("core.hooksPath"):
        # git finds a relative folder, which is often untracked, in the checkout it runs from.
        folder = os.path.join(str(change.repo.here), expand_path(change.git, configured))
    if os.access(file := f"{folder}/{_EVENT}", os.X_OK):
        commands.append([file])
    elif os.path.exists(file) and _is_not_false(config, "advice.ignoredHook"):
        change.warn(f"{file} was not run: it is not executable")
    return commands


def _is_enabled(config: Config, name: str) -> bool:
    return _is_not_false(config, f"hook.{name}.enabled")


def _is_not_false(config: Config, key: str) -> bool:
    return config.get(key) is None or config.is_true(key)


async def _run(change: ChangeContext, argv: list[str], root: str, env: dict[str, str]) -> Finished:
    try:
        return await run_program(
            argv, cwd=root, env=env, timeout=LONG_DEADLINE_S, umask=change.git.umask
        )
    except OSError as error:
        # git gives a script with no `#!` line to the shell.
        if error.errno != errno.ENOEXEC or argv[0] == "/bin/sh":
            raise
        return await _run(change, ["/bin/sh", *argv], root, env)
