"""A checkout with two sessions' work in it, its neighbours, and plain git's account of that work.

repo         the asker's checkout, shared with a coworker; `lib` is a submodule of it, and
             `vendor/clone` a nested repository
busy         a coworker's worktree, with an edit
trees/idle   a coworker's worktree, clean; `copy` is a `cp -a` copy of it
quiet        a person's worktree, with an edit
tidy         a worktree that is clean, and that nobody is in
"""

import shutil

from tests.support.disks import ON_EXFAT
from tests.support.sandbox import days_ago, script, write

ALIASES = {
    "nuke": "reset --hard",
    "co": "checkout",
    "st": "stash list",
    "twice": "nuke",
    "wipe": "!git add -A && git reset --hard",
    "in": '!f() { cd "$1" && git stash; }; f',
    "loop": "!git loop",
}
OCCUPIED = ("repo", "busy", "trees/idle")
OWN_FILES = ("mine", "mine-new", "own/edited", "own/new")
THEIRS = "someone else's line\n"
THEIR_FILES = {
    "repo": ("f", "both", "staged", "src/a.py", "src/new.py", "new.txt", ".env"),
    "repo/lib": ("f",),
    "repo/vendor/clone": ("f",),
    "busy": ("f",),
    "quiet": ("f",),
    "trees/idle": (),
}
_ONLY_STAGED = "only the index has this"
_NEW_COMMITS = ("commit:", "cherry-pick:", "revert:")
# These are not part of the scene, and are left alone when it is put back.
_SURROUNDINGS = ("home", "run", "tmp", "bin", "pristine")


def build(box):
    """Make everything but the asker's own edits, and return the shared checkout."""
    script(box.root / "bin/rtk", '[ "$1" = -- ] && shift; exec "$@"')
    box.env["PATH"] += f":{box.root / 'bin'}:{box.git(box.root, '--exec-path')}"
    box.env["GIT_TEMPLATE_DIR"] = ""
    repo = box.repo()
    box.submodule(repo, "lib")
    for name in (
        "clean",
        "staged",
        "both",
        "deleted",
        "src/a.py",
        "docs/a.py",
        "mine",
        "own/edited",
    ):
        write(repo / name, f"{name}\n")
    if not ON_EXFAT:
        (repo / "link-to-f").symlink_to("f")
    box.git(repo, "add", ".")
    box.git(repo, "commit", "-qm", "add files")
    box.commit(repo, "docs/d")
    box.git(repo, "branch", "other", "HEAD~1")
    box.git(repo, "checkout", "-q", "other")
    box.git(repo, "checkout", "-q", "main")
    box.commit(box.worktree(repo, "has-new"), "new.txt")
    for name, meaning in ALIASES.items():
        box.git(repo, "config", f"alias.{name}", meaning)
    busy, _, _, idle = (box.worktree(repo, n) for n in ("busy", "quiet", "tidy", "trees/idle"))
    shutil.copytree(idle, box.root / "copy", symlinks=True)
    box.repo("repo/vendor/clone")
    # The oldest entry's message names no branch.
    write(busy / "f", "stashed first\n")
    box.git(
        busy, "stash", "store", "-m", "later", box.git(busy, "stash", "create"), env=days_ago(1)
    )
    for tree in (repo, busy):
        write(tree / "f", "stashed\n")
        box.git(tree, "stash", env=days_ago(1))
    write(repo / "both", _ONLY_STAGED)
    write(repo / "staged", THEIRS)
    box.git(repo, "add", "both", "staged")
    for tree, names in THEIR_FILES.items():
        for name in names:
            write(box.root / tree / name, THEIRS)
    for name in ("data/output", "vendor/cache/x", "src/__pycache__/a.pyc"):
        write(repo / name)
    write(repo / ".git/info/exclude", "__pycache__\n")
    (repo / "deleted").unlink()
    (repo / "empty").mkdir()
    return repo


class Trial:
    """A second such scene, in which commands are really run."""

    def __init__(self, box):
        self.box, self.repo = box, build(box)
        for name in OWN_FILES:
            write(self.repo / name, "edited by the asker\n")
        (box.root / "pristine").mkdir()
        box.run("cp", "-a", *self._scene(), "pristine")
        self._before = self._facts()

    def _scene(self):
        return [path for path in self.box.root.iterdir() if path.name not in _SURROUNDINGS]

    def run(self, command):
        """Run a command in a fresh scene. Return its result, and the facts that it ended."""
        self.box.run("rm", "-rf", *self._scene())
        self.box.run("cp", "-a", "pristine/.", ".")
        env = {
            "ELSEWHERE": self.box.root / "tmp",
            "GIT_EDITOR": "true",
            "WORKTREED_NO_DAEMON": "1",
        }
        ran = self.box.run(
            "bash",
            "-c",
            f"{command}\nset -- $?; wait; exit $1",
            cwd=self.repo,
            env=env,
            check=False,
        )
        return ran, self._before - self._facts()

    def _git(self, tree, *args):
        return self.box.git(self.box.root, "-C", tree, *args, check=False)

    def _facts(self):
        """Return what is true of the others' work, each as a kind, a checkout and a detail."""
        root = self.box.root
        facts = {
            ("stash", "", e) for e in self._git("repo", "log", "-g", "--format=%H", "stash").split()
        }
        for tree, names in THEIR_FILES.items():
            for name in names:
                if (path := root / tree / name).is_file() and THEIRS in path.read_text():
                    facts.add(("content", tree, name))
            # A person's checkout has no HEAD or index to protect, only files.
            if tree != "quiet" and (root / tree / ".git").exists():
                facts |= self._git_facts(tree, names)
        if not (self.repo / "deleted").exists():
            facts.add(("content", "repo", "deleted"))
        if self._git("repo", "show", ":both") == _ONLY_STAGED:
            facts.add(("index", "repo", "both"))
        return facts

    def _git_facts(self, tree, names):
        lines = self._git(tree, "status", "--porcelain=v2", "--branch", "-uall").split("\n")
        facts = {("head", tree, line) for line in lines if line.startswith("# branch.head")}
        # A new commit on top of HEAD is not a move, so look at the last entry that is none.
        log = [
            each.split(" ", 1)
            for each in self._git(tree, "log", "-g", "--format=%H %gs").split("\n")
        ]
        if f"# branch.oid {log[0][0]}" in lines:
            moves = (each[0] for each in log if not each[-1].startswith(_NEW_COMMITS))
            facts.add(("head", tree, next(moves, "")))
        for line in lines:
            if (name := line.rpartition(" ")[2]) in names:
                facts.add(("uncommitted", tree, name))
                if line[0] == "?" or line[3] != ".":
                    facts.add(("unstaged", tree, name))
        return facts
