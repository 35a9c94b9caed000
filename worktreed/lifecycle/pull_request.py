"""This module turns the name of a pull request into an ordinary create.

git alone can fetch a request's commits, but cannot tell whose they are. Only the forge can say that
a request's branch is in the repository itself, and the worktree then gets that branch. Every other
request gets the branch `pr/N`, so that a stranger's choice of name never meets one of the user's.

The commits are fetched without storing a ref, so a create that is refused leaves none behind.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated

from worktreed.base.errors import Code, Failure, operational_failure
from worktreed.base.text import shell_word
from worktreed.base.wire import Model, about
from worktreed.forge.answer_cache import Lookup, look_up
from worktreed.forge.programs import Login
from worktreed.forge.replies import ForgeRequest, Question
from worktreed.git.history import merge_base
from worktreed.git.refs import LOCAL, REMOTE, resolve_commit
from worktreed.git.worktrees import Worktree
from worktreed.lifecycle import names
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.create_request import CreateRequest
from worktreed.lifecycle.destination import free_path
from worktreed.lifecycle.fetch import fetch, fetch_objects, list_remote_refs
from worktreed.lifecycle.fork_limits import fork_mark
from worktreed.lifecycle.pull_request_branch import reuse_branch
from worktreed.lifecycle.start_point import StartPoint
from worktreed.store.state import CheckedOutRequest
from worktreed.worktrees.bases import Bases, bases_of
from worktreed.worktrees.merged import has_unmerged_work
from worktreed.worktrees.pull_request_names import RequestName
from worktreed.worktrees.pull_request_worktrees import find_request_worktree
from worktreed.worktrees.remote_projects import address_of, remote_for


class CheckedOutPullRequest(Model):
    """The pull request that a new worktree has checked out."""

    number: Annotated[int, about("The request's number.")]
    remote: Annotated[str, about("The remote from which the request was fetched.")]
    url: Annotated[
        str | None, about("The address of the request's page, or null if the forge was not asked.")
    ]
    target: Annotated[
        str | None, about("The branch that the request will land on, or null if there is none.")
    ]
    may_be_fork: Annotated[
        bool, about("False only if the forge said that the branch is in the repository itself.")
    ]
    push_command: Annotated[
        str | None,
        about("The shell command that adds commits to the request, or null if none is known."),
    ]


class AlreadyCheckedOut(Failure):
    """Raised when a worktree has the request already, perhaps as the user's own branch."""

    def __init__(self, name: RequestName, worktree: Worktree) -> None:
        super().__init__(
            Code.WORKTREE_EXISTS,
            f"{name} is already checked out in {worktree.path}",
            f"go there with `worktreectl switch {shell_word(worktree.id)}`; for the request's "
            "newest commits, run `git pull` there, or remove the worktree and create it again",
        )
        self.worktree = worktree


@dataclass(frozen=True, slots=True)
class RequestOptions:
    """What the caller of `create` gave besides the request's name."""

    id: str | None
    base: str | None
    owner: str | None
    offline: bool


@dataclass(frozen=True, slots=True)
class _Source:
    """A request's commit, and the ref on the remote from which it came."""

    ref: str
    commit: str
    # This is the branch that the request will land on, if that is known.
    base: str | None


async def prepare_request(
    change: ChangeContext, name: RequestName, options: RequestOptions
) -> tuple[CreateRequest, CheckedOutPullRequest]:
    """Fetch the request, and return the create that checks it out."""
    bases = await bases_of(change.repo)
    remote = remote_for(bases, name)
    if existing := await find_request_worktree(change.repo, name):
        raise AlreadyCheckedOut(name, existing)
    described = None if options.offline else await _ask_forge(change, bases, remote, name)
    if options.offline:
        source = _already_fetched(bases, remote, name)
    else:
        source = await _fetch(change, bases, remote, name, described, options.base)
        bases = await bases_of(change.repo)
    is_real_branch = source.ref.startswith(LOCAL)
    branch = source.ref.removeprefix(LOCAL) if is_real_branch else f"pr/{name.number}"
    for worktree in await change.repo.worktrees() if is_real_branch else ():
        if worktree.holds(branch) and await _has_same_work(change, bases, remote, worktree, source):
            raise AlreadyCheckedOut(name, worktree)
    id = options.id or next(filter(names.is_id, (names.derive_id(branch), f"pr-{name.number}")))

    target = _target(change, bases, remote, options.base, source.base)
    base_tips = [bases.refs.commits[ref] for ref in bases.refs_of(target or "")]
    left_base_at = (
        await merge_base(change.git, change.repo_location, source.commit, base_tips[-1])
        if base_tips
        else None
    )
    may_be_fork = described is None or described.is_from_fork
    if is_real_branch:
        tracking_ref = f"{REMOTE}{remote}/{branch}"
        start = StartPoint(f"{remote}/{branch}", source.commit, target, tracking_ref)
        branch_settings: dict[str, str] = {}
        push_command: str | None = "git push"
    else:
        start = StartPoint(f"{remote}:{source.ref}", source.commit, target, source.ref)
        branch_settings, push_command = await _upstream(change, bases, remote, source, described)
    if may_be_fork:
        branch_settings |= fork_mark(remote, name.number)
    request = CreateRequest(
        branch, id, None, options.owner, options.offline, fetch_refs_first=False, start=start,
        pull_request=CheckedOutRequest(remote, name.number, may_be_fork, left_base_at),
        branch_settings=branch_settings,
    )  # fmt: skip
    if LOCAL + branch in bases.refs.commits:
        async with change.journal.lock():
            await free_path(change, bases, await change.repo.worktrees(), request)
            request = replace(request, start=await reuse_branch(change, bases, name, branch, start))
    if described and not described.is_open:
        change.warn(f"{name} is already {described.state}")
    url = described.url if described else None
    return request, CheckedOutPullRequest(
        name.number, remote, url, target, may_be_fork, push_command
    )


