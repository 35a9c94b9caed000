"""This module identifies a repository's base branches.

A base is a long-lived branch that work starts from and is merged into: the branch that
`worktreed.base` names, `develop`, or the default branch. A merge target is a local or
remote-tracking ref of a base. Work counts as merged once any merge target contains it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from worktreed.base.tasks import run_both
from worktreed.git.config import Config
from worktreed.git.history import read_reflog
from worktreed.git.location import Location
from worktreed.git.refs import LOCAL, REMOTE, Refs, read_head_branch, short_name
from worktreed.git.runner import Git
from worktreed.tracking import cache_topics
from worktreed.tracking.repo import DirectRepo, Repo
from worktreed.worktrees import settings

_ALWAYS_PROTECTED = frozenset(("main", "master", "develop"))


@dataclass(frozen=True, slots=True)
class Bases:
    """This class answers questions about base branches, from one reading of the refs and config."""

    refs: Refs
    config: Config
    # If there is a remote named `origin`, it comes first.
    remotes: tuple[str, ...]
    default_branch: str | None
    # This is true if no conventional default branch was found, and `default_branch` is merely a
    # branch that someone created and happens to have checked out.
    default_is_a_guess: bool
    _targets_cache: dict[tuple[str, ...], dict[str, str]] = field(default_factory=dict, init=False)

    def is_protected(self, branch: str) -> bool:
        """Return whether `create` must refuse to make a worktree on this branch."""
        return branch in _ALWAYS_PROTECTED or branch == self.default_branch

    def is_long_lived(self, branch: str) -> bool:
        """Return whether the branch is protected or is the configured base."""
        configured = settings.BASE.read(self.config) or ""
        return self.is_protected(branch) or branch == self.split_remote(configured)[1]

    def split_remote(self, name: str) -> tuple[str | None, str]:
        """Split a name such as `origin/x` into its remote and its branch.

        The remote is None for any other name, and for the name of an existing local branch.
        """
        if LOCAL + name not in self.refs.commits:
            for remote in sorted(self.remotes, key=len, reverse=True):
                if name.startswith(remote + "/"):
                    return remote, name[len(remote) + 1 :]
        return None, name

    def remote_of(self, branch: str) -> str | None:
        """Return the remote to fetch a branch from: its upstream's, or else the first remote."""
        remote = self.config.get(f"branch.{branch}.remote")
        return remote if remote in self.remotes else next(iter(self.remotes), None)

    def on_remotes(self, branch: str) -> list[str]:
        """Return the remote-tracking refs that exist for a branch of this name."""
        refs = (f"{REMOTE}{remote}/{branch}" for remote in self.remotes)
        return [ref for ref in refs if ref in self.refs.commits]

    def refs_of(self, name: str) -> list[str]:
        """Return those of a branch's local and remote-tracking refs that exist, local first."""
        remote, branch = self.split_remote(name)
        refs = [LOCAL + branch, f"{REMOTE}{remote or self.remote_of(branch)}/{branch}"]
        return [ref for ref in refs if ref in self.refs.commits]

    def names(self, *, certain: bool = False) -> list[str]:
        """Return the names of the bases in order of preference, whether or not they exist.

        With `certain`, a default branch that is only a guess is left out.
        """
        default = None if certain and self.default_is_a_guess else self.default_branch
        names = [settings.BASE.read(self.config), "develop", default]
        return list(dict.fromkeys(filter(None, names)))

    def local_branches(self) -> list[str]:
        return [ref[len(LOCAL) :] for ref in self.refs.commits if ref.startswith(LOCAL)]

    def merge_targets_of(self, branch: str | None, base: str | None) -> Mapping[str, str]:
        """Return the merge targets of a branch that was started from `base`.

        A branch never counts as its own base, whether `base` names the branch itself or its copy on
        a remote.
        """
        if base is None or branch in (base, self.split_remote(short_name(base))[1]):
            return self.merge_targets()
        return self.merge_targets(base)

    def merge_targets(self, *extra_names: str) -> Mapping[str, str]:
        """Return the commit of each ref of the bases and of `extra_names`, keyed by ref."""
        if extra_names not in self._targets_cache:
            names = self.names(certain=True)
            refs = (ref for name in (*names, *extra_names) for ref in self.refs_of(name))
            self._targets_cache[extra_names] = {ref: self.refs.commits[ref] for ref in refs}
        return self._targets_cache[extra_names]


async def bases_of(repo: Repo) -> Bases:
    if isinstance(repo, DirectRepo):
        refs, config = await run_both(repo.refs, repo.config)
    else:
        # A warm cache has both answers, and starting tasks would cost more than reading them.
        refs, config = await repo.refs(), await repo.config()
    remotes = sorted(config.subsections("remote", "url"), key=lambda name: name != "origin")
    prefix = f"{REMOTE}{remotes[0]}/" if remotes else REMOTE

    def exists(branch: str | None) -> bool:
        return any(f"{namespace}{branch}" in refs.commits for namespace in (LOCAL, prefix))

    async def read_head() -> str | None:
        return await repo.cached_by_topics(
            cache_topics.WORKTREES, read_head_branch, repo.here.repo_location
        )

    candidates = (
        refs.symbolic.get(prefix + "HEAD", "").removeprefix(prefix),
        # A bare clone's HEAD names its remote's default branch. In a checkout, HEAD only names
        # whichever branch is checked out.
        await read_head() if config.is_true("core.bare") else None,
        "main",
        "master",
        config.get("init.defaultBranch"),
        "trunk",
    )
    default, is_a_guess = next(filter(exists, filter(None, candidates)), None), False
    head = None if default else await read_head()
    if head and (ref := LOCAL + head) in refs.commits:
        log_topics = cache_topics.of_refs(ref, f"logs/{ref}")
        default, is_a_guess = (
            head,
            await repo.cached_by_topics(
                log_topics, _was_branched_off, repo.here.repo_location, ref
            ),
        )
    return Bases(refs, config, tuple(remotes), default, is_a_guess)


async def _was_branched_off(git: Git, repo_location: Location, ref: str) -> bool:
    """Return whether the branch's reflog shows that it was branched from an existing commit."""
    reflog = await read_reflog(git, repo_location, ref)
    return bool(reflog) and reflog[-1].reason.startswith("branch: Created")
