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
from worktreed.worktrees.layout import find_worktree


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
        start = given or await _default_base(change, bases, deleted_remote_refs)
        refs = bases.refs_of(short_name(start.base)) if start.base else []
        for ref in deleted_remote_refs.intersection(refs):
            change.warn(f"{short_name(ref)} is gone from the remote, so this base may be outdated")
        return start
    if given:
        change.warn(f"{short_name(existing)} already exists, so --base {base} was not used")
    if len(refs := bases.refs_of(branch)) == 2 and refs[1] not in deleted_remote_refs:
        await _warn_if_branch_is_behind(change, bases, *refs)
    return StartPoint(short_name(existing), bases.refs.commits[existing], existing=existing)


async def _warn_if_branch_is_behind(
    change: ChangeContext, bases: Bases, local_ref: str, remote_ref: str
) -> None:
    """Warn if the remote has newer commits. A create never moves a branch that already exists."""
    ahead, behind = await _ahead_behind(change, bases, local_ref, remote_ref)
    if behind:
        remote = short_name(remote_ref)
        own = f", and has {plural(ahead, 'commit')} of its own" if ahead else ""
        change.warn(
            f"{short_name(local_ref)} is {plural(behind, 'commit')} behind {remote}{own}; "
            "to catch up, run this in the new worktree: "
            f"git {'rebase' if ahead else 'merge --ff-only'} {shell_word(remote)}"
        )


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
    """Resolve `name` as git would, or else as the remote's branch, or else as a worktree's id."""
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
        checkouts = [each for each in await change.repo.worktrees() if each.head]
        if name in (ids := {each.id for each in checkouts}):
            worktree = await read_in_thread(find_worktree, checkouts, name, "/")
            # During a rebase or a bisect, HEAD is detached at a commit that is only a step.
            branch = worktree.branch or worktree.returns_to
            if branch and LOCAL + branch in bases.refs.commits:
                return await _given_base(change, bases, branch, hint)
            return StartPoint(name, worktree.head or "")
        branches = {short_name(ref) for ref in bases.refs.commits}
        # A branch that only a remote has can be named without the remote.
        branches |= {bases.split_remote(branch)[1] for branch in branches}
        hint = await read_in_thread(hint_with_suggestion, name, branches | ids, hint)
        raise Failure(Code.BASE_NOT_FOUND, f"Base '{name}' not found", hint)
    if named.startswith(LOCAL) and len(refs) == 2:
        remote = short_name(refs[1])
        if behind := (await _ahead_behind(change, bases, *refs))[1]:
            change.warn(
                f"{name} is {plural(behind, 'commit')} behind {remote}; "
                f"to start from the remote's commits, pass --base {shell_word(remote)}"
            )
    return start


async def _default_base(
    change: ChangeContext, bases: Bases, deleted_remote_refs: set[str]
) -> StartPoint:
    """Return the start point to use when no base was given."""
    configured = settings.BASE.read(bases.config)
    names = [configured] if configured else list(filter(bases.refs_of, bases.names()))
    if len(names) > 1 and deleted_remote_refs.issuperset(refs := bases.refs_of(names[0])):
        change.warn(f"{short_name(refs[0])} is gone from the remote, so the base is {names[1]}")
        del names[0]
    name = next(iter(names), None)
    if name is None:
        if commit := await resolve_commit(change.git, change.repo.here, "HEAD"):
            return StartPoint("HEAD", commit)
        raise Failure(
            Code.BASE_NOT_FOUND,
            "there is no commit to start a worktree from",
            "make a first commit, or name a base with --base",
        )
    start = await _tip_of_base(change, bases, name)
    if len(names) > 1 and not bases.default_is_a_guess:
        await _warn_if_behind_default(change, bases, start, names[1])
    return start


async def _warn_if_behind_default(
    change: ChangeContext, bases: Bases, start: StartPoint, default: str
) -> None:
    """Warn if `develop` lacks work that the default branch has, as it does once it is abandoned.

    Merges do not count, because each release of `develop` leaves one on the default branch.
    """
    ref_by_commit = {bases.refs.commits[ref]: ref for ref in bases.refs_of(default)}
    ref_by_commit.pop(start.commit, None)
    for commit, ref in reversed(ref_by_commit.items()):
        count = await change.git.read(
            change.repo_location, "rev-list", "--count", "--no-merges",
            f"{start.commit}..{commit}", "--",
        )  # fmt: skip
        if behind := int(count.text):
            change.warn(
                f"started from {start.name}, which is {plural(behind, 'commit')} behind "
                f"{short_name(ref)}; to start from {default} in future: git config worktreed.base "
                f"{shell_word(default)} (or set that to {start.base}, to end this warning)"
            )
            return


async def _tip_of_base(change: ChangeContext, bases: Bases, name: str) -> StartPoint:
    """Return the base's local tip if it is only ahead of the remote's, and else the remote's."""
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
