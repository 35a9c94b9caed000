"""Reads local and remote-tracking branches, and resolves names to commits."""

import os
from dataclasses import dataclass

from worktreed.git.location import Location
from worktreed.git.runner import Git

LOCAL = "refs/heads/"
REMOTE = "refs/remotes/"


@dataclass(frozen=True, slots=True)
class Refs:
    """All local and remote-tracking branches, by full name.

    `commits` maps each ordinary ref to its commit id, and `symbolic` maps each symbolic ref to the
    ref that it points at.
    """

    commits: dict[str, str]
    symbolic: dict[str, str]


async def read_refs(git: Git, repo_location: Location) -> Refs:
    result = await git.read(
        repo_location, "for-each-ref", "--format=%(refname) %(objectname) %(symref)", LOCAL, REMOTE
    )
    refs = Refs({}, {})
    for line in os.fsdecode(result.stdout).split("\n")[:-1]:
        name, commit, target = line.split(" ")
        if target:
            refs.symbolic[name] = target
        else:
            refs.commits[name] = commit
    return refs


def short_name(ref: str) -> str:
    return ref.removeprefix(LOCAL) if ref.startswith(LOCAL) else ref.removeprefix(REMOTE)


def possible_full_names(short: str) -> list[str]:
    """Return every full ref name that git might shorten to `short`."""
    prefixes = ("", "refs/", "refs/tags/", LOCAL, REMOTE)
    return [prefix + short for prefix in prefixes] + [f"{REMOTE}{short}/HEAD"]


async def resolve_commit(git: Git, location: Location, name: str) -> str | None:
    result = await git.read(
        location, "rev-parse", "-q", "--verify", "--end-of-options", name + "^{commit}",
        ok=(0, 1, 128),
    )  # fmt: skip
    return result.text if result.status == 0 and result.text.isalnum() else None


async def read_head_branch(git: Git, location: Location) -> str | None:
    result = await git.read(location, "symbolic-ref", "-q", "HEAD", ok=(0, 1))
    return result.text.removeprefix(LOCAL) or None
