"""A repository in which a user and worktreed take turns, and an account of the user's work.

Every file that the user writes has bytes of its own, so each piece of work is known by one object
id, be it a commit or a file. Plain git and the file system say which pieces are in place. The rest
must come back when everything in the trash is restored, which is tried on a copy. A commit that
`land` or `sync` may have replaced, and its files, need only stay in git's store of objects.
"""

import contextlib
import hashlib
import itertools
import shutil
from pathlib import Path

from tests.lifecycle.test_faults import DRIVER, wait_for_orphaned_gits
from tests.support import oracle
from tests.support.sandbox import write

# The repository's own rules ignore `.env`. Setup links `models` and copies `local.cfg`.
FILES = ["f", "notes", "models/user.py", "local.cfg", ".env"]
IN_PROCESS, BY_DAEMON = 0, -1
_EXPIRING_ALL = [
    word
    for setting in ("reflogExpire", "reflogExpireUnreachable", "worktreePruneExpire")
    for word in ("-c", f"gc.{setting}=now")
]
# Whatever else the user does, they answer for the work that it takes out of its place.
_DESTROY_NOTHING = {
    "collect_garbage", "command_in_a_copy", "move_repository", "move_worktree", "rename_branch",
    "stash",
}  # fmt: skip


class LostWork(AssertionError):
    pass


