"""Ignore rules for one checkout alone, for a path at which another checkout has its own files.

git has no such file. So the repository's config includes, for that checkout only, a setting that
replaces the user's global ignore file with a copy of it that has our lines added.
"""

import os
from collections.abc import Collection, Sequence

from worktreed.base.atomic_write import content_of, write_own_file
from worktreed.base.deleting import delete_own_file
from worktreed.base.paths import read_text
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.git.config import Config, expand_path
from worktreed.git.location import Location
from worktreed.git.runner import Git
from worktreed.lifecycle.change import ChangeContext

PRIVATE_RULES = "worktreed-exclude"
_SETTINGS = "worktreed.gitconfig"
_SETTINGS_IN_PLACE = "worktreed-in-place.gitconfig"
_HEADING = b"\n# Above is a copy of the global ignore file. worktreed wrote the lines below.\n"
_IN_A_CONFIG_VALUE = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})
_IN_A_CONDITION = str.maketrans(dict.fromkeys('\\"\n*[', "?"))


def global_ignore_file(git: Git, config: Config, root: str) -> str:
    """The one that git would read in the checkout at `root`, but for us."""
    named = [v for v in config.get_all("core.excludesFile") if not v.endswith(f"/{PRIVATE_RULES}")]
    if named:
        return os.path.join(root, expand_path(git, named[-1]))
    folder = git.env.get("XDG_CONFIG_HOME") or f"{git.env.get('HOME', '')}/.config"
    return f"{folder}/git/ignore"


async def write_private_rules(
    change: ChangeContext, checkout: Location, patterns: Sequence[str]
) -> None:
    config, root = await change.repo.config(), checkout.require_root()
    theirs = await read_in_thread(read_text, global_ignore_file(change.git, config, root))
    rules = f"{checkout.git_dir}/{PRIVATE_RULES}"
    ours = os.fsencode("".join(f"{pattern}\n" for pattern in patterns))
    for file, content in (
        (rules, os.fsencode(theirs or "") + _HEADING + ours),
        (f"{checkout.git_dir}/{_SETTINGS_IN_PLACE}", _setting_for(rules)),
        (f"{checkout.git_dir}/{_SETTINGS}", _settings_for_any_move(checkout, rules)),
    ):
        if await read_in_thread(content_of, file) != content:
            await finish_in_thread(write_own_file, file, content)
    key, value = _include_for(checkout)
    if value not in config.get_all(key):
        await change.git.run_despite_locks(change.shared, "config", "--local", "--add", key, value)


def _setting_for(rules: str) -> bytes:
    return os.fsencode(f'[core]\n\texcludesFile = "{rules.translate(_IN_A_CONFIG_VALUE)}"\n')


def _settings_for_any_move(checkout: Location, rules: str) -> bytes:
    """git takes a relative path from the checkout's root, which holds when both move together.

    While the git directory is where it was, a second file gives the absolute path instead, which
    holds when the worktree alone is moved.
    """
    in_place = checkout.git_dir.translate(_IN_A_CONDITION)
    include = f'[includeIf "gitdir:{in_place}"]\n\tpath = {_SETTINGS_IN_PLACE}\n'
    return _setting_for(os.path.relpath(rules, checkout.require_root())) + os.fsencode(include)


async def delete_private_rules(change: ChangeContext, needed: Collection[Location]) -> None:
    """Of every other checkout. An include is ours only if it names our own settings file."""
    common_dir = change.shared.common_dir
    if _SETTINGS not in (await read_in_thread(read_text, f"{common_dir}/config") or ""):
        return
    kept = set(map(_include_for, needed))
    for key, values in (await change.repo.config()).shared.items():
        for value in values if key.startswith("includeif.gitdir:") else ():
            if os.path.basename(value) == _SETTINGS and (key, value) not in kept:
                await change.git.run_despite_locks(
                    change.shared, "config", "--local", "--fixed-value", "--unset-all", key, value
                )
                folder = os.path.dirname(f"{common_dir}/{value}")
                for name in (_SETTINGS, _SETTINGS_IN_PLACE, PRIVATE_RULES):
                    if os.path.lexists(file := f"{folder}/{name}"):
                        await finish_in_thread(delete_own_file, file)


def _include_for(checkout: Location) -> tuple[str, str]:
    """Both halves are relative, so that they hold when the repository is moved."""
    name = os.path.basename(checkout.git_dir)
    if checkout.linked:
        return f"includeif.gitdir:./worktrees/{name}.path", f"worktrees/{name}/{_SETTINGS}"
    return f"includeif.gitdir:**/{name}.path", _SETTINGS
