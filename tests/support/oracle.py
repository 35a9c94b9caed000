"""What plain git and the file system say."""

import os
import stat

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
    """Every name beneath `root`, with its mode and its bytes or link target."""
    found = {}
    for directory, folders, files in os.walk(root):
        for path in (os.path.join(directory, name) for name in folders + files):
            seen = os.lstat(path)
            if stat.S_ISREG(seen.st_mode):
                with open(path, "rb") as file:
                    content = file.read()
            else:
                content = os.readlink(path) if stat.S_ISLNK(seen.st_mode) else None
            stamp = seen.st_mtime_ns if times else None
            found[os.path.relpath(path, root)] = (seen.st_mode, content, stamp)
    return found
