"""What a create is asked for."""

from dataclasses import dataclass

from worktreed.lifecycle.start_point import StartPoint
from worktreed.store.state import SetupOptions


@dataclass(frozen=True, slots=True)
class CreateRequest:
    branch: str
    id: str
    base: str | None = None
    owner: str | None = None
    # No network at all, not even for submodules.
    offline: bool = False
    fetches: bool = True
    # In the main checkout, in place of the usual root.
    folder: str | None = None
    # In place of a base.
    start: StartPoint | None = None
    setup: SetupOptions | None = None
