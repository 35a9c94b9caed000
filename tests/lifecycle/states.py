"""Ways to leave work in a worktree, and a picture of all of it to compare before and after."""

import contextlib
from pathlib import Path

from tests.support import oracle
from tests.support.disks import link_if_the_disk_can
from tests.support.sandbox import write

EDIT_FIRST = {"GIT_SEQUENCE_EDITOR": "sed -i 1s/^pick/edit/"}


def _unreferenced(box, tree, name, content, parent="HEAD"):
    """A commit on no branch, that gives one file this content."""
    env = {"GIT_INDEX_FILE": box.root / "scratch-index"}
    blob = box.git(tree, "hash-object", "-w", "--stdin", stdin=content)
    box.git(tree, "read-tree", parent, env=env)
    box.git(tree, "update-index", "--add", "--cacheinfo", f"100644,{blob},{name}", env=env)
    files = box.git(tree, "write-tree", env=env)
    return box.git(tree, "commit-tree", "-m", content, "-p", parent, files)


def _conflicting(box, tree):
    box.commit(tree, "contested", "ours\n")
    return _unreferenced(box, tree, "contested", "theirs\n", "HEAD~1")


def pause_rebase(box, tree):
    box.commit(tree, "rebased")
    box.commit(tree, "rebased")
    box.git(tree, "rebase", "-i", "HEAD~2", env=EDIT_FIRST)


def pause_rebase_with_autostash(box, tree):
    box.commit(tree, "rebased")
    write(tree / "rebased", "only in the autostash\n")
    box.git(tree, "rebase", "-i", "--autostash", "HEAD~1", env=EDIT_FIRST)


def pause_merge(box, tree):
    box.git(tree, "merge", _conflicting(box, tree), check=False)


def pause_cherry_pick(box, tree):
    first = _conflicting(box, tree)
    box.git(tree, "cherry-pick", first, _unreferenced(box, tree, "next", "next\n"), check=False)


def pause_revert(box, tree):
    box.commit(tree, "reverted")
    box.git(tree, "revert", "--no-commit", "HEAD")


def pause_am(box, tree):
    patch = box.git(tree, "format-patch", "-1", "--stdout", _conflicting(box, tree))
    box.git(tree, "am", stdin=patch + "\n", check=False)


def pause_bisect(box, tree):
    for _ in range(3):
        box.commit(tree, "bisected")
    box.git(tree, "bisect", "start", "HEAD", "HEAD~3")


PAUSES = [
    pause_rebase,
    pause_rebase_with_autostash,
    pause_merge,
    pause_cherry_pick,
    pause_revert,
    pause_am,
    pause_bisect,
]


def a_bit_of_everything(box, tree):
    box.commit(tree, "committed")
    write(tree / "f", "staged, and nowhere else\n")
    box.git(tree, "add", "f")
    write(tree / "f", "edited\n")
    write(tree / "untracked").chmod(0o750)
    write(tree / ".env", "SECRET=1\n").chmod(0o600)
    link_if_the_disk_can(tree / "link", "nowhere")


def collect_garbage(box, repo):
    box.git(repo, "reflog", "expire", "--expire=now", "--all")
    box.git(repo, "worktree", "prune")
    box.git(repo, "gc", "-q", "--prune=now")


def picture(box, tree):
    def git(*args):
        return box.git(tree, "--no-optional-locks", *args)

    admin = Path(git("rev-parse", "--absolute-git-dir"))
    # git's own packing, which comes between two pictures, may reshape a submodule's repository.
    state = {k: v for k, v in oracle.contents(admin).items() if not k.startswith("modules")}
    with contextlib.suppress(KeyError):
        del state["index"]
    return {
        "files": oracle.contents(tree, times=True),
        "admin": state,
        "status": git("status", "--porcelain=v2", "--branch", "--ignored", "-uall"),
        "index": git("ls-files", "--stage", "-v", "--resolve-undo"),
        "staged": git("diff", "--cached", "--binary"),
        "history": git("log", "--format=%H", "--stat"),
        "reflog": git("log", "-g", "--format=%H %gs", "--stat"),
    }


def uncommitted_work(box, tree):
    """All that is staged, edited, untracked or ignored, apart from the worktrees inside.

    It stays the same when HEAD moves, if the index and the files follow HEAD.
    """

    def git(*args):
        return box.git(tree, "--no-optional-locks", *args)

    others = git("ls-files", "-z", "--others", "--exclude=/.claude/").split("\0")[:-1]
    return {
        "staged": git("diff-index", "--cached", "--patch", "HEAD"),
        "edited": git("diff", "--binary"),
        "others": {name: (tree / name).read_bytes() for name in others},
    }
