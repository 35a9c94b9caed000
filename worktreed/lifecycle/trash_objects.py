"""This module saves the git objects that a removed worktree needs, and puts them back on restore.

The objects go into a pack file in the worktree's trash entry. If they were only left in the
repository, `git gc` would delete them. Refs could protect them there, but `git push --mirror` would
then publish those refs.
"""

import glob
import os
import re
from functools import partial

from worktreed.base.tasks import read_in_thread
from worktreed.git.history import read_reflog
from worktreed.git.location import Location
from worktreed.git.refs import LOCAL, REMOTE
from worktreed.git.runner import ANY_STATUS, LONG_TIMEOUT_S, Git, GitFailure
from worktreed.git.worktrees import Worktree
from worktreed.lifecycle.lfs import keep_lfs_objects, return_lfs_objects
from worktreed.tracking.repo import Repo
from worktreed.worktrees.bases import Bases

# This also matches short ids, because some of git's to-do lists abbreviate them.
_OBJECT_ID = re.compile(rb"\b[0-9a-f]{7,64}\b")
_HOLDS_NO_IDS = re.compile(r"modules|reftable|index|sharedindex\..*|\.claude-.*|\.?worktreed-.*")
_MAX_STATE_FILE_BYTES = 64 << 20
# In the usual ref format these refs are files, which `_ids_mentioned_in` reads. A reftable
# repository has no such files, so the refs are also looked up by name.
_PSEUDO_REFS = (
    "ORIG_HEAD CHERRY_PICK_HEAD REVERT_HEAD REBASE_HEAD AUTO_MERGE MERGE_AUTOSTASH BISECT_HEAD "
    "BISECT_EXPECTED_REV NOTES_MERGE_PARTIAL".split()
)
_PRIVATE_REFS = ("refs/worktree", "refs/bisect", "refs/rewritten")


async def pack_objects(
    git: Git, admin: Location, worktree: Worktree, bases: Bases, directory: str
) -> None:
    """Pack the objects that the worktree needs beyond its base into the trash entry `directory`.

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
        stdin="".join(f"{line}\n" for line in wanted + excluded).encode(),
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
    if listed.stdout:
        await git.run(
            admin, "pack-objects", "--quiet", f"{directory}/objects",
            stdin=listed.stdout, timeout=LONG_TIMEOUT_S,
        )  # fmt: skip
        await keep_lfs_objects(git, admin, bases.config, listed.stdout, directory)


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
