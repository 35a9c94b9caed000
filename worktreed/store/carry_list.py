"""A carry list names the paths that `create --carry` has copied into a new worktree.

The list is a file in that worktree's git directory, and is written once the copy is whole and on
disk. Until the file exists, the source checkout has not been touched, and an interrupted carry is
taken back. Once it exists, an interrupted carry is finished. Snapshots read the list too, to tell
carried work from lost work. Every function here does blocking I/O.
"""

import os

from worktreed.base.atomic_write import sync_to_disk, write_own_file
from worktreed.base.errors import operational_failure
from worktreed.base.paths import read_text
from worktreed.base.wire import Model, to_json
from worktreed.git.location import Location
from worktreed.store.formats import parse_versioned

FORMAT = 1
_FILE_NAME = "worktreed-carried.json"
_MAX_BYTES = 1 << 30


class CarryList(Model, kw_only=True):
    """What one carry takes out of its source checkout. Paths start at the checkout's root."""

    format: int = FORMAT
    # This is the `source_name` of the checkout that the changes come from.
    source: str
    # After the carry has ended, only the paths that did leave the source are listed.
    paths: list[str]
    # These are the paths that git did not track.
    untracked: list[str]
    # The caller's shell is in this folder, which is therefore kept even if it becomes empty.
    caller_folder: str
    ended_at: float | None = None


def source_name(checkout: Location) -> str:
    """Return a name for the checkout that stays the same if it or the repository is moved."""
    return os.path.relpath(checkout.git_dir, checkout.common_dir)


def has_carry_list(git_dir: str) -> bool:
    return os.path.exists(f"{git_dir}/{_FILE_NAME}")


def read_carry_list(git_dir: str) -> CarryList | None:
    if (text := read_text(file := f"{git_dir}/{_FILE_NAME}", _MAX_BYTES)) is None:
        return None
    try:
        return parse_versioned(file, text, CarryList, FORMAT)
    except ValueError as error:
        raise operational_failure(f"{file} is damaged: {error}", "move it aside") from None


def write_carry_list(git_dir: str, carry_list: CarryList) -> None:
    write_own_file(f"{git_dir}/{_FILE_NAME}", to_json(carry_list).encode())
    sync_to_disk(git_dir)
