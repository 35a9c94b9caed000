"""Defines what a forge is asked and what it replies, in terms that are the same for every forge."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Generic, TypeVar

import msgspec

from worktreed.base.wire import Model

Node = TypeVar("Node")

# These values reach git's command line and its configuration, so any other form is refused.
CommitId = Annotated[str, msgspec.Meta(pattern=r"\A(?:[0-9a-f]{40}|[0-9a-f]{64})\Z")]
ProjectPath = Annotated[str, msgspec.Meta(pattern=r"\A[\w.-]+(?:/[\w.-]+)+\Z")]


class RequestState(StrEnum):
    """The state of a pull request. It is `unknown` if the lookup failed."""

    OPEN = "open"
    DRAFT = "draft"
    MERGED = "merged"
    CLOSED = "closed"
    UNKNOWN = "unknown"


class Checks(StrEnum):
    """The combined result of a pull request's checks.

    `needs_approval` means that a check will not run until a person lets it.
    """

    PASSED = "passed"
    FAILED = "failed"
    PENDING = "pending"
    NEEDS_APPROVAL = "needs_approval"
    UNKNOWN = "unknown"


class Review(StrEnum):
    """What the reviewers of a pull request have decided."""

    APPROVED = "approved"
    CHANGES_REQUESTED = "changes_requested"
    REQUIRED = "required"


class ForgeRequest(Model, kw_only=True):
    """One pull request, as the forge describes it."""

    number: int
    is_merge_request: bool
    url: str | None
    state: RequestState
    checks: Checks | None
    review: Review | None
    branch: str
    head: CommitId | None
    base: str
    is_from_fork: bool
    # This is the path of the project that has the branch. It is None if a fork has been deleted.
    head_project: ProjectPath | None
    maintainers_can_push: bool
    merge_commit: CommitId | None
    # This is when the request was merged or closed, in seconds since the epoch.
    ended_at: float | None

    @property
    def is_open(self) -> bool:
        return self.state in (RequestState.OPEN, RequestState.DRAFT)


class Question(Model):
    """The requests that are wanted: those with these numbers, and those from these branches."""

    numbers: frozenset[int] = frozenset()
    branches: frozenset[str] = frozenset()

    def __len__(self) -> int:
        return len(self.numbers) + len(self.branches)

    def covers(self, other: "Question") -> bool:
        return self.numbers >= other.numbers and self.branches >= other.branches


class Reply(Model):
    """A forge's reply to a question."""

    requests: list[ForgeRequest]
    # These branch names have more requests than the forge has listed.
    cut_short: list[str]


@dataclass(frozen=True, slots=True)
class Query:
    """The body of a GraphQL request. Names travel as variables, and never in the query's text."""

    query: str
    variables: dict[str, object]


class PageInfo(Model):
    has_next_page: bool = False


class Page(Model, Generic[Node]):
    """A list in a GraphQL reply."""

    nodes: list[Node]
    page_info: PageInfo = msgspec.field(default_factory=PageInfo)


def web_url(text: str | None) -> str | None:
    """Return the text if a client may safely offer it as a link."""
    is_link = text and text.startswith(("https://", "http://")) and text.isprintable()
    return text if is_link else None


def seconds_since_epoch(moment: datetime | None) -> float | None:
    return moment.timestamp() if moment else None
