"""Saves the objects that a removed worktree needs, and gives them back.

They go in a pack in the trash. Left in the repository they would fall to `git gc`, and refs
that pinned them there would leak into `git push --mirror`.
"""

import glob
import os
import re
from functools import partial

from worktreed.base.tasks import read_in_thread
from worktreed.git.history import read_reflog
from worktreed.git.location import Location
from worktreed.git.refs import LOCAL, REMOTE
from worktreed.git.runner import ANY_STATUS, LONG_DEADLINE_S, Git, GitFailure
from worktreed.git.worktrees import Worktree
from worktreed.lifecycle.lfs import keep_lfs_objects, return_lfs_objects
from worktreed.tracking.facts import Repo
from worktreed.worktrees.bases import Bases

# Some to-do lists abbreviate.
_OBJECT_ID = re.compile(rb"\b[0-9a-f]{7,64}\b")
_HOLDS_NO_IDS = re.compile(r"modules|reftable|index|sharedindex\..*|\.claude-.*|\.?worktreed-.*")
_MAX_STATE_FILE = 64 << 20
# Files in the usual ref format, but not in a reftable.
_PSEUDO_REFS = (
    "ORIG_HEAD CHERRY_PICK_HEAD REVERT_HEAD REBASE_HEAD AUTO_MERGE MERGE_AUTOSTASH BISECT_HEAD "
    "BISECT_EXPECTED_REV NOTES_MERGE_PARTIAL".split()
)
_PRIVATE_REFS = ("refs/worktree", "refs/bisect", "refs/rewritten")


async def pack_objects(
    git: Git, admin: Location, worktree: Worktree, bases: Bases, directory: str
) -> None:
    names = {*_PSEUDO_REFS, *await read_in_thread(_ids_mentioned_in, worktree.git_dir)}
    private = await git.read(admin, "for-each-ref", "--format=%(objectname)", *_PRIVATE_REFS)
    names.update(private.text.split())
    if worktree.head:
        names.update((worktree.head, f"{LOCAL}{worktree.branch}"))
        for ref in ("HEAD", *([LOCAL + worktree.branch] if worktree.branch else [])):
            names.update(move.commit for move in await read_reflog(git, admin, ref))
    # In a partial clone, git would go to the network for any word that looked like an id.
    found = await git.read(
        admin, "cat-file", "--batch-check=%(objectname)", stdin=os.fsencode("\n".join(names) + "\n")
    )
    wanted = [line for line in found.text.split("\n") if " " not in line]
    kept = [f"^{commit}{peel}" for commit in _lasting(bases, worktree) for peel in ("", "^{tree}")]
    # git reads the reflog of a HEAD that leads nowhere only along with all the others.
    hides_its_reflog = not worktree.head and os.path.isdir(f"{worktree.git_dir}/reftable")
    list_objects = partial(
        git.read, admin, "rev-list", "--objects", "--no-object-names", "--missing=allow-promisor",
        "--single-worktree", "--stdin", *["--reflog"] * hides_its_reflog,
        stdin="".join(f"{line}\n" for line in wanted + kept).encode(),
        env={"GIT_NO_REPLACE_OBJECTS": "1"},
    )  # fmt: skip
    try:
        listed = await list_objects("--indexed-objects")
    except GitFailure:
        # An index that git cannot read keeps no object from `git gc` either.
        if (await git.read(admin, "ls-files", "--unmerged", ok=ANY_STATUS)).status == 0:
            raise
        listed = await list_objects()
    if listed.stdout:
        await git.run(
            admin, "pack-objects", "--quiet", f"{directory}/objects",
            stdin=listed.stdout, timeout=LONG_DEADLINE_S,
        )  # fmt: skip
        await keep_lfs_objects(git, admin, bases.config, listed.stdout, directory)


def _lasting(bases: Bases, worktree: Worktree) -> set[str]:
    """The commits that we count on the repository to keep. A local base can still be amended."""
    targets = dict(bases.merge_targets())
    targets.pop(f"{LOCAL}{worktree.branch}", None)
    return {commit for ref, commit in targets.items() if ref.startswith(REMOTE)} or {
        *targets.values()
    }


def _ids_mentioned_in(git_dir: str) -> set[str]:
    """Whatever operation is paused, its state is text that names its objects."""
    found = set()
    for directory, folders, files in os.walk(git_dir):
        if directory == git_dir:
            folders[:] = [name for name in folders if not _HOLDS_NO_IDS.fullmatch(name)]
            files = [name for name in files if not _HOLDS_NO_IDS.fullmatch(name)]
        for path in filter(os.path.isfile, (f"{directory}/{name}" for name in files)):
            with open(path, "rb") as file:
                found.update(_OBJECT_ID.findall(file.read(_MAX_STATE_FILE)))
    return {word.decode() for word in found}


async def unpack_objects(repo: Repo, directory: str) -> None:
    git, shared = repo.git, repo.here.shared
    for pack in glob.glob("objects-*.pack", root_dir=directory):
        with open(f"{directory}/{pack}", "rb") as file:
            await git.run(shared, "index-pack", "--stdin", stdin=file, timeout=LONG_DEADLINE_S)
    if os.path.isdir(f"{directory}/lfs"):
        await return_lfs_objects(shared, await repo.config(), directory)


async def is_whole(git: Git, shared: Location, commit: str) -> bool:
    """Whether the repository has everything that `commit` needs."""
    answer = await git.read(
        shared, "rev-list", "--objects", "--quiet", "--missing=allow-promisor", commit,
        "--not", "--branches", "--remotes", ok=ANY_STATUS,
    )  # fmt: skip
    return answer.status == 0
