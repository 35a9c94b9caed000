"""Finds the repository and checkout that a path belongs to."""

import os

from worktreed.base.errors import Code, Failure
from worktreed.base.paths import UnsuitableFile, read_text
from worktreed.git.location import Location
from worktreed.git.runner import ANY_STATUS, Git, failure_of

# rev-parse has no -z, but echoes an unknown option, and no resolved path holds two slashes.
_SEPARATOR = "--//"
# git itself refuses a larger `.git` file.
_MAX_GIT_FILE_BYTES = 1 << 20


async def locate(git: Git, path: str) -> Location:
    answer = await git.read(
        path,
        "rev-parse",
        "--path-format=absolute",
        "--git-dir",
        _SEPARATOR,
        "--git-common-dir",
        _SEPARATOR,
        "--show-toplevel",
        ok=ANY_STATUS,
    )
    fields = os.fsdecode(answer.stdout).split(f"\n{_SEPARATOR}\n")
    if len(fields) == 3:
        git_dir, common_dir, root = fields
        return Location(root.removesuffix("\n") or None, git_dir, common_dir)
    if b"cannot change to" in answer.stderr:
        cause = answer.complaint.rpartition(": ")[2].lower()
        raise not_a_repo(f"{path} is not a git repository: {cause}")
    if b"not a git repository" in answer.stderr or b"invalid gitfile" in answer.stderr:
        raise not_a_repo(f"{path} is not a git repository")
    raise failure_of(answer, "rev-parse", path)


def not_a_repo(message: str) -> Failure:
    return Failure(Code.NOT_A_REPO, message, "run this inside a repository, or name one with -C")


def top_level(directory: str) -> str | None:
    """The nearest folder at or above it that has a `.git`. A guess, without git. Blocks."""
    while not os.path.lexists(f"{directory}/.git"):
        if directory == (directory := os.path.dirname(directory)):
            return None
    return directory


def git_dir_named_by(root: str) -> str:
    """Where `root/.git` leads, whether or not a repository is there. Blocks."""
    dot_git = os.path.join(root, ".git")
    try:
        content = read_text(dot_git, _MAX_GIT_FILE_BYTES) or ""
    except UnsuitableFile:
        # To git, such a file leads nowhere either.
        content = ""
    if content.startswith("gitdir: "):
        return os.path.realpath(os.path.join(root, content[8:].rstrip("\r\n")))
    return os.path.realpath(dot_git)


async def holds_repository(git: Git, root: str) -> bool:
    answer = await git.read("/", "rev-parse", "--resolve-git-dir", f"{root}/.git", ok=(0, 128))
    return answer.status == 0
