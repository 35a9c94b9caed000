"""The long-lived branches: those that work starts from and is merged into."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from worktreed.git.config import Config
from worktreed.git.history import read_reflog
from worktreed.git.location import Location
from worktreed.git.refs import LOCAL, REMOTE, Refs, read_head_branch, short_name
from worktreed.git.runner import Git
from worktreed.tracking import topics
from worktreed.tracking.facts import Repo
from worktreed.worktrees import settings

_ALWAYS_PROTECTED = frozenset(("main", "master", "develop"))


@dataclass(frozen=True, slots=True)
class Bases:
    refs: Refs
    config: Config
    # `origin` comes first.
    remotes: tuple[str, ...]
    default_branch: str | None
    # For want of any better, it is a branch that someone made and happens to have checked out.
    default_is_a_guess: bool
    _targets: dict[tuple[str, ...], dict[str, str]] = field(default_factory=dict, init=False)

    def is_protected(self, branch: str) -> bool:
        return branch in _ALWAYS_PROTECTED or branch == self.default_branch

    def is_long_lived(self, branch: str) -> bool:
        configured = settings.BASE.read(self.config) or ""
        return self.is_protected(branch) or branch == self.split_remote(configured)[1]

    def split_remote(self, name: str) -> tuple[str | None, str]:
        """`origin/x` as the remote and the branch. Any other name has no remote."""
        if LOCAL + name not in self.refs.commits:
            for remote in sorted(self.remotes, key=len, reverse=True):
                if name.startswith(remote + "/"):
                    return remote, name[len(remote) + 1 :]
        return None, name

    def remote_of(self, branch: str) -> str | None:
        """Where a branch is fetched from: its upstream's remote, else the first."""
        remote = self.config.get(f"branch.{branch}.remote")
        return remote if remote in self.remotes else next(iter(self.remotes), None)

    def on_remotes(self, branch: str) -> list[str]:
        refs = (f"{REMOTE}{remote}/{branch}" for remote in self.remotes)
        return [ref for ref in refs if ref in self.refs.commits]

    def refs_of(self, name: str) -> list[str]:
        """A branch's local and remote refs, as far as they exist."""
        remote, branch = self.split_remote(name)
        refs = [LOCAL + branch, f"{REMOTE}{remote or self.remote_of(branch)}/{branch}"]
        return [ref for ref in refs if ref in self.refs.commits]

    def names(self, *, certain: bool = False) -> list[str]:
        """In order of preference, whether or not they exist."""
        default = None if certain and self.default_is_a_guess else self.default_branch
        names = [settings.BASE.read(self.config), "develop", default]
        return list(dict.fromkeys(filter(None, names)))

    def local_branches(self) -> list[str]:
        return [ref[len(LOCAL) :] for ref in self.refs.commits if ref.startswith(LOCAL)]

    def merge_targets_of(self, branch: str | None, base: str | None) -> Mapping[str, str]:
        """For a branch that was started from `base`.

        A branch is never its own base, by its own name or by that of its copy on a remote.
        """
        if base is None or branch in (base, self.split_remote(short_name(base))[1]):
            return self.merge_targets()
        return self.merge_targets(base)

    def merge_targets(self, *also: str) -> Mapping[str, str]:
        """The commit of each ref that counts as the base."""
        if also not in self._targets:
            names = self.names(certain=True)
            refs = (ref for name in (*names, *also) for ref in self.refs_of(name))
            self._targets[also] = {ref: self.refs.commits[ref] for ref in refs}
        return self._targets[also]


async def bases_of(repo: Repo) -> Bases:
    refs, config = await repo.refs(), await repo.config()
    remotes = sorted(config.subsections("remote", "url"), key=lambda name: name != "origin")
    prefix = f"{REMOTE}{remotes[0]}/" if remotes else REMOTE

    def exists(branch: str | None) -> bool:
        return any(f"{place}{branch}" in refs.commits for place in (LOCAL, prefix))

    head = await repo.remember(topics.WORKTREES, read_head_branch, repo.here.shared)
    candidates = (
        refs.symbolic.get(prefix + "HEAD", "").removeprefix(prefix),
        # A bare clone's HEAD is its remote's default. A checkout's is just where it stands.
        head if config.is_true("core.bare") else None,
        "main",
        "master",
        config.get("init.defaultBranch"),
        "trunk",
    )
    default, is_a_guess = next(filter(exists, filter(None, candidates)), None), False
    if default is None and (ref := f"{LOCAL}{head}") in refs.commits:
        log_topics = topics.of_refs(ref, f"logs/{ref}")
        default, is_a_guess = (
            head,
            await repo.remember(log_topics, _is_offshoot, repo.here.shared, ref),
        )
    return Bases(refs, config, tuple(remotes), default, is_a_guess)


async def _is_offshoot(git: Git, shared: Location, ref: str) -> bool:
    moves = await read_reflog(git, shared, ref)
    return bool(moves) and moves[-1].reason.startswith("branch: Created")
