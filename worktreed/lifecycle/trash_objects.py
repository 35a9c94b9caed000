"""This module saves the git objects that a removed worktree needs, and puts them back on restore.

The objects go into a pack file in the worktree's trash entry. If they were only left in the
repository, `git gc` would delete them. Refs could protect them there, but `git push --mirror` would
then publish those refs.

Commits of the base that are not pushed can still be amended, so they are saved too. But every
worktree needs the same ones, so unless they are small, they go into packs that all entries share.
"""

import glob
import os
import re
from functools import partial

from worktreed.base.tasks import finish_in_thread, read_in_thread, run_both
from worktreed.git.history import read_reflog
from worktreed.git.location import Location
from worktreed.git.refs import LOCAL, REMOTE
from worktreed.git.runner import ANY_STATUS, LONG_TIMEOUT_S, Git, GitFailure, join_lines
from worktreed.git.worktrees import Worktree
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.kept_packs import keep_for_trash, reuse_for_trash
from worktreed.lifecycle.lfs import keep_lfs_objects, return_lfs_objects
from worktreed.lifecycle.trash import TrashEntry
from worktreed.tracking.repo import Repo
from worktreed.worktrees.bases import Bases

# This also matches short ids, because some of git's to-do lists abbreviate them.
_OBJECT_ID = re.compile(rb"\b[0-9a-f]{7,64}\b")
_HOLDS_NO_IDS = re.compile(r"modules|reftable|index|sharedindex\..*|\.claude-.*|\.?worktreed-.*")
_MAX_STATE_FILE_BYTES = 64 << 20
_MIN_SHARED_BYTES = 256 << 10
# In the usual ref format these refs are files, which `_ids_mentioned_in` reads. A reftable
# repository has no such files, so the refs are also looked up by name.
_PSEUDO_REFS = (
    "ORIG_HEAD CHERRY_PICK_HEAD REVERT_HEAD REBASE_HEAD AUTO_MERGE MERGE_AUTOSTASH BISECT_HEAD "
    "BISECT_EXPECTED_REV NOTES_MERGE_PARTIAL".split()
)
_PRIVATE_REFS = ("refs/worktree", "refs/bisect", "refs/rewritten")


async def pack_objects(
    change: ChangeContext, worktree: Worktree, bases: Bases, entry: TrashEntry
) -> None:
    """Save the objects that the worktree needs beyond its base, for its trash entry."""
    git, admin = change.git, change.repo_location.admin(worktree.git_dir)
    needed, unpushed = await run_both(
        partial(_needed_objects, git, admin, worktree, bases),
        partial(_large_unpushed_history, git, admin, worktree, bases),
    )
    own = needed
    if of_base := [id for id in needed if id in unpushed]:
        shared = await _share(change, of_base, entry)
        own = [id for id in needed if id not in shared]
    if own:
        await git.run(
            admin, "pack-objects", "--quiet", f"{entry.directory}/objects",
            stdin=join_lines(own), timeout=LONG_TIMEOUT_S,
        )  # fmt: skip
    if needed:
        await keep_lfs_objects(git, admin, bases.config, join_lines(needed), entry.directory)


async def _large_unpushed_history(
    git: Git, admin: Location, worktree: Worktree, bases: Bases
) -> set[str]:
    """Return the objects that only the local bases have, or none if they take little space."""
    lasting = _lasting_commits(bases, worktree)
    if not (local := {*bases.merge_targets().values()} - lasting):
        return set()
    list_objects = partial(
        git.read, admin, "rev-list", "--objects", "--missing=allow-promisor", "--stdin",
        stdin=join_lines([*local, *(f"^{commit}" for commit in lasting)]),
        env={"GIT_NO_REPLACE_OBJECTS": "1"},
    )  # fmt: skip
    try:
        if int((await list_objects("--disk-usage")).text) < _MIN_SHARED_BYTES:
            return set()
        return set((await list_objects("--no-object-names")).text.split())
    except GitFailure:
        # A damaged base must not prevent the removal of a worktree that does not need it.
        return set()


async def _share(change: ChangeContext, objects: list[str], entry: TrashEntry) -> set[str]:
    """Keep objects of the base in packs that entries share. Return those that are now kept.

    A small remainder is left to the entry's own pack, because each shared pack slows git a little.
    """
    kept = await finish_in_thread(reuse_for_trash, change, objects, entry.key)
    if new := [id for id in objects if id not in kept]:
        sizes = await change.git.read(
            change.repo_location, "cat-file", "--batch-check=%(objectsize:disk)", "--buffer",
            stdin=join_lines(new),
        )  # fmt: skip
        if sum(map(int, sizes.text.split())) >= _MIN_SHARED_BYTES:
            await keep_for_trash(change, new, entry.key)
            kept.update(new)
    return kept


