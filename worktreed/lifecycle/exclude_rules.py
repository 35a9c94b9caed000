"""This module maintains the ignore rules that keep what worktreed creates out of `git status`.

The rules cover worktrees nested in the main checkout, `.worktreed-trash` folders, and the paths
that setup fills. They must not hide anything else, in any checkout.

A rule is normally a shared line in `info/exclude` (see shared_exclude.py). If a shared line would
hide the user's own files in some checkout, it is replaced with private rules for the checkouts that
need it (see private_exclude.py). Every change works the rules out again from the worktrees that
exist, so a line is deleted along with the last worktree that needed it.
"""

import os
from collections.abc import Collection, Sequence
from functools import partial

from worktreed.base.atomic_write import STAGING_PREFIX
from worktreed.base.errors import Failure, describe
from worktreed.base.paths import is_real_folder, is_within, names_in, path_and_parents, read_text
from worktreed.base.tasks import finish_in_thread, map_concurrently, read_in_thread
from worktreed.git.location import Location
from worktreed.git.runner import GitFailure, split_nul
from worktreed.git.tree_changes import literal_pathspecs
from worktreed.git.worktrees import Worktree
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.external_trash import HOLDERS_FOLDER
from worktreed.lifecycle.hidden_path_list import (
    HiddenPath,
    can_unignore_folder,
    patterns_for,
    read_hidden,
)
from worktreed.lifecycle.private_exclude import (
    delete_private_rules,
    global_ignore_file,
    write_private_rules,
)
from worktreed.lifecycle.shared_exclude import (
    ExcludeFile,
    pattern_for,
    read_excludes,
    write_excludes,
)
from worktreed.store.state import WorktreeRecord

# This hides the half-written files that a killed setup can leave. It is among the rules for as long
# as any checkout is set up.
SETUP_PATTERN = f"{STAGING_PREFIX}*"


async def update_excludes(
    change: ChangeContext, worktrees: Sequence[Worktree] = (), new_worktree_path: str | None = None
) -> dict[str, str]:
    """Bring the shared and private rules up to date. Call this under the repository's lock.

    `new_worktree_path` is the path of a worktree that is about to be created. The result maps each
    path that no shared line may hide to a checkout that has its own files there.
    """
    common_dir = change.repo_location.common_dir
    worktrees = worktrees or await change.repo.worktrees()
    checkouts = [Location(w.path, w.git_dir, common_dir) for w in worktrees if not w.bare]
    exclude_file, hidden_by_checkout = await read_in_thread(_read_state, common_dir, checkouts)
    to_hide = [each for hidden in hidden_by_checkout.values() for each in hidden]
    user_lines = exclude_file.user_lines
    if to_hide:
        global_rules = global_ignore_file(change.git, await change.repo.config(), worktrees[0].path)
        text = await read_in_thread(read_text, global_rules) or ""
        user_lines += text.removeprefix("\N{BYTE ORDER MARK}").splitlines()
    conflicts: dict[str, str] = {}
    for checkout, paths in await _find_conflicts(
        change, checkouts, hidden_by_checkout, exclude_file, user_lines
    ):
        conflicts |= dict.fromkeys(paths, str(checkout))

    # Private rules are written before the shared lines change, and deleted afterwards, so that
    # setup's files are never visible to git in between.
    private = [
        c
        for c, hidden in hidden_by_checkout.items()
        if any(each.path in conflicts for each in hidden)
    ]
    for checkout in private:
        await write_private_rules(
            change, checkout, patterns_for(hidden_by_checkout[checkout], user_lines)
        )
    stored_records = await change.journal.store.load("worktrees", WorktreeRecord)
    adopted = {token for token, record in stored_records.items() if record.adopted}
    made = [w for w in worktrees if w.token and w.token not in adopted]
    patterns = await read_in_thread(
        _nested_worktree_patterns, worktrees, made, new_worktree_path, exclude_file
    )
    if await read_in_thread(lambda: any(entry.metadata.holder for entry in change.trash.entries())):
        patterns.append(f"{HOLDERS_FOLDER}/")
    if hidden_by_checkout:
        patterns.append(SETUP_PATTERN)
    patterns += patterns_for((each for each in to_hide if each.path not in conflicts), user_lines)
    await finish_in_thread(write_excludes, exclude_file, patterns, change.git.umask)
    await delete_private_rules(change, private)
    return conflicts


async def update_excludes_or_warn(change: ChangeContext) -> None:
    """Update the rules at the end of a change that has succeeded even if this step fails."""
    try:
        await update_excludes(change)
    except (Failure, OSError) as error:
        change.warn(f"worktreed's ignore rules are out of date: {describe(error)}")


async def list_unignored_files(
    change: ChangeContext, checkout: Location, paths: Collection[str], rules: str, *options: str
) -> list[str]:
    """Return what `ls-files` lists at or beneath `paths`, using `rules` as `info/exclude`."""
    git, root = change.git, checkout.require_root()
    global_rules = global_ignore_file(git, await change.repo.config(), root)
    sources = [global_rules] if await read_in_thread(os.path.isfile, global_rules) else []
    pathspecs = literal_pathspecs(paths)
    listed = await git.read(
        checkout, "ls-files", "-z", "--exclude-per-directory=.gitignore",
        *(f"--exclude-from={source}" for source in (*sources, "/dev/stdin")),
        *options, "--", *pathspecs, stdin=os.fsencode(rules),
    )  # fmt: skip
    wanted = set(paths)
    return [
        path for path in split_nul(listed.stdout) if not wanted.isdisjoint(path_and_parents(path))
    ]


