"""This module gives one checkout private ignore rules, which apply to no other checkout.

Private rules are needed when setup must hide a path in one checkout, and another checkout has the
user's own files at that path. A line in the shared `info/exclude` would hide those files too.

git has no ignore file for a single checkout. So we add an `includeIf` to the repository's config,
which matches only that checkout. It sets `core.excludesFile` to a copy of the user's global ignore
file, with our lines added.
"""

import os
import re
from collections.abc import Collection, Mapping, Sequence

from worktreed.base.atomic_write import content_of, write_own_file
from worktreed.base.deleting import delete_own_file
from worktreed.base.paths import read_text
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.git.config import Config, expand_path
from worktreed.git.location import Location
from worktreed.git.runner import Git
from worktreed.lifecycle.change_context import ChangeContext

PRIVATE_RULES = "worktreed-exclude"
_CONFIG_FILE = "worktreed.gitconfig"
_IN_PLACE_CONFIG_FILE = "worktreed-in-place.gitconfig"
_HEADING = b"\n# Above is a copy of the global ignore file. worktreed wrote the lines below.\n"
_CONFIG_VALUE_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})
_CONDITION_ESCAPES = str.maketrans(dict.fromkeys('\\"\n*[', "?"))


def global_ignore_file(git: Git, config: Config, root: str) -> str:
    """Return the global ignore file that git would use at `root` if we had not replaced it."""
    named = [v for v in config.get_all("core.excludesFile") if not v.endswith(f"/{PRIVATE_RULES}")]
    if named:
        return os.path.join(root, expand_path(git, named[-1]))
    folder = git.env.get("XDG_CONFIG_HOME") or f"{git.env.get('HOME', '')}/.config"
    return f"{folder}/git/ignore"


async def write_private_rules(
    change: ChangeContext, checkout: Location, patterns: Sequence[str]
) -> None:
    """Make `patterns` the checkout's private rules. Only files that would change are written."""
    config = await change.repo.config()
    await write_rule_files(change, config, checkout, patterns)
    key, value = _include_for(checkout)
    if value not in config.get_all(key):
        await change.git.run_despite_locks(
            change.repo_location, "config", "--local", "--add", key, value
        )


async def write_rule_files(
    change: ChangeContext, config: Config, checkout: Location, patterns: Sequence[str]
) -> None:
    """Write the files in the checkout's git directory. They do nothing until they are included."""
    root = checkout.require_root()
    global_rules = await read_in_thread(read_text, global_ignore_file(change.git, config, root))
    rules = f"{checkout.git_dir}/{PRIVATE_RULES}"
    our_rules = os.fsencode("".join(f"{pattern}\n" for pattern in patterns))
    for file, content in (
        (rules, os.fsencode(global_rules or "") + _HEADING + our_rules),
        (f"{checkout.git_dir}/{_IN_PLACE_CONFIG_FILE}", _excludes_file_config(rules)),
        (f"{checkout.git_dir}/{_CONFIG_FILE}", _relocatable_config(checkout, rules)),
    ):
        if await read_in_thread(content_of, file) != content:
            await finish_in_thread(write_own_file, file, content)


def with_rules_included(env: Mapping[str, str], checkout: Location) -> dict[str, str]:
    """Return `env` with the checkout's rule files included, for a checkout that no config may name.

    The condition keeps the rules out of any other repository in which a program runs git.
    """
    count = env.get("GIT_CONFIG_COUNT", "")
    number = int(count) if count.isdecimal() else 0
    condition = checkout.git_dir.translate(_CONDITION_ESCAPES)
    return {
        **env,
        "GIT_CONFIG_COUNT": str(number + 1),
        f"GIT_CONFIG_KEY_{number}": f"includeIf.gitdir:{condition}.path",
        f"GIT_CONFIG_VALUE_{number}": f"{checkout.git_dir}/{_IN_PLACE_CONFIG_FILE}",
    }


def _excludes_file_config(rules: str) -> bytes:
    return os.fsencode(f'[core]\n\texcludesFile = "{rules.translate(_CONFIG_VALUE_ESCAPES)}"\n')


def _relocatable_config(checkout: Location, rules: str) -> bytes:
    """Return config that finds the `rules` file even after the repository or worktree is moved.

    The config first gives a relative path, which git resolves from the checkout's root. That path
    stays valid when the repository and the worktree move together. As long as the git directory has
    not moved, a second file overrides it with the absolute path, which stays valid when the
    worktree alone is moved.
    """
    in_place = checkout.git_dir.translate(_CONDITION_ESCAPES)
    include = f'[includeIf "gitdir:{in_place}"]\n\tpath = {_IN_PLACE_CONFIG_FILE}\n'
    return _excludes_file_config(os.path.relpath(rules, checkout.require_root())) + os.fsencode(
        include
    )


async def delete_private_rules(change: ChangeContext, needed: Collection[Location]) -> None:
    """Delete the private rules of every checkout that is not in `needed`."""
    common_dir = change.repo_location.common_dir
    if _CONFIG_FILE not in (await read_in_thread(read_text, f"{common_dir}/config") or ""):
        return
    kept = set(map(_include_for, needed))
    for key, values in (await change.repo.config()).set_by_repository.items():
        for value in values:
            if _is_our_include(key, value) and (key, value) not in kept:
                await change.git.run_despite_locks(
                    change.repo_location,
                    "config",
                    "--local",
                    "--fixed-value",
                    "--unset-all",
                    key,
                    value,
                )
                folder = os.path.dirname(f"{common_dir}/{value}")
                for name in (_CONFIG_FILE, _IN_PLACE_CONFIG_FILE, PRIVATE_RULES):
                    if os.path.lexists(file := f"{folder}/{name}"):
                        await finish_in_thread(delete_own_file, file)


def _is_our_include(key: str, value: str) -> bool:
    """Return whether `_include_for` gives this setting. A user's file may have our file's name."""
    if linked := re.fullmatch(r"includeif\.gitdir:\./(worktrees/[^/]+)\.path", key):
        return value == f"{linked[1]}/{_CONFIG_FILE}"
    return bool(re.fullmatch(r"includeif\.gitdir:\*\*/[^/]+\.path", key)) and value == _CONFIG_FILE


def _include_for(checkout: Location) -> tuple[str, str]:
    """Return the config key and value that include the checkout's private config.

    Both use relative paths, so that they stay valid when the repository is moved.
    """
    name = os.path.basename(checkout.git_dir)
    if checkout.linked:
        return f"includeif.gitdir:./worktrees/{name}.path", f"worktrees/{name}/{_CONFIG_FILE}"
    return f"includeif.gitdir:**/{name}.path", _CONFIG_FILE
