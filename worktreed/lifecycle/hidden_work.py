"""Finds someone's own files that only an ignore rule of ours keeps out of a worktree's status."""

import os
from collections.abc import Sequence

from worktreed.base.atomic_write import STAGING_PREFIX
from worktreed.base.paths import is_within, upward
from worktreed.base.tasks import read_in_thread
from worktreed.git.location import Location
from worktreed.git.worktrees import Worktree
from worktreed.lifecycle.asset_manifest import AssetManifest
from worktreed.lifecycle.change import ChangeContext
from worktreed.lifecycle.hidden_paths import patterns_for, read_hidden
from worktreed.lifecycle.ignore_rules import SETUP_PATTERN, files_in_sight
from worktreed.lifecycle.shared_exclude import ExcludeFile, pattern_for, read_excludes


async def hidden_by_our_rules(
    change: ChangeContext, checkout: Location, ignored: list[str]
) -> list[str]:
    """Those among or beneath the `ignored` paths that git would show, and setup did not put there.

    An asset that has been edited, and a new file in a copied folder, are someone's own.
    """
    root, worktrees = checkout.require_root(), await change.repo.worktrees()
    file = await read_in_thread(read_excludes, checkout.common_dir)
    hidden = await read_in_thread(read_hidden, checkout.git_dir)
    unmarked = await read_in_thread(_lines_of_an_earlier_release, change, worktrees, file)
    if not (file.ours or hidden or unmarked):
        return []
    installed = [each for each in hidden or () if each.is_installed]
    rules = [line for line in file.their_lines if line not in unmarked]
    rules += [SETUP_PATTERN, *patterns_for(installed, ())]
    paths = [path.rstrip("/") for path in ignored]
    seen = await files_in_sight(change, checkout, paths, "\n".join(rules) + "\n", "--others")

    def not_ours() -> list[str]:
        ledger = AssetManifest(root, checkout.git_dir)
        ours = {each.path for each in installed}
        # A nested worktree is refused by a check of its own.
        ours |= {os.path.relpath(w.path, root) for w in worktrees if is_within(w.path, root)}
        return [
            path
            for path in seen
            if ours.isdisjoint(upward(path)) and not ledger.is_untouched(path.rstrip("/"))
        ]

    return await read_in_thread(not_ours)


def _lines_of_an_earlier_release(
    change: ChangeContext, worktrees: Sequence[Worktree], file: ExcludeFile
) -> set[str]:
    """Those that it would have written for the worktrees that we know. Blocks.

    It did not mark its lines, so they cannot be proved ours and are never deleted. Doubt is enough
    to keep a worktree, though.
    """
    main, theirs = worktrees[0].path, set(file.their_lines)
    folders = {os.path.dirname(each.path) for each in worktrees if each.token}
    lines = {f"{pattern_for(os.path.relpath(folder, main))}/" for folder in folders}
    # It wrote this very line whenever it placed an asset.
    if STAGING_PREFIX in theirs:
        git_dirs = [each.git_dir for each in worktrees]
        git_dirs += [item.admin for item in change.trash.items()]
        lines |= {
            pattern_for(path) for each in git_dirs for path in AssetManifest("", each).assets()
        }
    return lines & theirs
