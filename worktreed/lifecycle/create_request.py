"""This module defines the parameters of a create, which create.py carries out."""

from dataclasses import dataclass

from worktreed.lifecycle.carry_plan import CarryPlan
from worktreed.lifecycle.start_point import StartPoint
from worktreed.store.state import SetupOptions


@dataclass(frozen=True, slots=True)
class CreateRequest:
    """The worktree that a caller wants created."""

    branch: str
    # The id becomes the name of the worktree's folder.
    id: str
    base: str | None = None
    owner: str | None = None
    # If this is true, the create uses no network at all, not even for submodules.
    offline: bool = False
    # If this is false, the base and the branch are not fetched first.
    fetch_refs_first: bool = True
    # If set, the worktree goes in this folder of the main checkout, instead of in `worktreed.root`.
    folder: str | None = None
    # If set, the worktree starts here, and `base` is not used to choose a start point.
    start: StartPoint | None = None
    setup: SetupOptions | None = None
    # If Claude Code's WorktreeCreate hook wants the worktree, this is the name that it asked for.
    claude_name: str | None = None
    # If set, these uncommitted changes are moved into the worktree.
    carry: CarryPlan | None = None
