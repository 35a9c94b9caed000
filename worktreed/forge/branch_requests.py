"""Finds the pull request of each worktree's branch, with one question to the forge for them all.

A branch's name is not enough to go by. A fork can have a branch of the same name, and a name can be
used again after its request was merged. So a request must also come from a repository that the
branch is pushed to, and one that has ended must have the branch's commits.
"""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated

from worktreed.base.errors import Failure, describe
from worktreed.base.tasks import map_concurrently
from worktreed.base.wire import Model, about
from worktreed.forge.answer_cache import Answer, Lookup
from worktreed.forge.programs import Login
from worktreed.forge.replies import Checks, ForgeRequest, Question, RequestState, Review
from worktreed.git.history import is_on_mainline
from worktreed.git.refs import LOCAL, REMOTE
from worktreed.git.runner import GitFailure
from worktreed.git.worktrees import Worktree
from worktreed.store.state import WorktreeRecord, records_of
from worktreed.tracking import cache_topics
from worktreed.tracking.repo import Repo
from worktreed.worktrees import settings
from worktreed.worktrees.ancestry import merge_bases
from worktreed.worktrees.bases import Bases, bases_of
from worktreed.worktrees.pull_request_worktrees import request_in
from worktreed.worktrees.remote_projects import RemoteAddress, address_of, request_remote
from worktreed.worktrees.targets import start_of

# A forge gives up on a query that takes too long.
MAX_BRANCHES = 100
_NOT_ANSWERED = "the forge has not answered yet"


class PullRequest(Model):
    """The pull request of a worktree's branch."""

    number: Annotated[
        int | None, about("The request's number. It can be null only if `state` is `unknown`.")
    ]
    url: Annotated[str | None, about("The address of the request's page, or null if unknown.")]
    state: Annotated[RequestState, about("Whether the request is open, a draft, merged or closed.")]
    checks: Annotated[
        Checks | None,
        about("The result of the checks on the request's last commit, or null if there are none."),
    ]
    review: Annotated[
        Review | None, about("The reviewers' decision, or null if none is given or needed.")
    ]
    reason: Annotated[
        str | None, about("Why the lookup failed, or null unless `state` is `unknown`.")
    ] = None


@dataclass(frozen=True, slots=True)
class BranchRequests:
    """The pull requests of a repository's worktrees."""

    # A worktree that has no request is left out. The keys are git directories.
    by_git_dir: dict[str, PullRequest] = field(default_factory=dict)
    # If a request was merged at exactly a worktree's commit, this has the ref of the base that
    # holds the merge. Each key is the worktree's git directory with that commit.
    merged_into: dict[tuple[str, str | None], str] = field(default_factory=dict)

    def merged_ref_of(self, worktree: Worktree) -> str | None:
        return self.merged_into.get((worktree.git_dir, worktree.head))

    def problems(self) -> list[str]:
        reasons = dict.fromkeys(each.reason for each in self.by_git_dir.values() if each.reason)
        return [f"Pull requests are unknown: {each}" for each in reasons if each != _NOT_ANSWERED]


# This stands for a repository whose requests were not asked for.
NO_REQUESTS = BranchRequests()


@dataclass(frozen=True, slots=True)
class _Wanted:
    """How to recognise a worktree's request: by its number if that is known, or else by name."""

    worktree: Worktree
    branch: str | None
    remote: str | None = None
    number: int | None = None
    names: frozenset[str] = frozenset()

    @property
    def question(self) -> Question:
        return Question(frozenset([self.number] if self.number else []), self.names)

    def unknown(self, reason: str) -> PullRequest:
        return PullRequest(self.number, None, RequestState.UNKNOWN, None, None, reason)


async def wants_requests(repo: Repo, asked: bool | None) -> bool:
    """Return whether to look requests up. If `asked` is None, the setting decides."""
    return settings.PULL_REQUESTS.read_or(await repo.config(), False) if asked is None else asked