async def _ask_forge(
    change: ChangeContext, bases: Bases, remote: str, name: RequestName
) -> ForgeRequest | None:
    login = Login.of(change.caller.env, change.caller.env_is_own)
    address = address_of(bases.config, remote)
    if address is None or not (login.find("gh") or login.find("glab")):
        return None
    change.activity(f"Looking up {name}")
    question, timeout_s = Question(frozenset([name.number])), change.git.tuning.forge_timeout
    answer = await look_up(
        Lookup(change.repo_location.common_dir, login, address, question, timeout_s)
    )
    if answer.reply is None:
        change.warn(f"only git was asked about {name}, because {answer.problem}")
        return None
    return next((each for each in answer.reply.requests if each.number == name.number), None)


async def _branch_in_repository(
    change: ChangeContext, bases: Bases, described: ForgeRequest | None
) -> str | None:
    """Return the request's branch, if it is the repository's own and a worktree can have it."""
    if described is None or described.is_from_fork:
        return None
    branch = described.branch
    is_usable = not (bases.is_long_lived(branch) or bases.split_remote(branch)[0])
    return branch if is_usable and await names.is_branch_name(change.git, branch) else None


async def _has_same_work(
    change: ChangeContext, bases: Bases, remote: str, worktree: Worktree, source: _Source
) -> bool:
    """Return whether the worktree's branch is the request's, and does not merely share its name."""
    upstream = [bases.config.get(f"branch.{worktree.branch}.{key}") for key in ("remote", "merge")]
    if upstream == [remote, source.ref] or worktree.head is None:
        return worktree.head is not None
    shared = await merge_base(change.git, change.repo_location, worktree.head, source.commit)
    return shared is not None and await has_unmerged_work(change.repo, bases, shared)


def _already_fetched(bases: Bases, remote: str, name: RequestName) -> _Source:
    """Return the branch that an earlier create of this request left."""
    branch = f"pr/{name.number}"
    marks = fork_mark(remote, name.number).items()
    is_marked = all(bases.config.get(f"branch.{branch}.{key}") == value for key, value in marks)
    if not (is_marked and (commit := bases.refs.commits.get(LOCAL + branch))):
        raise Failure(
            Code.NOT_FOUND,
            f"{name} has to be fetched, because no earlier create left the branch {branch}",
            "leave out --no-fetch, or name the request's branch if you have it",
        )
    return _Source("", commit, None)


async def _fetch(
    change: ChangeContext,
    bases: Bases,
    remote: str,
    name: RequestName,
    described: ForgeRequest | None,
    given_base: str | None,
) -> _Source:
    """Fetch the request's commits and its base."""
    own_branch = await _branch_in_repository(change, bases, described)
    head_refs = _head_refs(name, described)
    # A forge keeps a trial merge of each open request beside its head.
    merge_refs = (
        {}
        if described or given_base
        else {ref: ref.removesuffix("head") + "merge" for ref in head_refs}
    )
    branch_ref = LOCAL + own_branch if own_branch else ""
    change.activity(f"Fetching {name}")
    with _explaining_failure(name, remote):
        tips = await list_remote_refs(
            change, remote, *filter(None, [*head_refs, *merge_refs.values(), branch_ref])
        )
    base = described.base if described else None
    # Once a request has ended, its branch's name may have been used again.
    if (
        described
        and branch_ref in tips
        and (described.is_open or tips[branch_ref] == described.head)
    ):
        ref, branches, fetched = (
            branch_ref,
            [f"{remote}/{own_branch}"],
            f"{REMOTE}{remote}/{own_branch}",
        )
    elif ref := next((each for each in head_refs if each in tips), ""):
        branches, fetched = [], tips[ref]
        trial_merge = [merge_refs[ref]] if merge_refs.get(ref) in tips else []
        with _explaining_failure(name, remote):
            await fetch_objects(change, remote, ref, *trial_merge)
            if trial_merge:
                base = await _infer_base(change, bases, remote, tips[trial_merge[0]])
    else:
        raise _not_on_remote(bases, remote, name, described)
    if landing_on := base or _default_base(bases):
        branches.append(f"{remote}/{landing_on}")
    await fetch(change, bases, [*branches, *filter(None, [given_base])])
    if await resolve_commit(change.git, change.repo_location, fetched) != tips[ref]:
        raise operational_failure(
            f"the newest commit of {name} did not arrive; perhaps it was pushed to just now",
            "try again",
        )
    return _Source(ref, tips[ref], base)


