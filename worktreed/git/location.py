"""Defines Location, which names a checkout and its git directories."""

import msgspec

from worktreed.base.errors import operational_failure


# The caches are keyed by location, and a Struct hashes and compares far faster than a dataclass.
class Location(msgspec.Struct, frozen=True):
    """The real paths of a checkout, with symbolic links resolved, and spelled as on disk.

    `root` is the top of the working tree. It is None in a bare repository, and inside a git
    directory. `git_dir` holds this checkout's own HEAD and index. `common_dir` holds what all
    worktrees share, and is the same as `git_dir` in the main checkout. A linked worktree's
    `git_dir` is `.git/worktrees/<name>`, which is also called its admin directory.
    """

    root: str | None
    git_dir: str
    common_dir: str

    @property
    def linked(self) -> bool:
        """Return whether this is a linked worktree, as opposed to the main checkout."""
        return self.git_dir != self.common_dir

    @property
    def holds_repository(self) -> bool:
        """Return whether the repository is this checkout's own `.git` folder.

        Such a checkout is the main one, which is thus known without listing the worktrees.
        """
        return self.root is not None and self.git_dir == self.common_dir == f"{self.root}/.git"

    @property
    def repo_location(self) -> "Location":
        """Return a location for commands that concern the repository and none of its checkouts."""
        return self.admin(self.common_dir)

    def admin(self, git_dir: str) -> "Location":
        """Return a location for a worktree's git directory alone, without its working tree.

        Through this location, git can read HEAD, refs and the index even if the files are gone.
        """
        return Location(None, git_dir, self.common_dir)

    def require_root(self) -> str:
        if self.root is None:
            raise operational_failure(
                f"there is no working tree at {self.git_dir}",
                "run this inside a worktree; if this used to be one, see `worktreectl recover`",
            )
        return self.root

    def __str__(self) -> str:
        return self.root or self.git_dir
