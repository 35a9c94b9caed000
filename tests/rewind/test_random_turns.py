"""After random turns, a rewind to any of them gives exactly its tree, and so does the way back."""

import os
import random
import shutil

import pytest

from tests.rewind.turns import Scene, files_in
from tests.support.hunt import HUNT, longer
from tests.support.sandbox import write

MAX_BYTES = 1024


class RandomAgent:
    """Few names are used, so that files, folders and links often take each other's place."""

    def __init__(self, box, tree, seed):
        self.box, self.tree, self.random = box, tree, random.Random(seed)

    def free_path(self):
        """Return a path at which nothing is, and that no file or link is above."""
        path = self.tree
        for name in self.random.choices("abc", k=self.random.randint(1, 3)):
            if path.is_symlink() or path.is_file():
                path.unlink()
            path.mkdir(exist_ok=True)
            path /= name
        self.delete(path)
        return path

    def existing(self):
        """Return a file, a link or a folder."""
        paths = sorted(set(files_in(self.tree)) - {".gitignore", "big"})
        if not paths:
            return write(self.free_path())
        parts = self.random.choice(paths).split("/")
        return self.tree.joinpath(*parts[: self.random.choice([1, 3, 3])])

    def delete(self, path=None):
        path = path or self.existing()
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)

    def create(self):
        content = self.random.choice([b"", b"same\n", self.random.randbytes(20)])
        self.free_path().write_bytes(content)

    def edit(self):
        if (path := self.existing()).is_file() and not path.is_symlink():
            # The size often stays the same, which a check of sizes and times could miss.
            path.write_text(f"{self.random.randint(1, 3)}\n")

    def rename(self):
        os.rename(self.existing(), aside := self.box.root / "aside")
        os.rename(aside, self.free_path())

    def change_mode(self):
        if (path := self.existing()).is_file() and not path.is_symlink():
            path.chmod(path.stat().st_mode ^ 0o111)

    def link(self):
        self.free_path().symlink_to(self.random.choice(["a", "../b", "nowhere", "."]))

    def stage(self):
        self.box.git(self.tree, "add", "--all", "--", ".", ":!big")

    def commit(self):
        self.stage()
        self.box.git(self.tree, "commit", "-q", "--allow-empty", "-m", "work")

    def wipe(self):
        self.box.git(self.tree, "reset", "-q", "--hard")
        self.box.git(self.tree, "clean", "-qfd")

    def write_too_much(self):
        (self.tree / "big").write_bytes(self.random.randbytes(MAX_BYTES + 1))

    def act(self):
        often = [self.create, self.edit, self.delete, self.rename, self.change_mode, self.link]
        seldom = [self.stage, self.commit, self.commit, self.wipe, self.write_too_much]
        self.random.choice(often * 2 + seldom)()


def saveable_files(tree):
    return {path: found for path, found in files_in(tree).items() if path != "big"}


@pytest.mark.parametrize("seed", range(longer(6)))
def test_a_rewind_to_any_turn_and_back_gives_exactly_those_trees(box, seed):
    hash_name = "sha256" if seed % 3 == 2 else "sha1"
    tree = box.repo("repo", f"--object-format={hash_name}")
    box.git(tree, "config", "worktreed.snapshotFileSize", str(MAX_BYTES))
    agent, scene, starts = RandomAgent(box, tree, f"{HUNT} {seed}"), Scene(box, tree), []
    for _ in range(5):
        agent.create()
    agent.commit()
    for _ in range(4):
        agent.act()
        starts.append(saveable_files(tree))
        scene.session.prompt()
        for _ in range(agent.random.randint(1, 6)):
            agent.act()
        scene.session.finish_turn()
    later, head = files_in(tree), box.git(tree, "rev-parse", "HEAD")
    for number, (start, end) in enumerate(
        zip(starts, [*starts[1:], saveable_files(tree)], strict=True), 1
    ):
        differing = {path for path in start | end if start.get(path) != end.get(path)}
        shown = scene.ctl("diff", "--turn", str(number), "--json").json["files"]
        assert {each[key] for each in shown for key in ("path", "oldPath")} - {None} == differing
    for number in agent.random.sample(range(1, 5), 4):
        ran = scene.ctl("rewind", "--to", str(number))
        assert (ran.status, saveable_files(tree)) == (0, starts[number - 1]), ran
        assert files_in(tree).get("big") == later.get("big")
        staged = box.git(tree, "diff", "--cached", "--name-only", "--no-renames").splitlines()
        assert [path for path in staged if later.get(path) != starts[number - 1].get(path)] == []
        if files_in(tree) != later:
            scene.follow_hint(ran)
        assert (files_in(tree), box.git(tree, "rev-parse", "HEAD")) == (later, head)
