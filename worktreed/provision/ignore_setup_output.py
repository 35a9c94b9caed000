"""Makes git ignore the paths that setup is about to create in one checkout.

Each checkout has a stored list of the paths that it needs ignored, called its hidden paths. This
module updates that list, and then has the repository's ignore rules rebuilt from all the lists.
"""

from collections.abc import Collection

from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.base.text import abbreviated_list
from worktreed.git.index import ignoring_rules
from worktreed.git.location import Location
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.exclude_rules import update_excludes
from worktreed.lifecycle.hidden_path_list import HiddenPath, read_hidden, write_hidden
from worktreed.lifecycle.shared_exclude import read_excludes


async def ignore_paths(
    change: ChangeContext, checkout: Location, paths: Collection[str], *, installed: bool = False
) -> list[str]:
    """Make git ignore `paths`, and return those that a `!` rule of the project's still exposes.

    A folder's path ends in a slash. `installed` says that an installer fills the paths, so that
    nothing in them counts as anyone's work.
    """
    wanted = await _not_ignored_by_the_user(change, checkout, paths, installed)
    already_hidden = await read_in_thread(read_hidden, checkout.git_dir)
    if already_hidden is not None and not wanted:
        return []
    checkout_by_path = await _update_hidden_paths(change, checkout, wanted.values(), ())
    ignored = await ignoring_rules(change.git, checkout, wanted)
    if not_ignored := [path for path in wanted if path not in ignored]:
        checkout_by_path = await _update_hidden_paths(
            change, checkout, (), [wanted[path] for path in not_ignored]
        )
    new = [each.path for each in wanted.values() if each not in (already_hidden or ())]
    if conflicting := [path for path in new if path in checkout_by_path]:
        change.warn(
            f"{checkout_by_path[conflicting[0]]} has its own files at "
            f"{abbreviated_list(conflicting)}, "
            "so a rule for this worktree alone ignores that, through an includeIf in "
            f"{checkout.common_dir}/config; list it in .gitignore to do without"
        )
    return not_ignored


async def _not_ignored_by_the_user(
    change: ChangeContext, checkout: Location, paths: Collection[str], installed: bool
) -> dict[str, HiddenPath]:
    """Return the paths that the user's own ignore rules do not cover.

    A line that we added for another worktree does not count, because that line is deleted along
    with that worktree.
    """
    rules = await ignoring_rules(change.git, checkout, paths)
    our_patterns = set((await read_in_thread(read_excludes, checkout.common_dir)).ours)

    def is_ours(path: str) -> bool:
        return rules[path].file.endswith("info/exclude") and rules[path].pattern in our_patterns

    return {
        path: HiddenPath(path.rstrip("/"), is_folder=path.endswith("/"), is_installed=installed)
        for path in paths
        if path not in rules or is_ours(path)
    }


async def _update_hidden_paths(
    change: ChangeContext,
    checkout: Location,
    added: Collection[HiddenPath],
    dropped: Collection[HiddenPath],
) -> dict[str, str]:
    """Change the checkout's hidden paths, and rebuild the ignore rules.

    Return each path that the shared `info/exclude` must not ignore, with the checkout that has its
    own files there.
    """
    async with change.journal.lock():
        before = await read_in_thread(read_hidden, checkout.git_dir)
        by_path = {each.path: each for each in (*(before or ()), *added)}
        after = [each for each in by_path.values() if each not in dropped]
        if after != before:
            await finish_in_thread(write_hidden, checkout.git_dir, after)
        return await update_excludes(change)
