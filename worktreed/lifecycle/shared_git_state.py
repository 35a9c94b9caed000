"""This module reads the settings and hooks that all of a repository's checkouts share.

A tool that is run in one worktree can write that worktree's path into them, as `pre-commit install`
does with its Python. Every checkout then depends on that worktree, and breaks when it is removed.
"""

import contextlib
import os
import re

from worktreed.base.paths import is_within, names_in, read_bytes
from worktreed.base.tasks import read_in_thread
from worktreed.base.text import abbreviated_list
from worktreed.base.wire import Model
from worktreed.git.config import Config, expand_path
from worktreed.git.location import Location
from worktreed.git.runner import Git
from worktreed.lifecycle.change_context import ChangeContext

_MAX_HOOK_BYTES = 1 << 20
# Everyday work in any checkout changes these settings, and so does worktreed itself.
_EVERYDAY_KEY = re.compile(
    r"(branch|submodule)\..*|includeif\.gitdir:(\./worktrees|\*\*)/.*|lfs\..*version"
)
_URL_PASSWORD = re.compile(r"(?<=//)[^/@]*@")


class HookFile(Model):
    """A file or link in a shared hooks folder, or the folder itself if that is a link."""

    link: str | None
    # This is None if the file is too large, or cannot be read. A link is read through.
    content: bytes | None
    mode: int


class SharedState(Model):
    """The shared settings by key, and the shared hooks by absolute path."""

    settings: dict[str, list[str]]
    hooks: dict[str, HookFile]
    # These are the folders in which hooks were looked for.
    folders: list[str]


def read_shared_state(git: Git, config: Config, common_dir: str) -> SharedState:
    """Read the hooks, and take the repository's settings from `config`. This does blocking I/O."""
    folders = [f"{common_dir}/hooks"]
    if os.path.isabs(configured := expand_path(git, config.get("core.hooksPath") or "")):
        folders.append(os.path.normpath(configured))
    paths = list(filter(os.path.islink, folders))
    for folder in folders:
        with contextlib.suppress(OSError):
            paths += [f"{folder}/{n}" for n in names_in(folder) if not n.endswith(".sample")]
    settings = {
        key: list(values)
        for key, values in config.set_by_repository.items()
        if not _EVERYDAY_KEY.fullmatch(key)
    }
    hooks = {path: hook for path in paths if (hook := read_hook(path))}
    return SharedState(settings, hooks, folders)


def read_hook(path: str) -> HookFile | None:
    """Return the file or link at `path`, or None if there is neither. This does blocking I/O."""
    link = None
    with contextlib.suppress(OSError):
        link = os.readlink(path)
    if not (link or os.path.isfile(path)):
        return None
    try:
        return HookFile(link, read_bytes(path, _MAX_HOOK_BYTES), os.stat(path).st_mode & 0o777)
    except OSError:
        return HookFile(link, None, 0)


def names_checkout(text: str, checkout: Location) -> bool:
    """Return whether the text has the path of the checkout, its git directory or a file in them."""
    paths = "|".join(map(re.escape, (checkout.require_root(), checkout.git_dir)))
    return re.search(rf"(?:{paths})(?:[/\s\"'`;:)]|$)", text) is not None


def keys_naming(state: SharedState, checkout: Location) -> list[str]:
    return [
        key
        for key, values in state.settings.items()
        if any(names_checkout(value, checkout) for value in values)
    ]


def hooks_naming(state: SharedState, checkout: Location) -> list[str]:
    def leads_there(path: str, hook: HookFile) -> bool:
        target = os.path.normpath(os.path.join(os.path.dirname(path), hook.link or ""))
        if hook.link and is_within(target, checkout.require_root()):
            return True
        return names_checkout(os.fsdecode(hook.content or b""), checkout)

    return [path for path, hook in state.hooks.items() if leads_there(path, hook)]


def list_for_user(keys: list[str], hooks: list[str]) -> str:
    """Name settings and hooks. Values are never shown, because they may hold secrets."""
    return abbreviated_list([*(_URL_PASSWORD.sub("", key) for key in keys), *hooks], 10)


async def warn_of_dependents(change: ChangeContext, config: Config, removed: Location) -> None:
    """Warn if the shared settings or hooks still name a worktree that has just been removed."""
    state = await read_in_thread(read_shared_state, change.git, config, removed.common_dir)
    keys, hooks = keys_naming(state, removed), hooks_naming(state, removed)
    if keys or hooks:
        change.warn(
            f"git's shared settings or hooks still point into {removed}, so commits in the other "
            f"checkouts may fail or skip their hooks: {list_for_user(keys, hooks)}; "
            "install the hooks again from the main checkout, or correct them"
        )
