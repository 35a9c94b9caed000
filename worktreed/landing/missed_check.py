"""Finds the signs that a repository was meant to have a check, when none is configured.

Landing without a check is allowed. But a slip in a config must not turn the tests off in silence.
"""

import os

import yaml

from worktreed.base.errors import Code, Failure
from worktreed.base.suggestions import nearest_name
from worktreed.base.tasks import read_in_thread, run_both
from worktreed.git.config import Config
from worktreed.git.refs import LOCAL
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.provision.repo_commands import read_repo_commands
from worktreed.provision.source_checkout import find_source_checkout
from worktreed.worktrees import settings
from worktreed.worktrees.bases import bases_of
from worktreed.worktrees.setup_files import CONFIG_NAME, MISSPELT_CONFIG_NAME
from worktreed.worktrees.yaml_file import parse_document, read_limited

_SECTION = "worktreed."


def warn_of_misspelt_setting(change: ChangeContext, config: Config) -> None:
    for key in config.values:
        name = key.removeprefix(_SECTION)
        if name != key and name != "check" and nearest_name(name, ["check"]):
            change.warn(
                f"{key} is not a setting, so no check ran; did you mean {settings.CHECK.key}?"
            )


async def refuse_unreachable_check(change: ChangeContext) -> None:
    """Raise if the default branch has a check, and no checkout exists to read it from.

    Otherwise, removing one worktree of a bare repository would turn its check off for good.
    """
    if await find_source_checkout(change.repo):
        return
    default = (await bases_of(change.repo)).default_branch
    if default and await _commit_has_check(change, LOCAL + default):
        raise Failure(
            Code.NOT_TRUSTED,
            f"the {CONFIG_NAME} on {default} has a check, but commands are read only from a "
            f"checkout of {default}, and there is none",
            f"add one with `git worktree add`, and approve the check there with `worktreectl "
            f"trust`; or set {settings.CHECK.key}",
        )


async def warn_if_check_is_missed(change: ChangeContext, commit: str) -> None:
    """Call this when `commit` is about to land without a check, because none is configured."""
    commands, is_in_commit = await run_both(
        lambda: read_repo_commands(change.repo), lambda: _commit_has_check(change, commit)
    )
    change.warn(*commands.warnings)
    file, slip = commands.file, await read_in_thread(slip_in_config, commands.file)
    if "check" in commands.texts:
        change.warn(f"no check ran: {file} got its commands.check only after this landing began")
    elif slip:
        change.warn(f"no check ran: {slip}")
    elif is_in_commit:
        where = f"{file}, which has none" if file else "a checkout of the default branch"
        change.warn(
            f"no check ran, although the {CONFIG_NAME} in the landed commit has one: commands are "
            f"read only from {where}"
        )


def slip_in_config(file: str) -> str | None:
    """Say how a config that gives no check seems to have meant one. This does blocking I/O.

    `file` is the source checkout's config, which may not exist, or "" if there is no such checkout.
    """
    if file and _file_has_check(file):
        return f"the `check` in {file} is empty, or is not under `commands`"
    if file and _file_has_check(wrong_file := f"{os.path.dirname(file)}/{MISSPELT_CONFIG_NAME}"):
        return f"{wrong_file} is not read, because the file's name is {CONFIG_NAME}"
    return None


async def _commit_has_check(change: ChangeContext, revision: str) -> bool:
    blob = await change.git.read(
        change.repo_location, "cat-file", "blob", f"{revision}:{CONFIG_NAME}", ok=(0, 128)
    )
    return _has_check(blob.stdout)


def _file_has_check(file: str) -> bool:
    try:
        return _has_check(read_limited(file))
    except Failure:
        return False


def _has_check(content: bytes) -> bool:
    """Return whether a config has a key `check`, even an empty one or one in the wrong place."""
    if b"check" not in content:
        return False
    try:
        return _has_check_key(parse_document(CONFIG_NAME, content))
    except Failure:
        # The word is in a file that cannot be parsed, so it may well be the key.
        return True


def _has_check_key(node: yaml.Node | None) -> bool:
    pairs = node.value if isinstance(node, yaml.MappingNode) else ()
    return any(key.value == "check" or _has_check_key(value) for key, value in pairs)
