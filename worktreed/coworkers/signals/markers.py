"""Other sessions that have claimed this checkout."""

from worktreed.coworkers.markers import Marker
from worktreed.coworkers.scene import Finding, Scene


class Markers(Finding):
    others: list[Marker] = []
    stale: list[str] = []


async def look(scene: Scene) -> Markers:
    markers = await scene.read(lambda: scene.markers)
    return Markers(
        others=[marker for marker in markers if marker.live and not marker.own],
        stale=[marker.file for marker in markers if not marker.live],
    )
