"""The files that `.worktreeinclude` names: those that match it and that git ignores."""

import os
import re

from worktreed.base.tasks import read_in_thread
from worktreed.git.index import TrackedPaths, ignored_among
from worktreed.git.location import Location
from worktreed.git.runner import Git, records
from worktreed.provision.yaml_file import invalid, read_small

INCLUDE_NAME = ".worktreeinclude"
# A plain `.env` is not meant for the packages in these, and they are slow to search.
_ONLY_BY_NAME = ("node_modules", ".venv", "venv")


async def included_files(git: Git, main: Location) -> list[str]:
    file = f"{main.require_root()}/{INCLUDE_NAME}"
    if not os.path.lexists(file):
        return []
    patterns = await read_in_thread(read_small, file)
    if b"\0" in patterns:
        raise invalid(file, "it is not UTF-8 text, and git could not read it", "save it as UTF-8")
    if re.search(rb"\r[^\r\n]", patterns):
        raise invalid(file, "its lines end in CR alone, which git does not read", "save it with LF")
    passed_over = [
        f":(exclude,glob)**/{name}/**" for name in _ONLY_BY_NAME if name.encode() not in patterns
    ]
    listed = await git.read(
        main,
        "ls-files",
        "-z",
        "--others",
        "--ignored",
        f"--exclude-from={file}",
        "--",
        *passed_over,
    )
    # What ends in a slash is a repository or a worktree of its own.
    matching = [path for path in records(listed.stdout) if not path.endswith("/")]
    ignored = await ignored_among(git, main, matching, TrackedPaths())
    return [path for path in matching if path in ignored]
