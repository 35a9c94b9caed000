"""The signal that reports other processes' claims on this checkout."""

from typing import Annotated

from worktreed.base.wire import Model, about
from worktreed.verdict.context import SignalResult, VerdictContext


class Marker(Model):
    """The file that records one claim."""

    pid: Annotated[int, about("The pid of the process that made the claim.")]
    file: Annotated[str, about("The path of the marker file.")]
    contents: Annotated[str, about("The file's text; empty if it cannot be read.")]
    live: Annotated[bool, about("Whether the process still runs; always true in `others`.")]
    own: Annotated[bool, about("Whether it is the caller's claim; always false in `others`.")]


class Markers(SignalResult):
    """The claims on the checkout, apart from the caller's own."""

    others: Annotated[list[Marker], about("The live claims of other processes.")] = []
    stale: Annotated[list[str], about("The marker files of processes that have ended.")] = []


async def read(context: VerdictContext) -> Markers:
    present, caller = await context.presence()
    return Markers(
        others=[
            Marker(claim.pid, claim.file, claim.contents, live=True, own=False)
            for claim in present.other_claims(caller)
        ],
        stale=[claim.file for claim in present.stale_claims(caller)],
    )
