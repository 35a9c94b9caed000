"""This module gives a linked worktree what a checkout needs in its own git directory.

`git worktree add` copies the main checkout's `config.worktree` and sparse patterns. It leaves out
git-crypt's keys, and it ignores shared settings that are true only of the main checkout. Both a
create and a restore from the trash call this module, and each step can safely be repeated.
"""

import os

from worktreed.base.atomic_write import create_file
from worktreed.base.errors import Code, Failure
from worktreed.base.paths import is_within, names_in, read_bytes
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.base.text import shell_word
from worktreed.git.config import Config, is_true
from worktreed.git.location import Location
from worktreed.lifecycle.change_context import ChangeContext

_KEYS_FOLDER = "git-crypt/keys"


async def complete_git_dir(change: ChangeContext, location: Location, config: Config) -> None:
    """Make git work in the linked worktree, or raise. An ordinary repository needs no step."""
    if config.is_true("extensions.worktreeConfig"):
        await _override_main_settings(change, location, config)
    if _uses_git_crypt(config):
        await finish_in_thread(_share_keys, location)


async def warn_if_keys_are_gone(change: ChangeContext, location: Location, config: Config) -> None:
    """Warn if git-crypt was locked while this decrypted worktree was in the trash."""
    has_had_keys = await read_in_thread(names_in, f"{location.git_dir}/{_KEYS_FOLDER}")
    if has_had_keys and not _uses_git_crypt(config):
        change.warn(
            f"git-crypt has been locked since, but the files in {location} are decrypted, and a "
            "commit there would not encrypt them; first run `git-crypt unlock` in the main checkout"
        )


async def _override_main_settings(
    change: ChangeContext, location: Location, config: Config
) -> None:
    """Override the shared `core.worktree` and `core.bare` in the worktree's own config.

    git normally applies those two settings to the main checkout alone. With
    `extensions.worktreeConfig`, it applies them to every worktree. They are not moved out of the
    shared config, because `git submodule update` would write `core.worktree` there again.
    """
    root, shared, overrides = location.require_root(), config.set_by_repository, {}
    if "core.worktree" in shared:
        # A relative path stays right when a nested worktree moves along with its repository.
        is_nested = is_within(root, (await change.repo.worktrees())[0].path)
        overrides["core.worktree"] = os.path.relpath(root, location.git_dir) if is_nested else root
    if is_true(shared.get("core.bare", ("",))[-1]):
        overrides["core.bare"] = "false"
    for key, value in overrides.items():
        await change.git.run(
            "/", "config", "--file", f"{location.git_dir}/config.worktree", key, value
        )
    if (found := await change.repo.locate(root)) != location:
        raise Failure(
            Code.GIT_ADD_FAILED,
            f"in {root}, git takes {found.root or 'no folder'} for the working tree",
            "look for core.worktree and core.bare in "
            f"`git --git-dir={shell_word(location.common_dir)} config --list --show-origin`",
        )


def _uses_git_crypt(config: Config) -> bool:
    """Return whether git-crypt is unlocked. Locking it deletes its filters from the config."""
    return any(name.startswith("git-crypt") for name in config.subsections("filter", "smudge"))


def _share_keys(location: Location) -> None:
    """Give the worktree each git-crypt key that another checkout has. This does blocking I/O.

    Each key of the main checkout gets a link of its own. So `git-crypt lock` in the main checkout
    leaves no copy behind, even in the trash, and in the worktree it deletes only the link. A key of
    a linked worktree is copied, because that worktree may be removed first.
    """
    admin_root, folder = f"{location.common_dir}/worktrees", f"{location.git_dir}/{_KEYS_FOLDER}"
    for git_dir in (location.common_dir, *(f"{admin_root}/{n}" for n in names_in(admin_root))):
        for name in names_in(f"{git_dir}/{_KEYS_FOLDER}"):
            key, destination = f"{git_dir}/{_KEYS_FOLDER}/{name}", f"{folder}/{name}"
            if os.path.lexists(destination) or not os.path.isfile(key):
                continue
            os.makedirs(folder, exist_ok=True)
            if git_dir == location.common_dir:
                os.symlink(os.path.relpath(key, folder), destination)
            else:
                create_file(destination, read_bytes(key), mode=0o600, durable=False)
