"""Describes where a tool call would work, which is what moves a session and makes files its own."""

from dataclasses import dataclass, field


@dataclass(slots=True)
class Footprint:
    """What one shell command or file edit would write. All paths are absolute.

    A call that only reads has an empty footprint.
    """

    # In these directories the call runs a program that may change files which it does not name.
    work_directories: list[str] = field(default_factory=list)
    # The call names these files and folders, and would create, change or delete them.
    written_paths: list[str] = field(default_factory=list)
    makes_checkouts: bool = False
    pushes_stash: bool = False

    def __bool__(self) -> bool:
        writes = self.work_directories or self.written_paths
        return bool(writes or self.makes_checkouts or self.pushes_stash)
