"""Lists how the files of two commits differ."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from worktreed.git.location import Location
from worktreed.git.runner import MAX_PATHSPECS, Git, split_nul

NO_FILE, LINK, SUBMODULE = "000000", "120000", "160000"


class FileChange(NamedTuple):
    """The mode and the object id that one path has in each commit."""

    old_mode: str
    new_mode: str
    old_id: str
    new_id: str

    def reversed(self) -> "FileChange":
        return FileChange(self.new_mode, self.old_mode, self.new_id, self.old_id)


FileChanges = Mapping[str, FileChange]


async def read_tree_changes(git: Git, location: Location, old: str, new: str) -> FileChanges:
    """Return the changes by path. A rename is a deletion and an addition."""
    # This is not `git.read`, because a partial clone may have to fetch the trees.
    listed = await git.run(
        location, "diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none", old, new,
        "--",
    )  # fmt: skip
    fields = split_nul(listed.stdout)
    return {
        path: FileChange(*header[1:].split(" ")[:4])
        for header, path in zip(fields[::2], fields[1::2], strict=True)
    }


async def changed_paths(git: Git, location: Location, old: str, new: str) -> set[str]:
    """Return the paths that differ, without using the network. A rename gives both its ends."""
    # git would spend most of its time loading the index, which cannot affect this list. It takes a
    # missing index to be empty.
    listed = await git.read(
        location, "diff-tree", "-r", "-z", "--name-only", "--no-renames",
        "--ignore-submodules=none", old, new, "--",
        env={"GIT_INDEX_FILE": f"{location.git_dir}/worktreed-no-index"},
    )  # fmt: skip
    return set(split_nul(listed.stdout))


def literal_pathspecs(paths: Collection[str]) -> list[str]:
    """Return a pathspec for each path. For very many, return none, which means all files."""
    return [f":(literal){path}" for path in paths] if len(paths) <= MAX_PATHSPECS else []
