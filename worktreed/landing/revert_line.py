"""Writes the `git revert` command that takes a landing off a target which cannot be moved back."""

import itertools
from dataclasses import dataclass

from worktreed.git.location import Location
from worktreed.git.runner import ANY_STATUS, Git

_REVERT = "git revert --no-edit"
_ID_LENGTH = 12


@dataclass(frozen=True, slots=True)
class _Commit:
    tree: str
    parents: list[str]


async def revert_line(git: Git, repo_location: Location, onto: str, after: str) -> str | None:
    """Return a shell command that reverts what `after` changed since its ancestor `onto`.

    Return None if that is nothing, or if the commits no longer exist.
    """
    listed = await git.read(
        repo_location, "rev-list", "--ancestry-path", "--boundary", "--no-commit-header",
        "--format=%H %T %P", f"{onto}..{after}", "--", ok=ANY_STATUS,
    )  # fmt: skip
    rows = map(str.split, listed.text.splitlines())
    commits = {id: _Commit(tree, parents) for id, tree, *parents in rows}
    if listed.status or onto not in commits:
        return None
    path = _path_down(commits, after, onto)
    # `git revert` stops at a commit that changed nothing, so such commits are left out. A merge is
    # reverted to the parent that leads to `onto`, which it is told by that parent's number.
    steps = [
        (id, commits[id].parents.index(parent) + 1 if len(commits[id].parents) > 1 else None)
        for id, parent in itertools.pairwise(path)
        if commits[id].tree != commits[parent].tree
    ]
    if len(steps) == len(path) - 1 and not any(number for _, number in steps):
        return f"{_REVERT} {onto[:_ID_LENGTH]}..{after[:_ID_LENGTH]}"
    commands = []
    for number, group in itertools.groupby(steps, key=lambda step: step[1]):
        option = [f"-m {number}"] if number else []
        commands.append(" ".join([_REVERT, *option, *(id[:_ID_LENGTH] for id, _ in group)]))
    return " && ".join(commands) or None


def _path_down(commits: dict[str, _Commit], after: str, onto: str) -> list[str]:
    """Return a shortest chain of parents from `after` to `onto`, with both ends."""
    child_of, queue = {after: after}, [after]
    for id in queue:
        for parent in commits[id].parents:
            if parent in commits and parent not in child_of:
                child_of[parent] = id
                queue.append(parent)
    path = [onto]
    while path[-1] != after:
        path.append(child_of[path[-1]])
    return path[::-1]
