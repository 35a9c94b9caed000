"""This module finds a user's files that git ignores only because of a rule that worktreed wrote.

We add ignore rules for what setup puts in a worktree. Those rules can also hide real work from
`git status`, so a removal looks for that work here.
"""

import os
from collections.abc import Sequence

from worktreed.base.atomic_write import STAGING_PREFIX
from worktreed.base.paths import is_within, path_and_parents
from worktreed.base.tasks import read_in_thread
from worktreed.git.location import Location
from worktreed.git.worktrees import Worktree
from worktreed.lifecycle.asset_manifest import AssetManifest
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.exclude_rules import SETUP_PATTERN, list_unignored_files
from worktreed.lifecycle.hidden_path_list import patterns_for, read_hidden
from worktreed.lifecycle.shared_exclude import ExcludeFile, pattern_for, read_excludes


async def hidden_by_our_rules(
    change: ChangeContext, checkout: Location, ignored: list[str]
) -> list[str]:
    """Return the user's own files, at or beneath the `ignored` paths, that only our rules hide.

    A file is the user's own unless setup put it there. An asset, which is a file that setup copied,
    becomes the user's own once it is edited. So does a new file in a folder that setup copied.
    """
    root, worktrees = checkout.require_root(), await change.repo.worktrees()
    exclude_file = await read_in_thread(read_excludes, checkout.common_dir)
    hidden = await read_in_thread(read_hidden, checkout.git_dir)
    unmarked = await read_in_thread(_lines_of_an_earlier_release, change, worktrees, exclude_file)
    if not (exclude_file.ours or hidden or unmarked):
        return []
    installed = [each for each in hidden or () if each.is_installed]
    rules = [line for line in exclude_file.user_lines if line not in unmarked]
    rules += [SETUP_PATTERN, *patterns_for(installed, ())]
    paths = [path.rstrip("/") for path in ignored]
    unignored = await list_unignored_files(
        change, checkout, paths, "\n".join(rules) + "\n", "--others"
    )

    def not_from_setup() -> list[str]:
        manifest = AssetManifest(root, checkout.git_dir)
        skipped = {each.path for each in installed}
        # A separate check refuses to remove a worktree that has another nested in it.
        skipped |= {os.path.relpath(w.path, root) for w in worktrees if is_within(w.path, root)}
        return [
            path
            for path in unignored
            if skipped.isdisjoint(path_and_parents(path))
            and not manifest.is_untouched(path.rstrip("/"))
        ]

    return await read_in_thread(not_from_setup)


def _lines_of_an_earlier_release(
    change: ChangeContext, worktrees: Sequence[Worktree], exclude_file: ExcludeFile
) -> set[str]:
    """Return the lines of `info/exclude` that an earlier release may have written.

    That release did not mark its lines, so we cannot prove that they are ours, and never delete
    them. But if such a line may be ours, that is reason enough to keep a worktree whose files it
    hides. This function does blocking I/O.
    """
    main, user_lines = worktrees[0].path, set(exclude_file.user_lines)
    folders = {os.path.dirname(each.path) for each in worktrees if each.token}
    lines = {f"{pattern_for(os.path.relpath(folder, main))}/" for folder in folders}
    # That release wrote exactly this line whenever it placed an asset.
    if STAGING_PREFIX in user_lines:
        git_dirs = [each.git_dir for each in worktrees]
        git_dirs += [entry.admin for entry in change.trash.entries()]
        lines |= {
            pattern_for(path) for each in git_dirs for path in AssetManifest("", each).assets()
        }
    return lines & user_lines