async def read_branch_requests(
    repo: Repo, login: Login, ask: Callable[[Lookup], Awaitable[Answer]]
) -> BranchRequests:
    """Return each worktree's request. If the lookup fails, the requests' state is `unknown`."""
    bases, records = await bases_of(repo), await _readable_records(repo)
    candidates = (_wanted(bases, records, each) for each in await repo.worktrees())
    found, everyone = BranchRequests(), [each for each in candidates if each]
    if not (everyone and bases.remotes):
        return found
    try:
        remote = request_remote(bases) or ""
        problem = f"the remote {remote} is on neither GitHub nor GitLab"
        address = address_of(bases.config, remote)
    except Failure as failure:
        remote, problem, address = "", failure.message, None
    asked: list[_Wanted] = []
    for wanted in everyone:
        if address and wanted.remote not in (None, remote):
            reason = f"a request is on {wanted.remote}, and only {remote} is asked"
        elif address and len(asked) >= MAX_BRANCHES:
            reason = f"only the first {MAX_BRANCHES} worktrees are looked up"
        elif address:
            asked.append(wanted)
            continue
        else:
            reason = problem
        found.by_git_dir[wanted.worktree.git_dir] = wanted.unknown(reason)
    if not (address and asked):
        return found
    question = Question(
        frozenset(each.number for each in asked if each.number),
        frozenset(name for each in asked for name in each.names),
    )
    timeout_s = repo.git.tuning.forge_timeout
    answer = await ask(Lookup(repo.here.common_dir, login, address, question, timeout_s))
    matcher = _Matcher(repo, bases, remote, address, answer, found)
    await map_concurrently(matcher.add, asked)
    return found


async def _readable_records(repo: Repo) -> Mapping[str, WorktreeRecord]:
    try:
        return await records_of(repo)
    except Failure:
        # The listing reports a damaged store.
        return {}


def _wanted(
    bases: Bases, records: Mapping[str, WorktreeRecord], worktree: Worktree
) -> _Wanted | None:
    if worktree.bare or not worktree.head:
        return None
    branch = worktree.branch or worktree.returns_to
    if known := request_in(bases.config, worktree, records.get(worktree.token or "")):
        return _Wanted(worktree, branch, *known)
    # A name that is not UTF-8 cannot be sent, and would spoil the question for the other branches.
    if branch is None or bases.is_long_lived(branch) or not branch.isprintable():
        return None
    names = {branch}
    # An upstream of another name is where the branch is pushed, unless it is the branch's parent.
    upstream = (bases.config.get(f"branch.{branch}.merge") or "").removeprefix(LOCAL)
    is_parent = LOCAL + upstream in bases.refs.commits or bases.is_long_lived(upstream)
    if upstream and upstream.isprintable() and not is_parent:
        names.add(upstream)
    return _Wanted(worktree, branch, names=frozenset(names))