async def _needed_objects(git: Git, admin: Location, worktree: Worktree, bases: Bases) -> list[str]:
    """Return the ids of the objects that the worktree needs beyond the lasting commits.

    That covers the worktree's HEAD, reflogs, private refs, index and any paused operation. `admin`
    locates the worktree's admin directory, `.git/worktrees/<name>`.
    """
    names = {*_PSEUDO_REFS, *await read_in_thread(_ids_mentioned_in, worktree.git_dir)}
    private = await git.read(admin, "for-each-ref", "--format=%(objectname)", *_PRIVATE_REFS)
    names.update(private.text.split())
    if worktree.head:
        names.update((worktree.head, f"{LOCAL}{worktree.branch}"))
        for ref in ("HEAD", *([LOCAL + worktree.branch] if worktree.branch else [])):
            names.update(entry.commit for entry in await read_reflog(git, admin, ref))
    # Find out which names are real objects, with `git.read`, which never fetches. In a partial
    # clone, git would otherwise go to the network for any word that looked like an id.
    found = await git.read(
        admin, "cat-file", "--batch-check=%(objectname)", stdin=os.fsencode("\n".join(names) + "\n")
    )
    wanted = [line for line in found.text.split("\n") if " " not in line]
    excluded = [
        f"^{commit}{peel}"
        for commit in _lasting_commits(bases, worktree)
        for peel in ("", "^{tree}")
    ]
    # If HEAD points at a branch that does not exist, git reads HEAD's reflog only when it is asked
    # for all reflogs.
    needs_all_reflogs = not worktree.head and os.path.isdir(f"{worktree.git_dir}/reftable")
    reflog_options = ["--reflog"] if needs_all_reflogs else []
    list_objects = partial(
        git.read, admin, "rev-list", "--objects", "--no-object-names", "--missing=allow-promisor",
        "--single-worktree", "--stdin", *reflog_options,
        stdin=join_lines(wanted + excluded),
        env={"GIT_NO_REPLACE_OBJECTS": "1"},
    )  # fmt: skip
    try:
        listed = await list_objects("--indexed-objects")
    except GitFailure:
        # If git cannot read the index, go on without it. Such an index was not protecting any
        # object from `git gc` either.
        if (await git.read(admin, "ls-files", "--unmerged", ok=ANY_STATUS)).status == 0:
            raise
        listed = await list_objects()
    return listed.text.split()


def _lasting_commits(bases: Bases, worktree: Worktree) -> set[str]:
    """Return the commits that we rely on the repository to keep, and so leave out of the pack.

    These are the tips of the base branches. Their remote-tracking refs are preferred, because a
    local base can still be amended.
    """
    targets = dict(bases.merge_targets())
    targets.pop(f"{LOCAL}{worktree.branch}", None)
    return {commit for ref, commit in targets.items() if ref.startswith(REMOTE)} or {
        *targets.values()
    }


def _ids_mentioned_in(git_dir: str) -> set[str]:
    """Return every word that looks like an object id in the worktree's state files.

    Any paused operation, such as a rebase, keeps its state as text that names the objects it needs.
    """
    found = set()
    for directory, folders, files in os.walk(git_dir):
        if directory == git_dir:
            folders[:] = [name for name in folders if not _HOLDS_NO_IDS.fullmatch(name)]
            files = [name for name in files if not _HOLDS_NO_IDS.fullmatch(name)]
        for path in filter(os.path.isfile, (f"{directory}/{name}" for name in files)):
            with open(path, "rb") as file:
                found.update(_OBJECT_ID.findall(file.read(_MAX_STATE_FILE_BYTES)))
    return {word.decode() for word in found}


async def unpack_objects(repo: Repo, directory: str) -> None:
    """Copy the objects that were saved in the trash entry `directory` back into the repository."""
    git, repo_location = repo.git, repo.here.repo_location
    for pack in glob.glob("objects-*.pack", root_dir=directory):
        with open(f"{directory}/{pack}", "rb") as file:
            await git.run(
                repo_location, "index-pack", "--stdin", stdin=file, timeout=LONG_TIMEOUT_S
            )
    if os.path.isdir(f"{directory}/lfs"):
        await return_lfs_objects(repo_location, await repo.config(), directory)


async def has_all_objects(git: Git, repo_location: Location, commit: str) -> bool:
    """Return whether the repository has every object that `commit` needs."""
    answer = await git.read(
        repo_location, "rev-list", "--objects", "--quiet", "--missing=allow-promisor", commit,
        "--not", "--branches", "--remotes", ok=ANY_STATUS,
    )  # fmt: skip
    return answer.status == 0
