"""Other sessions that have claimed this checkout."""

from worktreed.agents.markers import Marker
from worktreed.verdict.context import Finding, VerdictContext


class Markers(Finding):
    others: list[Marker] = []
    stale: list[str] = []


async def look(scene: VerdictContext) -> Markers:
    markers = await scene.read(lambda: scene.markers)
    return Markers(
        others=[marker for marker in markers if marker.live and not marker.own],
        stale=[marker.file for marker in markers if not marker.live],
    )