class World:
    """Methods that take `at` act in the checkout with that number, counting round."""

    def __init__(self, box, run_driver=None):
        self.box, self._numbers = box, itertools.count(1)
        self._run_driver = run_driver or (
            lambda *args, cwd: box.run_forked(DRIVER, "", *args, cwd=cwd)
        )
        self.near, self.far = box.root / "world", box.other_file_system() / "world"
        self.far.mkdir()
        self.repo, self._asset_folders = box.repo("world/0/repo"), []
        self._add_assets()
        self.origin = self.near / "origin.git"
        box.git(self.repo, "init", "-q", "--bare", self.origin)
        box.git(self.repo, "remote", "add", "origin", self.origin)
        box.git(self.repo, "push", "-q", "origin", "main", "main:a", "main:b")
        box.git(self.origin, "branch", "-D", "a")
        # The user's work that they have not destroyed, with a description of each piece.
        self.work = {}
        # Even an unforced removal may leave these to the trash: ignored files and squashed commits.
        self._expendable = set()
        # A `land` or a `sync` was asked to rewrite the commits that hold these.
        self._replaceable = set()
        # These are the names of the landings and syncs that have succeeded, such as `@3`.
        self.names = []
        # Whether the next change may be finishing a forced removal, or undoing a create.
        self._is_interrupted = False
        self._in_place = self.in_place()

    def play(self, steps):
        for done, (action, *args) in enumerate(steps, 1):
            try:
                self._step(action, args)
            except AssertionError as error:
                error.add_note(f"The steps up to here: {steps[:done]}")
                raise

    def _step(self, action, args):
        before, was_interrupted = self._in_place, self._is_interrupted
        getattr(self, action)(*args)
        self._in_place = now = self.in_place()
        displaced = self.work.keys() & (before - now)
        if action == "empty_trash":
            self._forget(self.work.keys() - now - (set() if was_interrupted else before))
        elif action != "command" and action not in _DESTROY_NOTHING:
            self._forget(displaced)
        elif not (was_interrupted or "--force" in str(args)):
            # The trash expires, so only --force may leave the last copy of anything there.
            taken = displaced - self._expendable - self._replaceable
            self._require_none(taken, "taken out of its place, unforced")
        missing = self.work.keys() - now
        if missing := missing - self._stored(missing & self._replaceable):
            self._require_none(missing - self.restorable(), "not in place, nor restorable")

    def _stored(self, ids):
        asked = "".join(f"{id}\n" for id in ids)
        found = ids and self.box.git(
            self.repo, "cat-file", "--batch-check=%(objectname)", stdin=asked
        )
        return ids.intersection(found.split("\n")) if found else set()

    def _forget(self, ids):
        self.work = {id: about for id, about in self.work.items() if id not in ids}

    def _require_none(self, ids, fault):
        if ids:
            raise LostWork(f"{fault}: {', '.join(sorted(self.work[id] for id in ids))}")

    def checkouts(self):
        """Those in which git works, the main one first."""
        paths = (Path(path) for path, _, _ in oracle.worktrees(self.box, self.repo))
        return sorted(filter(self._is_connected, paths), key=lambda path: (path != self.repo, path))

    def _is_connected(self, path):
        if not (dot_git := path / ".git").is_file():
            return dot_git.is_dir()
        return (path / dot_git.read_text().removeprefix("gitdir: ").strip() / "commondir").exists()

    def in_place(self):
        """All that a checkout has, or that a ref, a stash, a HEAD or an index leads to."""
        stashes = self._git(self.repo, "stash", "list", "--format=%H").split()
        listing = "rev-list", "--objects", "--no-object-names", "--all", "--indexed-objects"
        listed = self.box.run("git", *listing, *stashes, cwd=self.repo, check=False)
        if listed.status:
            raise LostWork(f"git misses an object: {listed.stderr}")
        places = [*self.checkouts(), *self._asset_folders]
        files = (place / name for place in places for name in FILES)
        return {*listed.stdout.split(), *(self._id_of(file) for file in files if file.is_file())}

    def restorable(self):
        found = set()
        with self._on_a_copy():
            # Any change starts by finishing or undoing an interrupted one.
            self._run(IN_PROCESS, "remove", "nothing")
            found |= self.in_place()
            for entry in self._run(IN_PROCESS, "trash", "list", "--json").json["entries"]:
                shutil.rmtree(entry["path"], ignore_errors=True)
                self._git(self.repo, "worktree", "unlock", entry["path"])
                self._git(self.repo, "worktree", "prune")
                self._run(IN_PROCESS, "undo", entry["name"])
                found |= self.in_place()
        return found

    @contextlib.contextmanager
    def _on_a_copy(self):
        """The copy takes the place of the original, since git stores absolute paths."""
        originals = {each: each.rename(f"{each}-original") for each in (self.near, self.far)}
        for place, original in originals.items():
            self.box.run("cp", "-a", original, place)
        yield
        for place, original in originals.items():
            shutil.rmtree(place)
            original.rename(place)

    def _run(self, how, *words):
        if how == BY_DAEMON:
            return self.box.ctl(self.repo, *words)
        ran = self._run_driver("kill", str(how), self.repo, *words, cwd=self.repo)
        assert "Traceback" not in ran.stderr, ran.stderr
        if ran.status < 0:
            wait_for_orphaned_gits(self.box)
        return ran

    def command(self, how, line, at=0):
        """`how` is IN_PROCESS, BY_DAEMON, or the number of the step at which it is killed."""
        words = [str(self._checkout(at)) if word == "PATH" else word for word in line.split()]
        if words == ["undo", "NAME"]:
            words[1] = self._name(at)
        if rewrites := words[0] in ("land", "sync"):
            self._allow_rewriting(self.checkouts() if "--all" in words else [self._checkout(at)])
        ran = self._run(how, *words, *["--json"] * rewrites)
        if rewrites and ran.status == 0 and ran.json["undo"]:
            self.names.append(ran.json["undo"])
        self._is_interrupted = ran.status < 0 or (self._is_interrupted and ran.status != 0)

    def _name(self, at):
        """Count back from the last name that was printed. Killed commands took names too."""
        return f"@{max(1, int(self.names[-1][1:]) - at)}" if self.names else "@1"

    def _allow_rewriting(self, trees):
        """Nothing that the main checkout has committed may be replaced for another's sake."""
        kept = self._git(self.repo, "rev-parse", "HEAD")
        for tree in trees:
            own = "HEAD" if tree == self.repo else f"{kept}..HEAD"
            listed = self._git(tree, "rev-list", "--objects", "--no-object-names", own, "--")
            self._replaceable.update(listed.split())

    def command_in_a_copy(self, line):
        """A copy has the original's trash and its list of worktrees, but owns none of that work."""
        (parent := self.near / str(next(self._numbers))).mkdir()
        self.box.run("cp", "-a", self.repo, copy := parent / "repo")
        ran = self._run_driver("kill", str(IN_PROCESS), copy, *line.split(), cwd=copy)
        assert "Traceback" not in ran.stderr, ran.stderr

    def empty_trash(self):
        self.command(IN_PROCESS, "trash empty")

    def _checkout(self, at):
        checkouts = self.checkouts()
        return checkouts[at % len(checkouts)]

    def _git(self, cwd, *args):
        """git may refuse what the user asks, and then there is nothing to account for."""
        return self.box.git(cwd, *args, check=False)

    def _add_assets(self):
        self._asset_folders.append(folder := self.repo.with_name("repo-assets"))
        write(folder / "models/weights")
        write(folder / "local.cfg")

    def edit(self, at, name):
        file = self._checkout(at) / name
        if name == ".env":
            self._give_up_copies_of(file)
        # A link that setup made leads nowhere once the repository has moved.
        with contextlib.suppress(FileExistsError):
            write(file, f"work {next(self._numbers)}\n")
            self.work[self._id_of(file)] = str(file.relative_to(file.anchor))
            if name == ".env":
                self._expendable.add(self._id_of(file))

    def _give_up_copies_of(self, file):
        """Setup's unedited copy follows its original, so it keeps no version that the user ends."""
        if file.is_file():
            self._forget({self._id_of(file)})

    def stage(self, at, name):
        self.edit(at, name)
        self._git(self._checkout(at), "add", name)

    def commit(self, at, name):
        self.stage(at, name)
        self._commit(self._checkout(at))

    def finish(self, at):
        """Commit all that is there, along with a file that no other commit has."""
        write(self._checkout(at) / f"feature-{next(self._numbers)}")
        self._git(self._checkout(at), "add", "--all", "--", ":!inner")
        self._commit(self._checkout(at))

    def _commit(self, tree):
        message = f"commit {next(self._numbers)}"
        if self.box.run("git", "commit", "-qm", message, cwd=tree, check=False).status == 0:
            self.work[self.box.git(tree, "rev-parse", "HEAD")] = message

    def stash(self, at):
        self._git(self._checkout(at), "stash", "--include-untracked")

    def apply_stash(self, at):
        self._git(self._checkout(at), "stash", "apply")

    def detach(self, at):
        self._git(self._checkout(at), "switch", "--detach")

    def switch(self, at, branch):
        self._git(self._checkout(at), "switch", branch)

    def branch_from(self, at, branch):
        self._git(self._checkout(at), "switch", "--create", branch)

    def rename_branch(self, old, new):
        self._git(self.repo, "branch", "--move", old, new)

    def delete_branch(self, branch):
        self._git(self.repo, "branch", "-D", branch)

    def merge(self, at, branch):
        self._git(tree := self._checkout(at), "merge", "--no-edit", "-Xtheirs", branch)
        self._git(tree, "merge", "--abort")

    def squash(self, branch):
        listing = "rev-list", "--objects", "--no-object-names", f"HEAD..{branch}", "--"
        self._expendable.update(self._git(self.repo, *listing).split())
        self._git(self.repo, "merge", "--squash", "-Xtheirs", branch)
        self._commit(self.repo)

    def push(self, branch):
        self._git(self.repo, "push", "origin", branch)

    def delete_on_remote(self, branch):
        self._git(self.origin, "branch", "-D", branch)

    def clean(self, at):
        self._give_up_copies_of(self._checkout(at) / ".env")
        self._git(self._checkout(at), "clean", "-fdx")

    def collect_garbage(self):
        self.box.git(self.repo, *_EXPIRING_ALL, "gc", "--prune=now")

    def set_root(self, where):
        roots = {"inside": "trees", "beside": "../trees", "outside": self.near / "trees"}
        self.box.git(self.repo, "config", "worktreed.root", roots.get(where, self.far / "trees"))

    def nest_worktree(self, at, branch):
        self._git(self.repo, "worktree", "add", "-b", branch, self._checkout(at) / "inner" / branch)

    def move_worktree(self, at):
        tree, all_trees = self._checkout(at), self.checkouts()
        if not any(tree in other.parents for other in all_trees):
            self._git(self.repo, "worktree", "move", tree, f"{tree}-{next(self._numbers)}")

    def move_repository(self):
        """To another parent folder, followed by the repair that git's manual asks for."""
        old, linked = self.repo, self.checkouts()[1:]
        (parent := self.near / str(next(self._numbers))).mkdir()
        self.repo = old.rename(parent / "repo")
        self._add_assets()
        moved = [self.repo / tree.relative_to(old) for tree in linked if old in tree.parents]
        self._git(self.repo, "worktree", "repair", *moved)

    def _id_of(self, file):
        content, algorithm = file.read_bytes(), self.box.env.get("GIT_DEFAULT_HASH", "sha1")
        return hashlib.new(algorithm, b"blob %d\0%s" % (len(content), content)).hexdigest()
