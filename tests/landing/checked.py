"""A repository with one worktree, whose new commits are landed through a check."""

import itertools
import re
from pathlib import Path

from tests.support.sandbox import write

MODES = {"daemon": (), "in-process": ("--no-daemon",)}
_numbers = itertools.count()


class Checked:
    def __init__(self, box, repo, tree=None):
        self.box, self.repo = box, repo
        self.tree = tree or box.worktree(repo)
        self.seen = write(box.root / "seen", "")

    def set_check(self, command):
        self.box.git(self.repo, "config", "worktreed.check", command)

    def try_to_land(self, *flags, env=None):
        """Land one more commit, and keep the worktree."""
        self.box.commit(self.tree, "work", f"{next(_numbers)}\n")
        return self.box.ctl(self.tree, "land", "--keep", *flags, env=env)

    def land(self, command=None, env=None):
        """Land with a check that must pass. Return what it printed, and keep the warnings."""
        if command:
            self.set_check(f"exec > {self.seen}\n{command}")
        ran = self.try_to_land("--json", env=env)
        assert ran.status == 0, ran
        assert ran.json["landed"][0]["checked"]
        self.warnings = ran.json["warnings"]
        return self.seen.read_text().removesuffix("\n")

    def start_landing(self, *flags):
        self.box.commit(self.tree, "work", f"{next(_numbers)}\n")
        return self.box.popen("worktreectl", "land", "--keep", *flags, cwd=self.tree)

    @property
    def main(self):
        return self.box.git(self.repo, "rev-parse", "main")

    @property
    def scratch(self):
        (root,) = self.box.state.glob("checks/*/check-*")
        return root

    @property
    def admin(self):
        return Path((self.scratch / ".git").read_text().removeprefix("gitdir: ").strip())


def log_of(ran):
    return Path(re.search(r"its log is (.*\.log)", ran.stderr)[1])
