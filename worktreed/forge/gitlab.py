"""Writes the one GraphQL query that asks GitLab about a project's requests, and reads the reply.

`glab mr list` would not do, because it leaves out the pipelines.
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

_FRAGMENT = """
fragment request on MergeRequest {
  iid webUrl state draft mergedAt updatedAt mergeCommitSha
  targetBranch sourceBranch diffHeadSha allowCollaboration
  sourceProjectId targetProjectId sourceProject { fullPath }
  headPipeline { status }
  detailedMergeStatus approved approvedBy(first: 1) { nodes { id } }
}"""
_STATES = {
    "opened": RequestState.OPEN,
    # A request is locked while it is being merged.
    "locked": RequestState.OPEN,
    "merged": RequestState.MERGED,
    "closed": RequestState.CLOSED,
}
# Every other status is that of a pipeline that has not ended.
_CHECKS = {
    "SUCCESS": Checks.PASSED,
    "FAILED": Checks.FAILED,
    "CANCELED": Checks.FAILED,
    "CANCELING": Checks.FAILED,
    "MANUAL": Checks.NEEDS_APPROVAL,
    "SKIPPED": None,
}


class _Pipeline(Model):
    status: str


class _Project(Model):
    full_path: ProjectPath


class _Request(Model):
    iid: str
    web_url: str | None
    state: str
    draft: bool
    merged_at: datetime | None
    updated_at: datetime
    merge_commit_sha: CommitId | None
    target_branch: str
    source_branch: str
    diff_head_sha: CommitId | None
    allow_collaboration: bool | None
    source_project_id: int | None
    target_project_id: int
    source_project: _Project | None
    head_pipeline: _Pipeline | None
    detailed_merge_status: str | None
    approved: bool
    approved_by: Page[object] | None


def write_query(path: str, question: Question) -> Query:
    filters = {
        "iids": sorted(map(str, question.numbers)),
        "sourceBranches": sorted(question.branches),
    }
    filters = {name: values for name, values in filters.items() if values}
    parts = (
        f"{name}: mergeRequests({name}: ${name}, first: 100, sort: CREATED_DESC) "
        "{ pageInfo { hasNextPage } nodes { ...request } }"
        for name in filters
    )
    declared = ", ".join(["$path: ID!", *(f"${name}: [String!]" for name in filters)])
    project = f"project(fullPath: $path) {{ {' '.join(parts)} }}"
    return Query(f"query({declared}) {{ {project} }}{_FRAGMENT}", {"path": path, **filters})


def read_reply(project: dict[str, Any], question: Question) -> Reply:
    """Raise ValueError or KeyError if the reply does not fit the query."""
    reply = Reply([], [])
    if question.numbers:
        reply.requests += map(_describe, msgspec.convert(project["iids"], Page[_Request]).nodes)
    if question.branches:
        page = msgspec.convert(project["sourceBranches"], Page[_Request])
        reply.requests += map(_describe, page.nodes)
        if page.page_info.has_next_page:
            reply.cut_short += sorted(question.branches)
    return reply


def _describe(request: _Request) -> ForgeRequest:
    state, pipeline = _STATES[request.state], request.head_pipeline
    is_open = state is RequestState.OPEN
    # A fast-forward merge makes no commit of its own.
    merge_commit = request.merge_commit_sha or request.diff_head_sha
    return ForgeRequest(
        number=int(request.iid),
        is_merge_request=True,
        url=web_url(request.web_url),
        state=RequestState.DRAFT if request.draft and is_open else state,
        checks=_CHECKS.get(pipeline.status, Checks.PENDING) if pipeline else None,
        review=_review(request),
        branch=request.source_branch,
        head=request.diff_head_sha,
        base=request.target_branch,
        is_from_fork=request.source_project_id != request.target_project_id,
        head_project=request.source_project.full_path if request.source_project else None,
        maintainers_can_push=bool(request.allow_collaboration),
        merge_commit=merge_commit if state is RequestState.MERGED else None,
        ended_at=None if is_open else seconds_since_epoch(request.merged_at or request.updated_at),
    )


def _review(request: _Request) -> Review | None:
    if request.detailed_merge_status == "REQUESTED_CHANGES":
        return Review.CHANGES_REQUESTED
    if request.detailed_merge_status == "NOT_APPROVED":
        return Review.REQUIRED
    # A request that needs no approval counts as approved too, although nobody has looked at it.
    has_approver = request.approved_by and request.approved_by.nodes
    return Review.APPROVED if request.approved and has_approver else None
