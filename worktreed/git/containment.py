"""Whether one commit's work is all in another: by merge, rebase or squash. If unsure, no."""

import contextlib
import os
import tempfile
from collections.abc import Iterator

from worktreed.git.history import merge_base
from worktreed.git.location import Location
from worktreed.git.runner import ANY_STATUS, Git, records

# How far back through the base's edits of the same files a squash is looked for.
_MOST_LATER_EDITS = 100
_MOST_PATHSPECS = 200


async def contains(
    git: Git, shared: Location, base: str, tip: str, merge_drivers: tuple[str, ...]
) -> bool:
    fork = await merge_base(git, shared, base, tip)
    if fork == tip:
        return True
    if fork is None or fork == base:
        return False
    ours = await _changed_paths(git, shared, fork, tip)
    # Commits that cancel out would seem to be in any base.
    if not ours:
        return False
    differing = ours & await _changed_paths(git, shared, base, tip)
    if not differing:
        return True
    if not differing <= await _changed_paths(git, shared, fork, base):
        return False

    # The base has edited those files too. Merging the tip adds nothing to a base that has its
    # work. A conflict decides nothing, as the base may have moved on from that very work, so go
    # back through the base's edits to the newest that merges cleanly. That also sees a revert.
    verdict = await _first_clean_merge_adds_nothing(git, shared, [base], tip, merge_drivers)
    if verdict is None:
        paths = [f":(literal){p}" for p in sorted(ours)] if len(ours) <= _MOST_PATHSPECS else []
        edits = await git.read(
            shared, "rev-list", "--first-parent", f"-{_MOST_LATER_EDITS}", base, f"^{fork}",
            "--", *paths,
        )  # fmt: skip
        commits = edits.text.split()
        verdict = await _first_clean_merge_adds_nothing(git, shared, commits, tip, merge_drivers)
    return bool(verdict)


async def _changed_paths(git: Git, shared: Location, old: str, new: str) -> set[str]:
    answer = await git.read(
        shared, "diff-tree", "-r", "-z", "--name-only", "--no-renames",
        "--ignore-submodules=none", old, new, "--",
    )  # fmt: skip
    return set(records(answer.stdout))


async def _first_clean_merge_adds_nothing(
    git: Git, shared: Location, commits: list[str], tip: str, merge_drivers: tuple[str, ...]
) -> bool | None:
    """None if merging `tip` into each of `commits` conflicts."""
    # A driver such as "keep ours" would drop the tip's changes and call the merge clean.
    settings = {f"merge.{driver}.driver": "false" for driver in merge_drivers}
    settings["merge.renormalize"] = "false"
    with _scratch_objects(shared) as env:
        answer = await git.read(
            shared, "merge-tree", "--stdin", "--name-only", "--no-messages",
            stdin="".join(f"{commit} {tip}\n" for commit in commits).encode(),
            config=settings, env=env, ok=ANY_STATUS,
        )  # fmt: skip
    # Each result is a status, a tree and the conflicted paths, and ends in an empty field.
    for commit, result in zip(commits, os.fsdecode(answer.stdout).split("\0\0")[:-1], strict=False):
        clean, tree, *_ = result.split("\0")
        if clean == "1":
            return tree == (await git.read(shared, "rev-parse", f"{commit}^{{tree}}")).text
    return None


@contextlib.contextmanager
def _scratch_objects(shared: Location) -> Iterator[dict[str, str]]:
    """An environment in which git reads the repository's objects and writes none there."""
    with tempfile.TemporaryDirectory(prefix="worktreed-") as scratch:
        # Through a link, so that no character of the repository's path needs quoting.
        os.symlink(f"{shared.common_dir}/objects", f"{scratch}/real")
        os.makedirs(f"{scratch}/new/info")
        with open(f"{scratch}/new/info/alternates", "w") as alternates:
            alternates.write("../real\n")
        yield {"GIT_OBJECT_DIRECTORY": f"{scratch}/new"}
