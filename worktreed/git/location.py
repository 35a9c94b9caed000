"""A checkout and its git directories."""

from dataclasses import dataclass

from worktreed.base.errors import operational


@dataclass(frozen=True, slots=True)
class Location:
    """Real paths. `root` is None in a bare repository, and inside a git directory."""

    root: str | None
    git_dir: str
    common_dir: str

    @property
    def linked(self) -> bool:
        return self.git_dir != self.common_dir

    @property
    def shared(self) -> "Location":
        """For commands that concern the repository and none of its checkouts."""
        return self.admin(self.common_dir)

    def admin(self, git_dir: str) -> "Location":
        """For a worktree's HEAD, refs and index, which can be read when its files are gone."""
        return Location(None, git_dir, self.common_dir)

    def require_root(self) -> str:
        if self.root is None:
            raise operational(
                f"there is no working tree at {self.git_dir}",
                "run this inside a worktree; if this was one, see `worktreectl recover`",
            )
        return self.root

    def __str__(self) -> str:
        return self.root or self.git_dir
