"""Finds the TCP ports on which the processes in each worktree listen."""

from typing import Annotated

from worktreed.base.wire import Model, about


class Port(Model):
    """A TCP port that belongs to a worktree."""

    name: Annotated[str | None, about("The port's name, or null if it has none.")]
    port: Annotated[int, about("The port's number.")]
    listening: Annotated[bool, about("True if a process in the worktree listens on the port.")]
