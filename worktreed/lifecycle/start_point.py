"""Which commit a new worktree starts from."""

from dataclasses import dataclass

from worktreed.base.errors import Code, Failure
from worktreed.base.text import plural, shell_word, some_of
from worktreed.git.refs import LOCAL, REMOTE, read_head_branch, resolve_commit, short_name
from worktreed.lifecycle.change import ChangeContext
from worktreed.worktrees import settings
from worktreed.worktrees.bases import Bases


@dataclass(frozen=True, slots=True)
class StartPoint:
    # As shown to the user.
    name: str
    commit: str
    # The branch that the work will be merged into, if the start is one.
    base: str | None = None
    # The worktree's branch is not new: it is this ref, or a copy of it.
    existing: str | None = None


async def choose_start(
    change: ChangeContext, bases: Bases, branch: str, base: str | None, gone: set[str]
) -> StartPoint:
    """`gone` holds the remote refs whose branches the remote has deleted."""
    given = await _given_base(change, bases, base) if base is not None else None
    existing = _existing(bases, branch)
    if existing and existing in gone:
        old = shell_word(short_name(existing))
        if not given:
            change.warn(
                f"{old} is gone from the remote, so this starts anew; --base {old} would not"
            )
        existing = None
    if existing is None:
        return given or await _default_base(change, bases)
    if given:
        change.warn(f"{short_name(existing)} already exists, so --base {base} was not used")
    return StartPoint(short_name(existing), bases.refs.commits[existing], existing=existing)


def _existing(bases: Bases, branch: str) -> str | None:
    if LOCAL + branch in bases.refs.commits:
        return LOCAL + branch
    remote = bases.on_remotes(branch)
    preferred = f"{REMOTE}{bases.config.get('checkout.defaultRemote') or 'origin'}/{branch}"
    if preferred in remote:
        return preferred
    if len({bases.refs.commits[ref] for ref in remote}) > 1:
        raise Failure(
            Code.BRANCH_CONFLICT,
            f"Branch '{branch}' differs between {some_of(list(map(short_name, remote)))}",
            f"choose one: git branch {shell_word(branch)} {shell_word(short_name(remote[0]))}",
        )
    return next(iter(remote), None)


async def _given_base(change: ChangeContext, bases: Bases, name: str) -> StartPoint:
    """Exactly what the user named, as git would read it, or else that branch on the remote."""
    refs = bases.refs_of(name)
    named = next((ref for ref in refs if name in (ref, short_name(ref))), None)
    if named:
        start = StartPoint(name, bases.refs.commits[named], name)
    elif commit := await resolve_commit(change.git, change.repo.here, name):
        current = await read_head_branch(change.git, change.repo.here) if name == "HEAD" else None
        return StartPoint(name, commit, current)
    elif refs and bases.split_remote(name)[0] is None:
        return StartPoint(short_name(refs[0]), bases.refs.commits[refs[0]], name)
    else:
        raise Failure(
            Code.BASE_NOT_FOUND, f"Base '{name}' not found", "name a branch, tag or commit"
        )
    if named.startswith(LOCAL) and len(refs) == 2:
        remote = short_name(refs[1])
        if behind := (await _ahead_behind(change, bases, *refs))[1]:
            change.warn(
                f"{name} is {plural(behind, 'commit')} behind {remote}; "
                f"--base {shell_word(remote)} would start from that"
            )
    return start


async def _default_base(change: ChangeContext, bases: Bases) -> StartPoint:
    """Of a branch's local and remote tips, the one that has all of the other's commits."""
    configured = settings.BASE.read(bases.config)
    name = configured or next(filter(bases.refs_of, bases.names()), None)
    if name is None:
        if commit := await resolve_commit(change.git, change.repo.here, "HEAD"):
            return StartPoint("HEAD", commit)
        raise Failure(
            Code.BASE_NOT_FOUND,
            "there is no commit to start a worktree from",
            "make a first commit, or name a base with --base",
        )
    refs = bases.refs_of(name)
    if len(refs) < 2 or bases.split_remote(name)[0]:
        try:
            return await _given_base(change, bases, name)
        except Failure as failure:
            failure.hint = "correct `git config worktreed.base`, or pass --base"
            raise
    local, remote = refs
    ahead, behind = await _ahead_behind(change, bases, local, remote)
    if behind:
        lead = f" and {ahead} ahead of it" if ahead else ""
        change.warn(
            f"{name} is {plural(behind, 'commit')} behind {short_name(remote)}{lead}, so that was "
            f"used; --base {shell_word(name)} or --base HEAD would start from what you have"
        )
    chosen = remote if behind or not ahead else local
    return StartPoint(short_name(chosen), bases.refs.commits[chosen], name)


async def _ahead_behind(
    change: ChangeContext, bases: Bases, local: str, remote: str
) -> tuple[int, int]:
    ours, theirs = bases.refs.commits[local], bases.refs.commits[remote]
    if ours == theirs:
        return 0, 0
    counts = await change.git.read(
        change.shared, "rev-list", "--left-right", "--count", f"{ours}...{theirs}", "--"
    )
    ahead, behind = map(int, counts.text.split())
    return ahead, behind