def _head_refs(name: RequestName, described: ForgeRequest | None) -> list[str]:
    """Return the refs under which the remote may keep the request's commit, likeliest first."""
    pull, merge = (f"refs/{kind}/{name.number}/head" for kind in ("pull", "merge-requests"))
    # A mirror can have both kinds of ref, for different requests of the same number.
    if described:
        return [merge if described.is_merge_request else pull]
    return [merge, pull] if name.is_merge_request else [pull, merge]


@contextlib.contextmanager
def _explaining_failure(name: RequestName, remote: str) -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        raise operational_failure(
            f"could not fetch {name} from {remote}: {failure.message}",
            f"check that `git ls-remote {shell_word(remote)}` works, then try again",
        ) from None


def _not_on_remote(
    bases: Bases, remote: str, name: RequestName, described: ForgeRequest | None
) -> Failure:
    if described:
        message = f"{name} is {described.state}, and {remote} no longer has its commits"
        return Failure(Code.NOT_FOUND, message, "ask its author to push them again")
    hint = "check the number"
    if len(bases.remotes) > 1:
        hint += "; for a request on another remote, give its URL or set worktreed.pullRequestRemote"
    return Failure(Code.NOT_FOUND, f"The remote {remote} has no pull request {name.number}", hint)


async def _infer_base(
    change: ChangeContext, bases: Bases, remote: str, trial_merge: str
) -> str | None:
    """Return the branch into which the forge has made its trial merge, if that is clear."""
    parent = await resolve_commit(change.git, change.repo_location, f"{trial_merge}^1")
    tips = await list_remote_refs(change, remote, f"{LOCAL}*")
    branches = [ref.removeprefix(LOCAL) for ref, commit in tips.items() if commit == parent]
    if len(branches) == 1:
        return branches[0]
    return next((each for each in bases.names() if each in branches), None)


def _default_base(bases: Bases) -> str | None:
    name = next(filter(bases.refs_of, bases.names()), None)
    return bases.split_remote(name)[1] if name else None


def _target(
    change: ChangeContext, bases: Bases, remote: str, given: str | None, requested: str | None
) -> str | None:
    """Return the name of the branch that the worktree is measured against."""
    if given is not None:
        if bases.refs_of(given):
            return given
        hint = "for a pull request, --base names the branch that it will land on"
        raise Failure(Code.BASE_NOT_FOUND, f"Base '{given}' not found", hint)
    if requested and not bases.refs_of(f"{remote}/{requested}"):
        change.warn(f"the request's base, {requested}, is not on {remote}, so the default is used")
        requested = None
    if not (branch := requested or _default_base(bases)):
        return None
    is_usual_remote = bases.remote_of(branch) == remote
    return (
        branch
        if is_usual_remote or not bases.refs_of(f"{remote}/{branch}")
        else f"{remote}/{branch}"
    )


async def _upstream(
    change: ChangeContext,
    bases: Bases,
    remote: str,
    source: _Source,
    described: ForgeRequest | None,
) -> tuple[dict[str, str], str | None]:
    """Return the settings by which `git pull` follows the request, and the command that pushes."""
    if not source.ref:
        return {}, None
    address, command = address_of(bases.config, remote), None
    if described and described.is_open and await names.is_branch_name(change.git, described.branch):
        destination = None if described.is_from_fork else remote
        if address and described.is_from_fork and described.head_project:
            url = address.url_of(described.head_project)
            known = (address_of(bases.config, each) for each in bases.remotes)
            is_users_fork = any(
                a and a.project.path == described.head_project.lower() for a in known
            )
            destination = url if described.maintainers_can_push or is_users_fork else None
        if destination:
            command = f"git push {shell_word(destination)} {shell_word(f'HEAD:{described.branch}')}"
    return {"remote": remote, "merge": source.ref}, command
