"""A `.git` folder in which no git command works. Blocks.

It stops git's search upward, for a process that was carried into the trash. `git clean` takes it
for a repository, and so spares the folder that has it or points at it.
"""

import os

from worktreed.base.atomic_write import write_own_file

# git refuses a repository with an extension that it does not know, and prints the extension's name.
_CONFIG = b"""\
[core]
\trepositoryFormatVersion = 1
[extensions "not a git repository: this worktree is in the trash; see worktreectl"]
\tundo = true
"""


def make_dead_end(folder: str) -> None:
    for name in ("objects", "refs"):
        os.makedirs(f"{folder}/.git/{name}", exist_ok=True)
    write_own_file(f"{folder}/.git/config", _CONFIG, durable=False)
    write_own_file(f"{folder}/.git/HEAD", b"ref: refs/heads/none\n", durable=False)
