"""Has git ignore the paths that setup is about to fill in one checkout."""

from collections.abc import Collection

from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.base.text import some_of
from worktreed.git.index import ignoring_rules
from worktreed.git.location import Location
from worktreed.lifecycle.change import ChangeContext
from worktreed.lifecycle.hidden_paths import HiddenPath, read_hidden, write_hidden
from worktreed.lifecycle.ignore_rules import update_excludes
from worktreed.lifecycle.shared_exclude import read_excludes


async def hide_paths(
    change: ChangeContext, checkout: Location, paths: Collection[str], *, installed: bool = False
) -> list[str]:
    """A folder ends in a slash. Returns those that a `!` rule of the project's keeps in sight."""
    wanted = await _not_ignored_by_the_user(change, checkout, paths, installed)
    known = await read_in_thread(read_hidden, checkout.git_dir)
    if known is not None and not wanted:
        return []
    taken = await _update(change, checkout, wanted.values(), ())
    ignored = await ignoring_rules(change.git, checkout, wanted)
    if exposed := [path for path in wanted if path not in ignored]:
        taken = await _update(change, checkout, (), [wanted[path] for path in exposed])
    new = [each.path for each in wanted.values() if each not in (known or ())]
    if contested := [path for path in new if path in taken]:
        change.warn(
            f"{taken[contested[0]]} has its own files at {some_of(contested)}, so a rule for this "
            f"worktree alone ignores that, through an includeIf in {checkout.common_dir}/config; "
            "list it in .gitignore to do without"
        )
    return exposed


async def _not_ignored_by_the_user(
    change: ChangeContext, checkout: Location, paths: Collection[str], installed: bool
) -> dict[str, HiddenPath]:
    """A line that we keep for another worktree does not count, as it will go with that one."""
    rules = await ignoring_rules(change.git, checkout, paths)
    ours = set((await read_in_thread(read_excludes, checkout.common_dir)).ours)

    def is_ours(path: str) -> bool:
        return rules[path].file.endswith("info/exclude") and rules[path].pattern in ours

    return {
        path: HiddenPath(path.rstrip("/"), is_folder=path.endswith("/"), is_installed=installed)
        for path in paths
        if path not in rules or is_ours(path)
    }


async def _update(
    change: ChangeContext,
    checkout: Location,
    added: Collection[HiddenPath],
    dropped: Collection[HiddenPath],
) -> dict[str, str]:
    async with change.journal.lock():
        before = await read_in_thread(read_hidden, checkout.git_dir)
        by_path = {each.path: each for each in (*(before or ()), *added)}
        after = [each for each in by_path.values() if each not in dropped]
        if after != before:
            await finish_in_thread(write_hidden, checkout.git_dir, after)
        return await update_excludes(change)
