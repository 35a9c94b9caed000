"""This module keeps a carry (see carry.py) from exposing or moving a file that git should ignore.

An uncommitted change to a `.gitignore` is carried like any other. But the rules decide what else is
a change, so they can differ between the source now, the source afterwards and the new worktree.
The paths concerned are copied to the worktree, but are not taken out of the source.
"""

import os
import stat
from collections.abc import Collection

import msgspec

from worktreed.base.atomic_write import create_file
from worktreed.base.paths import join_relative, path_and_parents, read_bytes
from worktreed.base.tasks import finish_in_thread
from worktreed.base.text import abbreviated_list
from worktreed.git.index import ignoring_rules
from worktreed.git.location import Location
from worktreed.git.status import read_status
from worktreed.lifecycle.carry_files import file_at
from worktreed.lifecycle.change_context import ChangeContext

_RULES_FILE = ".gitignore"


async def kept_for_ignore_rules(
    change: ChangeContext,
    source: Location,
    worktree: Location,
    paths: Collection[str],
    untracked: Collection[str],
    *,
    committed: str,
    scratch: str,
) -> set[str]:
    """Return the ones among `paths` that must also stay in the source, and warn of them.

    `committed` is a folder with the committed versions of `paths`.
    """
    git, root = change.git, source.require_root()
    ignored_files = set(await ignoring_rules(git, worktree, untracked))
    kept_rules = set()
    if rule_files := {path for path in paths if os.path.basename(path) == _RULES_FILE}:
        status = await read_status(git, source, "--untracked-files=all", "--ignored=matching")
        ignored_now = {entry.path for entry in status.entries if entry.is_ignored}.difference(paths)
        asked = ignored_now.union(untracked)
        future = f"{scratch}/rules"
        await finish_in_thread(_write_future_rules, future, root, committed, rule_files, asked)
        ignored_later = await ignoring_rules(
            git, msgspec.structs.replace(source, root=future), [path.rstrip("/") for path in asked]
        )
        ignored_files |= ignored_later.keys() & untracked
        if exposed := sorted(p for p in ignored_now if p.rstrip("/") not in ignored_later):
            kept_rules = rule_files
            change.warn(
                f"the change to {abbreviated_list(sorted(rule_files))} is copied, but is also left "
                f"in {root}, where git would otherwise stop ignoring {abbreviated_list(exposed)}"
            )
    if ignored_files:
        change.warn(
            f"copied, but also left in {root}, because only an uncommitted rule kept git from "
            f"ignoring them: {abbreviated_list(sorted(ignored_files))}"
        )
    return ignored_files | kept_rules


def _write_future_rules(
    future: str, root: str, committed: str, reverted: set[str], paths: Collection[str]
) -> None:
    """Fill `future` with the rule files that will apply to `paths` once `reverted` are reverted.

    A path that ends in a slash is made as a folder, because some rules match only folders.
    """
    for folder in ("", *(path for path in paths if path.endswith("/"))):
        os.makedirs(f"{future}/{folder}", exist_ok=True)
    folders = {each for path in paths for each in path_and_parents(os.path.dirname(path))}
    for file in (join_relative(folder, _RULES_FILE) for folder in {"", *folders}):
        origin = committed if file in reverted else root
        if (info := file_at(origin, file)) and stat.S_ISREG(info.st_mode):
            os.makedirs(os.path.dirname(copy := f"{future}/{file}"), exist_ok=True)
            create_file(copy, read_bytes(f"{origin}/{file}"), mode=0o600, durable=False)
