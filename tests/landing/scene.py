"""What the tests of `land` share: a repository with work to land, and ways to look at it."""

from tests.support import oracle
from tests.support.sandbox import write

WAYS = {"rebase": (), "squash": ("--squash",), "merge": ("--merge",)}


def task(box, repo, name="w", start="main", **files):
    """A worktree with one commit for each file. By default the file is named after it."""
    tree = box.worktree(repo, name, start=start)
    for file, content in (files or {f"{name}.txt": f"{name}\n"}).items():
        box.commit(tree, file, content)
    return tree


def tip(box, repo, ref="main"):
    return box.git(repo, "rev-parse", "-q", "--verify", ref, check=False)


def subjects(box, repo, revisions="main"):
    return box.git(repo, "log", "--format=%s", revisions).split("\n")


def status(box, tree):
    return box.git(tree, "--no-optional-locks", "status", "--porcelain", "-uall", "--ignored")


def everything(box, *trees):
    """Each file with its time, the index, HEAD and its reflog: what a refusal must not change."""
    return [
        (
            {
                path: found if found[1] is not None else None
                for path, found in oracle.contents(tree, times=True).items()
                if not path.startswith(".git/")
            },
            box.git(tree, "ls-files", "--stage", "-v"),
            box.git(tree, "log", "--walk-reflogs", "--format=%H %gs", "HEAD"),
        )
        for tree in trees
    ]


def land(box, cwd, *args, env=None):
    ran = box.ctl(cwd, "land", "--json", *args, env=env)
    assert ran.status == 0, ran
    return ran.json


def refused(box, repo, trees, *args):
    """Run a landing that must fail, and change nothing in `repo` or `trees`."""
    before = everything(box, repo, *trees), box.git(repo, "for-each-ref", "refs/heads")
    ran = box.ctl(repo, "land", *args)
    assert (ran.status, ran.stdout) == (1, ""), ran
    assert (everything(box, repo, *trees), box.git(repo, "for-each-ref", "refs/heads")) == before
    return ran


def start_landing(box, cwd, *args):
    """Start a landing whose check waits at a gate. Return the process and the gate, once there."""
    gate = box.gate()
    box.git(cwd, "config", "worktreed.check", gate.shell)
    box.fork_daemon_for(args, box.environment())
    process = box.popen("worktreectl", "land", *args, cwd=cwd, text=True)
    gate.wait()
    return process, gate


def finish(process, gate):
    gate.open()
    stdout, stderr = process.communicate(timeout=60)
    return process.returncode, stdout, stderr


def push_from_elsewhere(box, origin, name="theirs", branch="main"):
    other = box.root / f"elsewhere-{name}"
    box.git(box.root, "clone", "-q", "-b", branch, origin, other)
    commit = box.commit(other, name)
    box.git(other, "push", "-q")
    return commit


def leave_uncommitted_work(box, tree):
    """Staged, unstaged, untracked and ignored work, in files that no landing touches."""
    write(tree / "staged", "staged\n")
    box.git(tree, "add", "staged")
    write(tree / "staged", "staged, then edited\n")
    write(tree / ".gitignore", (tree / ".gitignore").read_text() + "*.log\n")
    write(tree / "notes/untracked", "untracked\n")
    write(tree / ".env", "SECRET=1\n")