def _read_state(
    common_dir: str, checkouts: list[Location]
) -> tuple[ExcludeFile, dict[Location, list[HiddenPath]]]:
    """Read `info/exclude`, and the hidden paths of each checkout in which setup has run."""
    hidden_by_checkout = ((checkout, read_hidden(checkout.git_dir)) for checkout in checkouts)
    return read_excludes(common_dir), {
        c: hidden for c, hidden in hidden_by_checkout if hidden is not None
    }


async def _find_conflicts(
    change: ChangeContext,
    checkouts: list[Location],
    hidden_by_checkout: dict[Location, list[HiddenPath]],
    exclude_file: ExcludeFile,
    user_lines: list[str],
) -> list[tuple[Location, set[str]]]:
    """Find the checkouts that have their own files at paths which another checkout needs hidden.

    Return each such checkout with those paths.
    """
    to_hide = {each for hidden in hidden_by_checkout.values() for each in hidden}
    hiding_folders = {each for each in to_hide if not can_unignore_folder(each, user_lines)}

    def find_candidates() -> list[tuple[Location, set[str], set[str]]]:
        found = [
            (c, *_matching_paths(c, to_hide, hiding_folders, hidden_by_checkout.get(c, [])))
            for c in checkouts
        ]
        return [
            (checkout, files, folders) for checkout, files, folders in found if files or folders
        ]

    async def confirm(candidate: tuple[Location, set[str], set[str]]) -> tuple[Location, set[str]]:
        checkout, files, folders = candidate
        list_files = partial(list_unignored_files, change, checkout)
        try:
            unignored = await list_files(files, exclude_file.user_text, "--others") if files else []
            # Tracked files count too, since our line would hide the next new file in their folder.
            if folders:
                unignored += await list_files(
                    folders, exclude_file.user_text, "--others", "--cached"
                )
        except GitFailure:
            return checkout, files | folders
        return checkout, (files | folders) & {
            part for path in unignored for part in path_and_parents(path)
        }

    return await map_concurrently(confirm, await read_in_thread(find_candidates)) if to_hide else []


def _matching_paths(
    checkout: Location,
    to_hide: set[HiddenPath],
    hiding_folders: set[HiddenPath],
    hidden_here: list[HiddenPath],
) -> tuple[set[str], set[str]]:
    """Return the checkout's files and folders that a shared line would match.

    Paths that setup made in this same checkout are left out.
    """
    files: set[str] = set()
    folders: set[str] = set()
    # Until a new checkout has its index, git calls all its files untracked.
    if checkout.linked and not os.path.exists(f"{checkout.git_dir}/index"):
        return files, folders
    made_by_setup = {each.path for each in hidden_here}
    for hidden_path in to_hide:
        path = f"{checkout.root}/{hidden_path.path}"
        if not made_by_setup.isdisjoint(path_and_parents(hidden_path.path)) or not os.path.lexists(
            path
        ):
            continue
        if not is_real_folder(path):
            if not hidden_path.is_folder:
                files.add(hidden_path.path)
        elif hidden_path in hiding_folders:
            folders.add(hidden_path.path)
    return files, folders


def _current_path(main: Worktree, worktree: Worktree) -> str:
    """Return where a nested worktree is now, or else the path that git has recorded for it.

    After the repository is moved, git keeps the old path until `git worktree repair` is run. Until
    then git does not recognise the folder as a repository, and only our ignore rule keeps
    `git clean` from deleting it.
    """
    if not is_within(worktree.path, main.path):
        parts = worktree.path.split("/")
        ending = f"/worktrees/{os.path.basename(worktree.git_dir)}"
        for start in range(1, len(parts)):
            path = "/".join([main.path, *parts[start:]])
            if (read_text(f"{path}/.git") or "").rstrip().endswith(ending):
                return path
    return worktree.path


def _nested_worktree_patterns(
    worktrees: Sequence[Worktree],
    created: list[Worktree],
    new_worktree_path: str | None,
    exclude_file: ExcludeFile,
) -> list[str]:
    """Return the patterns that hide the worktrees that we created inside the main checkout."""
    main, user_lines = worktrees[0], set(exclude_file.user_lines)
    made = [_current_path(main, worktree) for worktree in created]
    if new_worktree_path:
        made.append(new_worktree_path)
    registered = {*made, *(worktree.path for worktree in worktrees)}
    by_folder: dict[str, list[str]] = {}
    for path in [] if main.bare else sorted(made):
        if is_within(path, main.path) and not is_within(path, main.git_dir):
            relative = os.path.relpath(path, main.path)
            by_folder.setdefault(os.path.dirname(relative), []).append(relative)

    def holds_only_worktrees(folder: str) -> bool:
        inside = (f"{folder}/{name}" for name in names_in(folder) if name != HOLDERS_FOLDER)
        return all(path in registered or not is_real_folder(path) for path in inside)

    patterns = []
    for folder, paths in by_folder.items():
        lines = [f"{pattern_for(path)}/" for path in paths]
        if f"{pattern_for(folder)}/" in user_lines or user_lines.issuperset(lines):
            continue
        # With one pattern for the whole folder, a create or removal need not change the rules.
        # After any change to the rules, every checkout's status must be read again.
        if folder and all(holds_only_worktrees(f"{each.path}/{folder}") for each in worktrees):
            lines = [f"{pattern_for(folder)}/*/"]
        patterns += [line for line in lines if line not in user_lines]
    return patterns
