"""What plain git and the file system say."""

import contextlib
import os
import shutil
import stat
from pathlib import Path

from tests.support.sandbox import IS_PORTABLE

_STATES = {(0, 0): "CLEAN", (1, 0): "DIRTY", (0, 1): "DIVERGENT", (1, 1): "AMBIGUOUS"}


def precheck(box, tree, env=None):
    status = box.run("git", "--no-optional-locks", "status", "--porcelain", cwd=tree, env=env)
    dirty = status.stdout.count("\n")
    counts = box.git(tree, "rev-list", "--left-right", "--count", "@{u}...HEAD", check=False)
    behind, ahead = map(int, counts.split() or (0, 0))
    state = _STATES[dirty > 0, ahead + behind > 0]
    return {"state": state, "dirtyCount": dirty, "ahead": ahead, "behind": behind}


def worktrees(box, repo):
    """Path, commit and branch of each."""
    found = []
    for block in box.git(repo, "worktree", "list", "--porcelain", "-z").split("\0\0")[:-1]:
        fields = dict(field.partition(" ")[::2] for field in block.split("\0"))
        head, branch = fields.get("HEAD", ""), fields.get("branch", "")[len("refs/heads/") :]
        found.append((fields["worktree"], head if head.strip("0") else None, branch or None))
    return found


def contents(root, *, times=False):
    """Every name beneath `root`, with its mode and its bytes or link target.

    git's fsmonitor keeps a socket and a folder in each git directory. In the run that uses it,
    those are left out, and so is the time of a git directory.
    """
    found = {}
    for directory, folders, files in os.walk(root):
        if IS_PORTABLE and "HEAD" in files:
            for names in (folders, files):
                names[:] = [name for name in names if not name.startswith("fsmonitor--daemon")]
        for path in (os.path.join(directory, name) for name in folders + files):
            seen = os.lstat(path)
            if stat.S_ISREG(seen.st_mode):
                with open(path, "rb") as file:
                    content = file.read()
            else:
                content = os.readlink(path) if stat.S_ISLNK(seen.st_mode) else None
            is_timed = times and not (IS_PORTABLE and os.path.exists(f"{path}/HEAD"))
            stamp = seen.st_mtime_ns if is_timed else None
            found[os.path.relpath(path, root)] = (seen.st_mode, content, stamp)
    return found


def files_containing(root, text):
    """A daemon may be at work beneath `root`, so its journals and staged files come and go."""
    found = []
    for directory, _, names in os.walk(root):
        for path in (Path(directory, name) for name in names):
            with contextlib.suppress(FileNotFoundError):
                if stat.S_ISREG(path.lstat().st_mode) and text.encode() in path.read_bytes():
                    found.append(path)
    return found


def tree_of_everything(box, tree):
    """The tree that `git add --all` would give, without nested repositories."""
    index = box.root / "oracle-index"
    index.unlink(missing_ok=True)
    real = box.git(tree, "rev-parse", "--path-format=absolute", "--git-path", "index")
    shutil.copy2(real, index)
    env = {"GIT_INDEX_FILE": index}
    untracked = box.git(tree, "ls-files", "-z", "-o", "--exclude-standard").split("\0")
    nested = [f":(exclude,literal){path}" for path in untracked if path.endswith("/")]
    box.git(tree, "add", "--all", "--", ".", *nested, env=env)
    return box.git(tree, "write-tree", env=env)


def base(box, tree, ref, *not_own):
    """The `base` field against `ref`. The commits of `not_own` are not the worktree's work."""
    if not (fork := box.git(tree, "merge-base", "HEAD", ref, *not_own, check=False)):
        return None
    everything = tree_of_everything(box, tree)
    numstat = box.git(tree, "diff", "--numstat", "-M", fork, everything).splitlines()
    counts = [line.replace("-", "0").split("\t") for line in numstat]
    commit = box.git(tree, "commit-tree", "-p", "HEAD", "-m", "everything", everything)
    merged = box.git(
        tree, "merge-tree", "-z", "--name-only", "--no-messages", commit, ref, check=False
    )
    return {
        "ref": ref,
        "ahead": int(box.git(tree, "rev-list", "--count", "HEAD", "--not", ref, *not_own)),
        "behind": int(box.git(tree, "rev-list", "--count", f"HEAD..{ref}")),
        "files": len(counts),
        "added": sum(int(each[0]) for each in counts),
        "deleted": sum(int(each[1]) for each in counts),
        "conflicts": sorted({path.partition("~")[0] for path in merged.split("\0")[1:] if path}),
    }
