"""Reads the commits that are a worktree's own work, which are the ones that a landing takes."""

import os
from dataclasses import dataclass
from typing import NamedTuple

from worktreed.base.atomic_write import content_of
from worktreed.base.errors import Code, Failure
from worktreed.base.tasks import read_in_thread
from worktreed.git.config import Config
from worktreed.git.location import Location
from worktreed.git.runner import LONG_TIMEOUT_S, Git

_FIELDS = ("%m", "%H", "%T", "%P", "%an", "%ae", "%ad", "%B")


@dataclass(frozen=True, slots=True)
class OwnCommits:
    """Names a worktree's work: `head` and its ancestors, apart from `not_own` and its ancestors."""

    location: Location
    branch: str | None
    head: str
    not_own: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.branch or self.head[:12]


class Author(NamedTuple):
    """Who wrote a commit, and when. `date` is a Unix time and a time zone, as git stores it."""

    name: bytes
    email: bytes
    date: bytes

    @property
    def identity(self) -> bytes:
        return b"%s <%s>" % (self.name, self.email)

    @property
    def env(self) -> dict[str, str]:
        values = {"NAME": self.name, "EMAIL": self.email, "DATE": b"@" + self.date}
        return {f"GIT_AUTHOR_{key}": os.fsdecode(value) for key, value in values.items()}


@dataclass(frozen=True, slots=True)
class OwnCommit:
    """One commit. Its author and message are in the encoding that new commits are written in."""

    id: str
    tree: str
    parents: tuple[str, ...]
    author: Author
    message: bytes

    @property
    def is_merge(self) -> bool:
        return len(self.parents) > 1

    @property
    def label(self) -> str:
        subject = self.message.strip().partition(b"\n")[0].decode(errors="replace")
        return f"{self.id[:7]} ({subject[:60]})" if subject else self.id[:7]


@dataclass(frozen=True, slots=True)
class OwnHistory:
    """The own commits that the target lacks, in the order in which `git rebase` takes them."""

    commits: list[OwnCommit]
    # These are the parents of own commits that are not own commits themselves.
    starts: list[str]
    # This maps each of `commits` and `starts` to its tree.
    trees: dict[str, str]

    @property
    def without_merges(self) -> list[OwnCommit]:
        return [commit for commit in self.commits if not commit.is_merge]


class PatchComparison(NamedTuple):
    """What a comparison of the worktree's commits with the target's has found."""

    # The other side has the patch of each of these commits, so `git rebase` would drop them.
    already_applied: set[str]
    # This saves a run of git. It is None if the worktree contains the target.
    onto_tree: str | None


def commit_encoding(config: Config) -> str | None:
    """Return the encoding that the user's git writes commits in, or None for UTF-8."""
    encoding = config.get("i18n.commitEncoding")
    return encoding if encoding and encoding.lower() not in ("utf-8", "utf8") else None


async def read_own_history(git: Git, config: Config, own: OwnCommits, onto: str) -> OwnHistory:
    """Read the own commits that `onto` lacks. Raise a Failure if they have no known start."""
    listing = (
        "rev-list", "--no-commit-header", "--date=raw", f"--format={'%x00'.join(_FIELDS)}%x00",
        f"--encoding={commit_encoding(config) or 'UTF-8'}", "--topo-order", "--reverse",
        "--boundary", own.head, "--not", onto, *own.not_own, "--",
    )  # fmt: skip
    fields = (await git.read(own.location.repo_location, *listing)).stdout.split(b"\0")
    history = OwnHistory([], [], {})
    for start in range(0, len(fields) - 1, len(_FIELDS)):
        mark, id, tree, parents = (field.decode().strip() for field in fields[start : start + 4])
        name, email, date, message = fields[start + 4 : start + len(_FIELDS)]
        history.trees[id] = tree
        if mark == "-":
            history.starts.append(id)
        else:
            author = Author(name, email, date)
            history.commits.append(OwnCommit(id, tree, tuple(parents.split()), author, message))
    if roots := {commit.id for commit in history.commits if not commit.parents}:
        await _require_known_start(own, history, roots)
    return history


async def _require_known_start(own: OwnCommits, history: OwnHistory, roots: set[str]) -> None:
    # The oldest commit of a shallow clone seems to add every file, and must never be replayed.
    shallow = await read_in_thread(content_of, f"{own.location.common_dir}/shallow")
    if not roots.isdisjoint((shallow or b"").decode().split()):
        raise Failure(
            Code.BASE_NOT_FOUND,
            f"this shallow clone does not reach back to where {own.name} left its target",
            "run `git fetch --unshallow`, then try again",
        )
    if not history.starts:
        raise Failure(
            Code.BASE_NOT_FOUND,
            f"{own.name} and its target have no commit in common",
            "if the two histories belong together, join them first with "
            "`git merge --allow-unrelated-histories`",
        )


async def compare_patches(git: Git, own: OwnCommits, onto: str) -> PatchComparison:
    # This is no `read`, because a partial clone may have to fetch the files that it compares.
    listed = await git.run(
        own.location, "rev-list", "--cherry-mark", "--no-commit-header", "--format=%m %H %T",
        f"{onto}...{own.head}", "--", timeout=LONG_TIMEOUT_S,
    )  # fmt: skip
    rows = [line.split() for line in listed.text.splitlines()]
    return PatchComparison(
        already_applied={id for mark, id, _tree in rows if mark == "="},
        onto_tree=next((tree for _mark, id, tree in rows if id == onto), None),
    )


async def has_pushed_commits(git: Git, own: OwnCommits, history: OwnHistory) -> bool:
    """Return whether a remote-tracking branch has any of the own commits."""
    unpushed = await git.read(
        own.location.repo_location, "rev-list", "--count", own.head, "--not", *history.starts,
        "--remotes", "--",
    )  # fmt: skip
    return int(unpushed.text) < len(history.commits)


async def holds_others_commits(git: Git, own: OwnCommits, history: OwnHistory, onto: str) -> bool:
    """Return whether the worktree has commits that are neither its own nor in `onto`."""
    if set(own.not_own) <= {onto} or history.starts == [onto]:
        return False
    listed = await git.read(
        own.location.repo_location, "rev-list", "-1", *history.starts, "--not", onto, "--"
    )
    return bool(listed.stdout)
