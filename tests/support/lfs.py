"""Repositories that use the real git-lfs, and callers whose PATH lacks it."""

import shutil

from tests.support.sandbox import BIN, GIT, write
from tests.support.users import needs_program

needs_lfs = needs_program("git-lfs")


def track_with_lfs(box, repo, *scope):
    """Commit `big.bin` through LFS, and return its path."""
    box.git(repo, "lfs", "install", "--skip-repo", *scope)
    write(repo / ".gitattributes", "*.bin filter=lfs diff=lfs merge=lfs -text\n")
    write(repo / "big.bin", "first version\n")
    box.git(repo, "add", ".")
    box.git(repo, "commit", "-qm", "a large file")
    return repo / "big.bin"


def environments_without_and_with_lfs(box):
    """Both find git at the same path."""
    programs = {"only-git": ("git", GIT), "only-lfs": ("git-lfs", shutil.which("git-lfs"))}
    for folder, (name, program) in programs.items():
        (box.root / folder).mkdir()
        (box.root / folder / name).symlink_to(program)
    without = f"{BIN}:{box.root}/only-git"
    return {"PATH": without}, {"PATH": f"{without}:{box.root}/only-lfs"}
