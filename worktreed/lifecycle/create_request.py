"""What a create is asked for."""

from dataclasses import dataclass

from worktreed.lifecycle.start_point import Start
from worktreed.store.state import SetupTerms


@dataclass(frozen=True, slots=True)
class Order:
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
    start: Start | None = None
    setup: SetupTerms | None = None
