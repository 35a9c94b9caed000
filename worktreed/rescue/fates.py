"""What became of saved work that is uncommitted no longer."""

import contextlib
import os
import re
from collections.abc import Collection

from worktreed.base.paths import read_text
from worktreed.base.tasks import read_in_thread
from worktreed.git.history import is_a_commit_made, read_reflog
from worktreed.git.location import Location
from worktreed.git.runner import Git, records
from worktreed.git.stash import read_stash, stashed_on
from worktreed.rescue.objects import Unsavable, read_content, stamp_of
from worktreed.rescue.vault import Fate, Standpoint, Version

_MOST_MOVES = 200
# Where a paused rebase or merge keeps the changes that it put aside.
_AUTOSTASHES = ("rebase-merge/autostash", "rebase-apply/autostash", "MERGE_AUTOSTASH")
_OBJECT_ID = re.compile(r"[0-9a-f]{40,64}")


async def fates_of(
    git: Git, location: Location, gone: Collection[Version], then: Standpoint, now: Standpoint
) -> dict[str, Fate]:
    """A commit of a file counts for any version of it: the last edit may have gone unseen."""
    if then.birth != now.birth:
        return {version.path: Fate.ORPHANED for version in gone}
    root = location.require_root()
    intact = await read_in_thread(lambda: {v.path for v in gone if _is_intact(root, v)})
    fates = dict.fromkeys(intact, Fate.COMMITTED)
    if missing := [version for version in gone if version.path not in intact]:
        stashed = await _changed_by(git, location, await _new_stashes(git, location, then, now))
        committed = await _changed_by(git, location, await _new_commits(git, location, then, now))
        for version in missing:
            marks = {version.path, version.blob}
            fate = (
                Fate.COMMITTED if marks & committed else Fate.STASHED if marks & stashed else None
            )
            fates[version.path] = fate or Fate.LOST
    return fates


def _is_intact(root: str, version: Version) -> bool:
    path = f"{root}/{version.path}"
    with contextlib.suppress(OSError, Unsavable):
        if stamp_of(os.lstat(path)) == version.stamp:
            return True
        content = read_content(path, version.size)
        return content is not None and content.blob == version.blob
    return False


async def _new_commits(
    git: Git, location: Location, then: Standpoint, now: Standpoint
) -> list[str]:
    """Those made here since the last look, even if HEAD has left them again."""
    if now.head is None:
        return []
    moves = await read_reflog(git, location, "HEAD", _MOST_MOVES)
    recent = (move for move in moves if move.time >= int(then.time))
    made = [move.commit for move in recent if is_a_commit_made(move)] if moves else [now.head]
    if not made or then.head is None:
        return made
    # The reflog's clock is too coarse to leave out those from just before it.
    asked = "".join(f"{commit}\n" for commit in (*made, f"^{then.head}")).encode()
    newer = await git.read(location, "rev-list", "--ignore-missing", "--stdin", stdin=asked)
    return [commit for commit in newer.text.split() if commit in made or not moves][:_MOST_MOVES]


async def _new_stashes(
    git: Git, location: Location, then: Standpoint, now: Standpoint
) -> list[str]:
    """With the commits that hold their untracked files."""
    stashes = [
        entry.commit
        for entry in await read_stash(git, location.shared)
        if entry.commit not in then.stash and stashed_on(entry) in (then.branch, now.branch, None)
    ]
    aside = ((read_text(f"{location.git_dir}/{name}") or "").strip() for name in _AUTOSTASHES)
    stashes += filter(_OBJECT_ID.fullmatch, aside)
    if not stashes:
        return []
    listed = await git.read(location, "rev-list", "--no-walk", "--parents", *stashes, "--")
    families = (line.split() for line in listed.text.splitlines())
    return [line for stash, base, _index, *rest in families for line in (f"{stash} {base}", *rest)]


async def _changed_by(git: Git, location: Location, commits: list[str]) -> set[str]:
    """The paths that they change, and the blobs that they put there."""
    if not commits:
        return set()
    answer = await git.read(
        location, "diff-tree", "--stdin", "-z", "-r", "-m", "--root", "--no-renames",
        "--no-commit-id", stdin="".join(f"{commit}\n" for commit in commits).encode(),
    )  # fmt: skip
    fields = records(answer.stdout)
    return {*fields[1::2], *(about.split()[3] for about in fields[::2])}
