"""This module creates an inert git directory: a `.git` folder in which no git command works.

The folder has two uses. First, a process whose working directory was moved into the trash may still
run git, and the folder stops git's upward search before it finds the real repository. Second,
`git clean` takes the folder for a repository, and so spares any directory that contains it or whose
`.git` file points at it.
"""

import os

from worktreed.base.atomic_write import write_own_file

# git refuses to use a repository that has an unknown extension, and prints the extension's name.
# The name here is therefore our message to the user.
_CONFIG = b"""\
[core]
\trepositoryFormatVersion = 1
[extensions "not a git repository: this worktree is in the trash; see worktreectl"]
\tundo = true
"""


def make_inert_git_dir(folder: str) -> None:
    """Create `.git` in `folder`. This does blocking I/O, so call it in a thread."""
    for name in ("objects", "refs"):
        os.makedirs(f"{folder}/.git/{name}", exist_ok=True)
    write_own_file(f"{folder}/.git/config", _CONFIG, durable=False)
    write_own_file(f"{folder}/.git/HEAD", b"ref: refs/heads/none\n", durable=False)
