"""This module defines the parameters of a create, which create.py carries out."""

from dataclasses import dataclass, field

from worktreed.lifecycle.carry_plan import CarryPlan
from worktreed.lifecycle.start_point import StartPoint
from worktreed.store.state import CheckedOutRequest, SetupOptions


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
    pull_request: CheckedOutRequest | None = None
    # These go into the branch's section of git's configuration, unless it has those keys already.
    branch_settings: dict[str, str] = field(default_factory=dict)
    # If this is false, no hook runs and no submodule is fetched, since the files could steer them.
    trusts_files: bool = True
    # If Claude Code's WorktreeCreate hook wants the worktree, this is the name that it asked for.
    claude_name: str | None = None
    # If set, these uncommitted changes are moved into the worktree.
    carry: CarryPlan | None = None
