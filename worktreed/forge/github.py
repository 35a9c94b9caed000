"""Writes the one GraphQL query that asks GitHub about a repository's requests, and reads the reply.

`gh pr list` would not do. It gives only the newest requests, among which a busy project's list may
have none of the user's, and it does not show a workflow that waits for approval.
"""

from datetime import datetime
from typing import Any

import msgspec

from worktreed.base.wire import Model
from worktreed.forge.replies import (
    Checks,
    CommitId,
    ForgeRequest,
    Page,
    ProjectPath,
    Query,
    Question,
    Reply,
    RequestState,
    Review,
    seconds_since_epoch,
    web_url,
)

# GitHub charges a query by the number of lists that it could return, so this is kept small.
_REQUESTS_FOR_EACH_BRANCH = 10
_FRAGMENT = """
fragment request on PullRequest {
  number url state isDraft reviewDecision closedAt mergeCommit { oid }
  baseRefName headRefName headRefOid isCrossRepository maintainerCanModify
  headRepository { nameWithOwner }
  commits(last: 1) { nodes { commit {
    statusCheckRollup { state }
    checkSuites(last: 100) { nodes { status conclusion } }
  } } }
}"""
_STATES = {"OPEN": RequestState.OPEN, "MERGED": RequestState.MERGED, "CLOSED": RequestState.CLOSED}
_CHECKS = {
    "SUCCESS": Checks.PASSED,
    "FAILURE": Checks.FAILED,
    "ERROR": Checks.FAILED,
    "PENDING": Checks.PENDING,
    "EXPECTED": Checks.PENDING,
}
_REVIEWS = {
    "APPROVED": Review.APPROVED,
    "CHANGES_REQUESTED": Review.CHANGES_REQUESTED,
    "REVIEW_REQUIRED": Review.REQUIRED,
}


class _Rollup(Model):
    state: str


class _Suite(Model):
    status: str
    conclusion: str | None


class _Commit(Model):
    status_check_rollup: _Rollup | None
    check_suites: Page[_Suite | None] | None


class _RequestCommit(Model):
    commit: _Commit


class _MergeCommit(Model):
    oid: CommitId


class _Repository(Model):
    name_with_owner: ProjectPath


class _Request(Model):
    number: int
    url: str
    state: str
    is_draft: bool
    review_decision: str | None
    closed_at: datetime | None
    merge_commit: _MergeCommit | None
    base_ref_name: str
    head_ref_name: str
    head_ref_oid: CommitId
    is_cross_repository: bool
    maintainer_can_modify: bool
    head_repository: _Repository | None
    commits: Page[_RequestCommit | None]


def write_query(path: str, question: Question) -> Query:
    owner, _, name = path.partition("/")
    branches = {f"branch{index}": each for index, each in enumerate(sorted(question.branches))}
    parts = [
        f"number{number}: pullRequest(number: {number}) {{ ...request }}"
        for number in sorted(question.numbers)
    ]
    parts += [
        f"{alias}: pullRequests(headRefName: ${alias}, first: {_REQUESTS_FOR_EACH_BRANCH}, "
        "orderBy: {field: CREATED_AT, direction: DESC}) "
        "{ pageInfo { hasNextPage } nodes { ...request } }"
        for alias in branches
    ]
    variables: dict[str, object] = {"owner": owner, "name": name, **branches}
    declared = ", ".join(f"${each}: String!" for each in variables)
    project = f"project: repository(owner: $owner, name: $name) {{ {' '.join(parts)} }}"
    return Query(f"query({declared}) {{ {project} }}{_FRAGMENT}", variables)


def read_reply(project: dict[str, Any], question: Question) -> Reply:
    """Raise ValueError or KeyError if the reply does not fit the query."""
    found = [msgspec.convert(project[f"number{n}"], _Request | None) for n in question.numbers]
    cut_short = []
    for index, branch in enumerate(sorted(question.branches)):
        page = msgspec.convert(project[f"branch{index}"], Page[_Request])
        found += page.nodes
        if page.page_info.has_next_page:
            cut_short.append(branch)
    return Reply([_describe(request) for request in found if request], cut_short)


def _describe(request: _Request) -> ForgeRequest:
    state = _STATES[request.state]
    return ForgeRequest(
        number=request.number,
        is_merge_request=False,
        url=web_url(request.url),
        state=RequestState.DRAFT if request.is_draft and state is RequestState.OPEN else state,
        checks=_checks(request),
        review=_REVIEWS.get(request.review_decision or ""),
        branch=request.head_ref_name,
        head=request.head_ref_oid,
        base=request.base_ref_name,
        is_from_fork=request.is_cross_repository,
        head_project=request.head_repository.name_with_owner if request.head_repository else None,
        maintainers_can_push=request.maintainer_can_modify,
        merge_commit=request.merge_commit.oid if request.merge_commit else None,
        ended_at=seconds_since_epoch(request.closed_at),
    )


def _checks(request: _Request) -> Checks | None:
    if not request.commits.nodes:
        return None
    # What the login may not read is null in the reply.
    if (last := request.commits.nodes[-1]) is None:
        return Checks.UNKNOWN
    rollup, suites = last.commit.status_check_rollup, last.commit.check_suites
    combined = _CHECKS.get(rollup.state, Checks.UNKNOWN) if rollup else None
    if combined is Checks.FAILED:
        return combined
    if suites is None or None in suites.nodes:
        return Checks.UNKNOWN
    # A workflow that waits for approval has no runs yet, so the combined state leaves it out.
    for suite in filter(None, suites.nodes):
        if suite.conclusion == "ACTION_REQUIRED" or suite.status == "WAITING":
            return Checks.NEEDS_APPROVAL
    return combined