@dataclass(frozen=True, slots=True)
class _Matcher:
    """Picks each worktree's request from the forge's answer, and adds it to `found`."""

    repo: Repo
    bases: Bases
    remote: str
    address: RemoteAddress
    answer: Answer
    found: BranchRequests

    async def add(self, wanted: _Wanted) -> None:
        try:
            entry = await self._entry(wanted)
        except (Failure, OSError) as error:
            entry = wanted.unknown(describe(error))
        if entry:
            self.found.by_git_dir[wanted.worktree.git_dir] = entry

    async def _entry(self, wanted: _Wanted) -> PullRequest | None:
        reply, worktree = self.answer.reply, wanted.worktree
        if reply is None or not self.answer.question.covers(wanted.question):
            return wanted.unknown(self.answer.problem or _NOT_ANSWERED)
        candidates = [each for each in reply.requests if self._comes_from(wanted, each)]
        candidates.sort(
            key=lambda each: (
                each.is_open,
                each.branch == wanted.branch,
                each.head == worktree.head,
                each.state is RequestState.MERGED,
                each.number,
            ),
            reverse=True,
        )
        for request in candidates:
            if wanted.number or request.is_open or await self._has_same_work(wanted, request):
                if request.head == worktree.head and (
                    base := await self._merged_into(wanted, request)
                ):
                    self.found.merged_into[worktree.git_dir, worktree.head] = base
                return PullRequest(
                    request.number, request.url, request.state, request.checks, request.review
                )
        if wanted.number:
            return wanted.unknown(f"{self.address.project} has no request {wanted.number}")
        if wanted.names.intersection(reply.cut_short):
            return wanted.unknown("the forge has more requests from a branch's name than it lists")
        return None

    def _comes_from(self, wanted: _Wanted, request: ForgeRequest) -> bool:
        if wanted.number:
            return request.number == wanted.number
        if request.branch not in wanted.names:
            return False
        config, branch = self.bases.config, wanted.branch
        remotes = {config.get(f"branch.{branch}.pushRemote") or config.get("remote.pushDefault")}
        if config.get(f"branch.{branch}.merge") == LOCAL + request.branch:
            remotes.add(config.get(f"branch.{branch}.remote"))
        if not any(remotes):
            # A push without `--set-upstream` leaves no setting behind.
            remotes.add(self.bases.remotes[0])
            remotes.update(
                each
                for each in self.bases.remotes
                if self.bases.refs.commits.get(f"{REMOTE}{each}/{branch}") == wanted.worktree.head
            )
        # A renamed project keeps its old path in people's remotes, so the forge's word counts.
        path = (
            (request.head_project or "").lower()
            if request.is_from_fork
            else self.address.project.path
        )
        addresses = (address_of(config, each) for each in remotes if each)
        return any(each and each.project.path == path for each in addresses)

    async def _has_same_work(self, wanted: _Wanted, request: ForgeRequest) -> bool:
        """Return whether a request that has ended was for this branch, and not for a namesake."""
        repo, tip = self.repo, wanted.worktree.head or ""
        start = await start_of(repo, self.bases, wanted.branch)
        base_tips = self._refs_of(wanted, request).values()
        shared = await self._merge_bases(tip, request.head) if request.head else None
        if shared is None:
            # The request's last commit was never fetched, which leaves only the times to go by.
            return start.has_own_commit and start.time <= (request.ended_at or 0)
        if not shared:
            return False
        if shared != (tip,):
            return not base_tips or await merge_bases(repo, shared[0], *base_tips) != (shared[0],)
        # The request has all of the branch's commits, but that is also true of a new branch that
        # has just started from the base.
        for base_tip in () if start.has_own_commit else base_tips:
            if await repo.cached_by_topics(
                cache_topics.HISTORY, is_on_mainline, repo.here.repo_location, tip, base_tip
            ):
                return False
        return True

    def _refs_of(self, wanted: _Wanted, request: ForgeRequest) -> dict[str, str]:
        """Return the commit of each ref of the request's base, and of the repository's bases."""
        own = self.bases.refs_of(f"{self.remote}/{request.base}")
        refs = {**{ref: self.bases.refs.commits[ref] for ref in own}, **self.bases.merge_targets()}
        # A fork's request can be from a branch to one of the same name.
        return {ref: commit for ref, commit in refs.items() if ref != f"{LOCAL}{wanted.branch}"}

    async def _merged_into(self, wanted: _Wanted, request: ForgeRequest) -> str | None:
        """Return the ref of a base that has the request's merge commit, if one has."""
        if request.state is RequestState.MERGED and (commit := request.merge_commit):
            for ref, base_tip in self._refs_of(wanted, request).items():
                if await self._merge_bases(commit, base_tip) == (commit,):
                    return ref
        return None

    async def _merge_bases(self, one: str, other: str) -> tuple[str, ...] | None:
        """Return None if either commit has not been fetched."""
        try:
            return await merge_bases(self.repo, one, other)
        except GitFailure:
            return None
