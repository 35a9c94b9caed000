"""Finds the repository and the checkout that a path belongs to."""

import os

from worktreed.base.disk_spelling import DiskSpellings, real_path
from worktreed.base.errors import Code, Failure
from worktreed.base.paths import UnsuitableFile, read_text
from worktreed.base.tasks import read_in_thread
from worktreed.base.text import shell_word
from worktreed.git.location import Location
from worktreed.git.runner import ANY_STATUS, Git, failure_of

# rev-parse has no -z, but it echoes an unknown option, which can then separate its fields. No
# resolved path contains two slashes in a row, so no path can be mistaken for this separator.
_SEPARATOR = "--//"
# git itself refuses a larger `.git` file.
_MAX_GIT_FILE_BYTES = 1 << 20


async def locate(git: Git, path: str) -> Location:
    """Ask git which checkout `path` is in. Raise NOT_A_REPO if the path is in no repository."""
    result = await git.read(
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
    fields = os.fsdecode(result.stdout).split(f"\n{_SEPARATOR}\n")
    if len(fields) == 3:
        git_dir, common_dir, root = fields
        # git may spell a path as it was typed, now or when the worktree was added. This looks only
        # in folders that git has just passed through, so it is not worth a thread.
        spell = DiskSpellings().of
        return Location(spell(root.removesuffix("\n")) or None, spell(git_dir), spell(common_dir))
    if b"cannot change to" in result.stderr:
        cause = result.error_summary.rpartition(": ")[2].lower()
        raise not_a_repo(f"{path} is not a git repository: {cause}")
    # git says "(or any" when its search upward met no `.git` file at all.
    if b"(or any" not in result.stderr and (failure := await read_in_thread(_orphan_error, path)):
        raise failure
    if b"not a git repository" in result.stderr or b"invalid gitfile" in result.stderr:
        raise not_a_repo(f"{path} is not a git repository")
    raise failure_of(result, "rev-parse", path)


def _orphan_error(path: str) -> Failure | None:
    """Explain a linked worktree whose git directory is gone. This function does blocking I/O."""
    try:
        root = top_level(real_path(path))
        git_dir = git_dir_named_by(root) if root else ""
    except OSError:
        return None
    common_dir, separator, name = git_dir.rpartition("/worktrees/")
    if not (root and separator) or "/" in name or os.path.lexists(git_dir):
        return None
    repository = common_dir.removesuffix("/.git")
    if os.path.lexists(common_dir):
        return Failure(
            Code.NOT_A_REPO,
            f"{root} was a worktree of {repository}, but git there no longer has a record of it",
            "its files are intact: make a new worktree there, and copy your changes into that",
        )
    return Failure(
        Code.NOT_A_REPO,
        f"{root} is a worktree of {repository}, and that repository is gone",
        f"if it has moved, run this in its new place: git worktree repair {shell_word(root)}; "
        "if it was deleted, clone it again and copy your files from here",
    )


def not_a_repo(message: str) -> Failure:
    return Failure(Code.NOT_A_REPO, message, "run this inside a repository, or name one with -C")


def top_level(directory: str) -> str | None:
    """Return the nearest folder at or above `directory` that has a `.git`, or None.

    This guesses the checkout's root without running git. It does blocking I/O.
    """
    while not os.path.lexists(f"{directory}/.git"):
        if directory == (directory := os.path.dirname(directory)):
            return None
    return directory


def git_dir_named_by(root: str) -> str:
    """Return the path that `root/.git` leads to, whether or not a repository is there.

    This function does blocking I/O.
    """
    dot_git = os.path.join(root, ".git")
    try:
        content = read_text(dot_git, _MAX_GIT_FILE_BYTES) or ""
    except UnsuitableFile:
        # git does not follow such a file either.
        content = ""
    if content.startswith("gitdir: "):
        return real_path(os.path.join(root, content[8:].rstrip("\r\n")))
    return real_path(dot_git)


async def holds_repository(git: Git, root: str) -> bool:
    result = await git.read("/", "rev-parse", "--resolve-git-dir", f"{root}/.git", ok=(0, 128))
    return result.status == 0
