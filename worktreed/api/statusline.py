"""Declares `statusline`, which sums up a checkout in one line for a shell's prompt or for tmux."""

from typing import Annotated, Literal

import msgspec

from worktreed.api.method import QueryParams, method
from worktreed.api.request_context import RequestContext
from worktreed.base.wire import about
from worktreed.status.statusline import Statusline, read_statusline
from worktreed.status.statusline_template import (
    DEFAULT_TEMPLATE,
    escape_for_tmux,
    fill_template,
    parse_template,
)

# This is enough for the cache to take in an edit, and too short for a person to notice.
DEFAULT_WAIT_S = 0.05
MAX_WAIT_S = 60


class StatuslineParams(QueryParams):
    """The params of `statusline`."""

    format: Annotated[str, about("The template of the line.")] = DEFAULT_TEMPLATE
    escape: Annotated[
        Literal["tmux"] | None,
        about("The program for which the values in the line are escaped, or null for none."),
    ] = None
    wait: Annotated[
        Annotated[float, msgspec.Meta(ge=0, le=MAX_WAIT_S)] | None,
        about(
            "The most seconds to wait for values that are not cached. Null means 0.05, or 60 with "
            "`fresh`."
        ),
    ] = None

    def __post_init__(self) -> None:
        QueryParams.__post_init__(self)
        parse_template(self.format)


@method("statusline")
async def statusline(context: RequestContext, params: StatuslineParams) -> Statusline:
    """Sum up a checkout in one line, without waiting for a cold cache."""
    # Skip `context.open`, which registers the repository. A prompt is shown in every repository
    # that the person passes through.
    repo = await context.repo_source.open(
        await context.git(), params.path, fresh=params.fresh, in_passing=True
    )
    default_wait_s = MAX_WAIT_S if params.fresh else DEFAULT_WAIT_S
    result = await read_statusline(repo, default_wait_s if params.wait is None else params.wait)
    escape = escape_for_tmux if params.escape else str
    result.line = fill_template(params.format, result.template_values(), escape)
    return result
