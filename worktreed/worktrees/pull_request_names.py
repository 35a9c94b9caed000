"""Reads the names by which a user asks for a pull request: `pr:42`, `mr:42`, or its URL.

A forge is a site that hosts pull requests, such as GitHub or GitLab. GitLab's merge requests are
called pull requests here too. Everything in this module is pure.
"""

import re
from dataclasses import dataclass

from worktreed.base.errors import Code, Failure

# A forge's API takes a number of 32 bits.
_NUMBER = r"0*(?P<number>[1-9][0-9]{0,8})"
_SHORT_NAME = re.compile(rf"(?P<kind>pr|mr):[#!]?{_NUMBER}", re.IGNORECASE)
_URL = re.compile(
    r"https?://(?:[^/@\s]*@)?(?P<host>[^/:@\s]+)(?::[0-9]+)?/(?P<path>[^\s?#]+?/[^\s?#]+?)"
    rf"/(?:-/)?(?P<kind>pull|pulls|merge_requests)/{_NUMBER}(?:[/?#.]\S*)?",
    re.IGNORECASE,
)
_MEANT_AS_REQUEST = re.compile(r"(?:pr|mr):|https?://", re.IGNORECASE)
_MAX_LENGTH = 1000


@dataclass(frozen=True, slots=True)
class Project:
    """A repository on a forge. Both parts are in lower case, because forges ignore case."""

    host: str
    # An example is `owner/name`. GitLab's groups can be nested, which gives more parts.
    path: str

    def __str__(self) -> str:
        return f"{self.host}/{self.path}"


@dataclass(frozen=True, slots=True)
class RequestName:
    """A pull request, as the user named it."""

    number: int
    # This is true if the user used GitLab's word.
    is_merge_request: bool = False
    # Only a URL names the project.
    project: Project | None = None

    def __str__(self) -> str:
        return f"{'mr' if self.is_merge_request else 'pr'}:{self.number}"


def parse_request_name(text: str) -> RequestName | None:
    """Return the pull request that `text` names, or None if it is some other kind of name.

    No branch can have a colon in its name. So a text that only starts like a request's name is a
    mistake, which raises INVALID_NAME.
    """
    if not _MEANT_AS_REQUEST.match(text):
        return None
    if len(text) <= _MAX_LENGTH:
        if match := _SHORT_NAME.fullmatch(text):
            return RequestName(int(match["number"]), match["kind"].lower() == "mr")
        if match := _URL.fullmatch(text):
            project = Project(match["host"].lower().removeprefix("www."), match["path"].lower())
            return RequestName(int(match["number"]), "_" in match["kind"], project)
    raise Failure(
        Code.INVALID_NAME,
        f"'{text[:_MAX_LENGTH]}' is not a valid name for a pull request",
        "give its number, as in pr:42 or mr:42, or the URL of its page",
    )
