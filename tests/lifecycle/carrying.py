"""What plain git says of a checkout's uncommitted changes, to compare before and after a carry."""

import stat

from tests.support import oracle
from tests.support.sandbox import write

NO_CHANGES = {"status": "", "unstaged": "", "staged": ""}


def changes(box, tree):
    def git(*args):
        return box.git(tree, "--no-optional-locks", "-c", "diff.autoRefreshIndex=false", *args)

    return {
        "status": git("status", "--porcelain=v2", "-uall"),
        "unstaged": git("diff", "--binary"),
        "staged": git("diff", "--cached", "--binary"),
    }


def files(tree):
    """The mode and content of each file and link, without git's own and the nested worktrees."""
    return {
        path: found
        for path, found in oracle.contents(tree).items()
        if path.split("/")[0] not in (".git", ".claude") and not stat.S_ISDIR(found[0])
    }


def picture(box, tree):
    return changes(box, tree), files(tree)


def short_status(box, tree):
    return box.git(tree, "--no-optional-locks", "status", "--porcelain", "-uall").splitlines()


def begin_work(box, repo):
    """A staged and an unstaged version of `f`, a deletion, and an untracked file in a folder."""
    write(repo / "f", "staged, and nowhere else\n")
    box.git(repo, "add", "f")
    write(repo / "f", "edited\n")
    (repo / "g").unlink()
    write(repo / "new/notes", "mine\n")
