"""Branches, local and remote."""

import os
from dataclasses import dataclass

from worktreed.git.location import Location
from worktreed.git.runner import Git

LOCAL = "refs/heads/"
REMOTE = "refs/remotes/"


@dataclass(frozen=True, slots=True)
class Refs:
    commits: dict[str, str]
    symbolic: dict[str, str]


async def read_refs(git: Git, shared: Location) -> Refs:
    answer = await git.read(
        shared, "for-each-ref", "--format=%(refname) %(objectname) %(symref)", LOCAL, REMOTE
    )
    refs = Refs({}, {})
    for line in os.fsdecode(answer.stdout).split("\n")[:-1]:
        name, commit, target = line.split(" ")
        if target:
            refs.symbolic[name] = target
        else:
            refs.commits[name] = commit
    return refs


def short_name(ref: str) -> str:
    return ref.removeprefix(LOCAL) if ref.startswith(LOCAL) else ref.removeprefix(REMOTE)


def spellings_of(short: str) -> list[str]:
    """Every full name that git might shorten to `short`."""
    prefixes = ("", "refs/", "refs/tags/", LOCAL, REMOTE)
    return [prefix + short for prefix in prefixes] + [f"{REMOTE}{short}/HEAD"]


async def resolve_commit(git: Git, location: Location, name: str) -> str | None:
    answer = await git.read(
        location, "rev-parse", "-q", "--verify", "--end-of-options", name + "^{commit}",
        ok=(0, 1, 128),
    )  # fmt: skip
    return answer.text if answer.status == 0 and answer.text.isalnum() else None


async def read_head_branch(git: Git, location: Location) -> str | None:
    answer = await git.read(location, "symbolic-ref", "-q", "HEAD", ok=(0, 1))
    return answer.text.removeprefix(LOCAL) or None
