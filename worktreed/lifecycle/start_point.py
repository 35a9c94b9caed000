"""This module chooses the commit that a new worktree starts from.

If the worktree's branch already exists, locally or on a remote, the worktree starts at its tip.
Otherwise it starts from the base: the one given with --base, or else the repository's default.
Nothing is fetched here: `create.py` has done that already, with `fetch.py`.
"""

from dataclasses import dataclass

from worktreed.base.errors import Code, Failure
from worktreed.base.suggestions import hint_with_suggestion
from worktreed.base.tasks import read_in_thread
from worktreed.base.text import abbreviated_list, plural, shell_word
from worktreed.git.refs import LOCAL, REMOTE, read_head_branch, resolve_commit, short_name
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.worktrees import settings
from worktreed.worktrees.bases import Bases


@dataclass(frozen=True, slots=True)
class StartPoint:
    """The commit that a new worktree starts from, and how it was found."""

    # This is the name that is shown to the user.
    name: str
    commit: str
    # If the start point is a base branch, this is its name. The work will be merged into it.
    base: str | None = None
    # If the worktree's branch is not new, this is its local ref, or the remote-tracking ref from
    # which the local branch will be made.
    existing: str | None = None


async def choose_start(
    change: ChangeContext,
    bases: Bases,
    branch: str,
    base: str | None,
    deleted_remote_refs: set[str],
) -> StartPoint:
    """Return the start point for `branch`, and warn if it may not be what the user expects.

    `deleted_remote_refs` holds the remote-tracking refs whose branches the remote has deleted.
    """
    given = await _given_base(change, bases, base) if base is not None else None
    existing = _existing_branch_ref(bases, branch)
    if existing and existing in deleted_remote_refs:
        old = shell_word(short_name(existing))
        if not given:
            change.warn(
                f"{old} is gone from the remote, so the branch starts anew from the base; "
                f"to continue from its old commits, pass --base {old}"
            )
        existing = None
    if existing is None:
        return given or await _default_base(change, bases)
    if given:
        change.warn(f"{short_name(existing)} already exists, so --base {base} was not used")
    return StartPoint(short_name(existing), bases.refs.commits[existing], existing=existing)


def _existing_branch_ref(bases: Bases, branch: str) -> str | None:
    """Return the branch's local ref, or else a remote-tracking ref for it, or else None."""
    if LOCAL + branch in bases.refs.commits:
        return LOCAL + branch
    remote = bases.on_remotes(branch)
    preferred = f"{REMOTE}{bases.config.get('checkout.defaultRemote') or 'origin'}/{branch}"
    if preferred in remote:
        return preferred
    if len({bases.refs.commits[ref] for ref in remote}) > 1:
        raise Failure(
            Code.BRANCH_CONFLICT,
            f"Branch '{branch}' differs between {abbreviated_list(list(map(short_name, remote)))}",
            f"choose one: git branch {shell_word(branch)} {shell_word(short_name(remote[0]))}",
        )
    return next(iter(remote), None)


async def _given_base(
    change: ChangeContext, bases: Bases, name: str, hint: str = "name a branch, tag or commit"
) -> StartPoint:
    """Resolve `name` exactly as git would. If that fails, use the remote's branch of that name."""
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
        branches = {short_name(ref) for ref in bases.refs.commits}
        # A branch that only a remote has can be named without the remote.
        branches |= {bases.split_remote(branch)[1] for branch in branches}
        hint = await read_in_thread(hint_with_suggestion, name, branches, hint)
        raise Failure(Code.BASE_NOT_FOUND, f"Base '{name}' not found", hint)
    if named.startswith(LOCAL) and len(refs) == 2:
        remote = short_name(refs[1])
        if behind := (await _ahead_behind(change, bases, *refs))[1]:
            change.warn(
                f"{name} is {plural(behind, 'commit')} behind {remote}; "
                f"to start from the remote's commits, pass --base {shell_word(remote)}"
            )
    return start


async def _default_base(change: ChangeContext, bases: Bases) -> StartPoint:
    """Return the start point to use when no base was given.

    The base's local tip is used if it is only ahead of the remote's tip. In every other case the
    remote's tip is used.
    """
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
        hint = "correct `git config worktreed.base`, or pass --base"
        return await _given_base(change, bases, name, hint)
    local, remote = refs
    ahead, behind = await _ahead_behind(change, bases, local, remote)
    if behind:
        if ahead:
            detail = f"without your {plural(ahead, 'local commit')} on {name}"
        else:
            detail = f"because {name} is {plural(behind, 'commit')} behind {short_name(remote)}"
        change.warn(
            f"started from {short_name(remote)}, {detail}; to start from your own commits, "
            f"pass --base {shell_word(name)} or --base HEAD"
        )
    chosen = remote if behind or not ahead else local
    return StartPoint(short_name(chosen), bases.refs.commits[chosen], name)


async def _ahead_behind(
    change: ChangeContext, bases: Bases, local: str, remote: str
) -> tuple[int, int]:
    local_commit, remote_commit = bases.refs.commits[local], bases.refs.commits[remote]
    if local_commit == remote_commit:
        return 0, 0
    counts = await change.git.read(
        change.repo_location,
        "rev-list",
        "--left-right",
        "--count",
        f"{local_commit}...{remote_commit}",
        "--",
    )
    ahead, behind = map(int, counts.text.split())
    return ahead, behind
