"""Keeps what we put in a checkout out of its status, and nothing else out of any status.

Every change works the ignore rules out afresh from the worktrees that exist. So a line goes with
its last user, and a shared line gives way once it would hide someone's own file.
"""

import os
from collections.abc import Collection, Sequence
from functools import partial

from worktreed.base.atomic_write import STAGING_PREFIX
from worktreed.base.errors import Failure, describe
from worktreed.base.paths import is_real_folder, is_within, names_in, read_text, upward
from worktreed.base.tasks import finish_in_thread, map_concurrently, read_in_thread
from worktreed.git.location import Location
from worktreed.git.runner import GitFailure, records
from worktreed.git.worktrees import Worktree
from worktreed.lifecycle.change import ChangeContext
from worktreed.lifecycle.external_trash import HOLDERS
from worktreed.lifecycle.hidden_paths import (
    HiddenPath,
    leaves_folder_in_sight,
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

# Hides the half-written files that a kill can leave, while any checkout is set up.
SETUP_PATTERN = f"{STAGING_PREFIX}*"
_MAX_PATHSPECS = 200


async def update_excludes(
    change: ChangeContext, worktrees: Sequence[Worktree] = (), coming: str | None = None
) -> dict[str, str]:
    """Call under the repository's lock. `coming` is the path of a worktree about to be made.

    Returns each path that no shared line may hide, with a checkout that has its own files there.
    """
    common_dir = change.shared.common_dir
    worktrees = worktrees or await change.repo.worktrees()
    checkouts = [Location(w.path, w.git_dir, common_dir) for w in worktrees if not w.bare]
    file, lists = await read_in_thread(_read_state, common_dir, checkouts)
    wishes = [each for hidden in lists.values() for each in hidden]
    their_lines = file.their_lines
    if wishes:
        global_rules = global_ignore_file(change.git, await change.repo.config(), worktrees[0].path)
        text = await read_in_thread(read_text, global_rules) or ""
        their_lines += text.removeprefix("\N{BYTE ORDER MARK}").splitlines()
    taken: dict[str, str] = {}
    for checkout, paths in await _owners_of_paths(change, checkouts, lists, file, their_lines):
        taken |= dict.fromkeys(paths, str(checkout))

    # Private rules come first and go last, so that no asset is in sight in between.
    private = [c for c, hidden in lists.items() if any(each.path in taken for each in hidden)]
    for checkout in private:
        await write_private_rules(change, checkout, patterns_for(lists[checkout], their_lines))
    known = await change.journal.store.load("worktrees", WorktreeRecord)
    adopted = {token for token, record in known.items() if record.adopted}
    made = [w for w in worktrees if w.token and w.token not in adopted]
    patterns = await read_in_thread(_nested_patterns, worktrees, made, coming, file)
    if await read_in_thread(lambda: any(item.entry.holder for item in change.trash.items())):
        patterns.append(f"{HOLDERS}/")
    if lists:
        patterns.append(SETUP_PATTERN)
    patterns += patterns_for((each for each in wishes if each.path not in taken), their_lines)
    await finish_in_thread(write_excludes, file, patterns, change.git.umask)
    await delete_private_rules(change, private)
    return taken


async def update_excludes_or_warn(change: ChangeContext) -> None:
    """For the end of a change that is whole without it."""
    try:
        await update_excludes(change)
    except (Failure, OSError) as error:
        change.warn(f"worktreed's ignore rules are out of date: {describe(error)}")


async def files_in_sight(
    change: ChangeContext, checkout: Location, paths: Collection[str], rules: str, *options: str
) -> list[str]:
    """What `ls-files` lists at or beneath `paths`, with `rules` in place of `info/exclude`."""
    git, root = change.git, checkout.require_root()
    global_rules = global_ignore_file(git, await change.repo.config(), root)
    sources = [global_rules] if await read_in_thread(os.path.isfile, global_rules) else []
    pathspecs = [f":(literal){path}" for path in paths] if len(paths) <= _MAX_PATHSPECS else []
    listed = await git.read(
        checkout, "ls-files", "-z", "--exclude-per-directory=.gitignore",
        *(f"--exclude-from={source}" for source in (*sources, "/dev/stdin")),
        *options, "--", *pathspecs, stdin=os.fsencode(rules),
    )  # fmt: skip
    wanted = set(paths)
    return [path for path in records(listed.stdout) if not wanted.isdisjoint(upward(path))]


def _read_state(
    common_dir: str, checkouts: list[Location]
) -> tuple[ExcludeFile, dict[Location, list[HiddenPath]]]:
    lists = ((checkout, read_hidden(checkout.git_dir)) for checkout in checkouts)
    return read_excludes(common_dir), {c: hidden for c, hidden in lists if hidden is not None}


async def _owners_of_paths(
    change: ChangeContext,
    checkouts: list[Location],
    lists: dict[Location, list[HiddenPath]],
    file: ExcludeFile,
    their_lines: list[str],
) -> list[tuple[Location, set[str]]]:
    """Each checkout that has its own files at a path which another needs hidden."""
    wishes = {each for hidden in lists.values() for each in hidden}
    hiding_folders = {each for each in wishes if not leaves_folder_in_sight(each, their_lines)}

    def suspects() -> list[tuple[Location, set[str], set[str]]]:
        found = [
            (c, *_matching_paths(c, wishes, hiding_folders, lists.get(c, []))) for c in checkouts
        ]
        return [
            (checkout, files, folders) for checkout, files, folders in found if files or folders
        ]

    async def confirm(suspect: tuple[Location, set[str], set[str]]) -> tuple[Location, set[str]]:
        checkout, files, folders = suspect
        list_files = partial(files_in_sight, change, checkout)
        try:
            seen = await list_files(files, file.theirs, "--others") if files else []
            # A folder of tracked files counts too: the line would hide the next new one.
            if folders:
                seen += await list_files(folders, file.theirs, "--others", "--cached")
        except GitFailure:
            return checkout, files | folders
        return checkout, (files | folders) & {part for path in seen for part in upward(path)}

    return await map_concurrently(confirm, await read_in_thread(suspects)) if wishes else []


def _matching_paths(
    checkout: Location,
    wishes: set[HiddenPath],
    hiding_folders: set[HiddenPath],
    own: list[HiddenPath],
) -> tuple[set[str], set[str]]:
    """The files and the folders there that a shared line would match, and setup did not make."""
    files: set[str] = set()
    folders: set[str] = set()
    # Until a new checkout has its index, git calls all its files untracked.
    if checkout.linked and not os.path.exists(f"{checkout.git_dir}/index"):
        return files, folders
    made_here = {each.path for each in own}
    for wish in wishes:
        path = f"{checkout.root}/{wish.path}"
        if not made_here.isdisjoint(upward(wish.path)) or not os.path.lexists(path):
            continue
        if not is_real_folder(path):
            files.update([] if wish.is_folder else [wish.path])
        elif wish in hiding_folders:
            folders.add(wish.path)
    return files, folders


def _path_within(main: Worktree, worktree: Worktree) -> str:
    """Where a nested worktree is now, or else the path that git has for it.

    git keeps the old path after the repository is moved, until `git worktree repair`. Meanwhile the
    folder no longer passes for a repository, and only our line keeps `git clean` from deleting it.
    """
    if not is_within(worktree.path, main.path):
        parts = worktree.path.split("/")
        ending = f"/worktrees/{os.path.basename(worktree.git_dir)}"
        for start in range(1, len(parts)):
            path = "/".join([main.path, *parts[start:]])
            if (read_text(f"{path}/.git") or "").rstrip().endswith(ending):
                return path
    return worktree.path


def _nested_patterns(
    worktrees: Sequence[Worktree], ours: list[Worktree], coming: str | None, file: ExcludeFile
) -> list[str]:
    """For the worktrees that we made inside the main checkout."""
    main, theirs = worktrees[0], set(file.their_lines)
    made = [*(_path_within(main, worktree) for worktree in ours), *([coming] if coming else [])]
    registered = {*made, *(worktree.path for worktree in worktrees)}
    by_folder: dict[str, list[str]] = {}
    for path in [] if main.bare else sorted(made):
        if is_within(path, main.path) and not is_within(path, main.git_dir):
            relative = os.path.relpath(path, main.path)
            by_folder.setdefault(os.path.dirname(relative), []).append(relative)

    def holds_only_worktrees(folder: str) -> bool:
        inside = (f"{folder}/{name}" for name in names_in(folder) if name != HOLDERS)
        return all(path in registered or not is_real_folder(path) for path in inside)

    patterns = []
    for folder, paths in by_folder.items():
        lines = [f"{pattern_for(path)}/" for path in paths]
        if f"{pattern_for(folder)}/" in theirs or theirs.issuperset(lines):
            continue
        # One line for them all spares each create and remove a change to the rules, after which
        # every checkout's status must be read again.
        if folder and all(holds_only_worktrees(f"{each.path}/{folder}") for each in worktrees):
            lines = [f"{pattern_for(folder)}/*/"]
        patterns += [line for line in lines if line not in theirs]
    return patterns
