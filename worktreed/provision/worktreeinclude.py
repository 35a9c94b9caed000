"""Lists the files that `.worktreeinclude` selects for copying into each new worktree.

That file is at the root of the source checkout (normally the main one), and has the syntax of
`.gitignore`. It selects the files that match its patterns and that git also ignores.
"""

import os
import re

from worktreed.base.tasks import read_in_thread
from worktreed.git.index import TrackedPaths, ignored_among
from worktreed.git.location import Location
from worktreed.git.runner import Git, split_nul
from worktreed.git.sandbox_placeholders import is_placeholder_on_disk
from worktreed.worktrees.yaml_file import invalid, read_limited

INCLUDE_NAME = ".worktreeinclude"
# These folders are searched only if `.worktreeinclude` mentions them by name. A plain pattern such
# as `.env` is not meant for the packages inside them, and they are slow to search.
_SKIPPED_UNLESS_NAMED = ("node_modules", ".venv", "venv")


async def included_files(git: Git, checkout: Location) -> list[str]:
    file = f"{checkout.require_root()}/{INCLUDE_NAME}"
    if not os.path.lexists(file):
        return []
    patterns = await read_in_thread(read_limited, file)
    if b"\0" in patterns:
        raise invalid(file, "it is not UTF-8 text, and git could not read it", "save it as UTF-8")
    if re.search(rb"\r[^\r\n]", patterns):
        raise invalid(
            file,
            "its lines end in CR alone, which git does not read",
            "save it with LF line endings",
        )
    exclusions = [
        f":(exclude,glob)**/{name}/**"
        for name in _SKIPPED_UNLESS_NAMED
        if name.encode() not in patterns
    ]
    listed = await git.read(
        checkout,
        "ls-files",
        "-z",
        "--others",
        "--ignored",
        f"--exclude-from={file}",
        "--",
        *exclusions,
    )
    # A path that ends in a slash is a repository or a worktree of its own.
    matching = [path for path in split_nul(listed.stdout) if not path.endswith("/")]
    ignored = await ignored_among(git, checkout, matching, TrackedPaths())
    root = checkout.require_root()
    return await read_in_thread(
        lambda: [p for p in matching if p in ignored and not is_placeholder_on_disk(root, p)]
    )
