"""A checkout in which a stand-in agent takes turns."""

import re
import shlex
import stat

from tests.support.oracle import contents
from tests.support.sessions import Session


def files_in(tree):
    """Every file and link outside `.git`, with its mode and its content."""
    return {
        path: (mode, content)
        for path, (mode, content, _) in contents(tree).items()
        if ".git" not in path.split("/") and not stat.S_ISDIR(mode)
    }


class Scene:
    def __init__(self, box, tree):
        self.box, self.tree, self.session = box, tree, Session(box, tree)

    def sh(self, command):
        self.box.run("sh", "-ec", command, cwd=self.tree)

    def turn(self, command, prompt="do it"):
        """Take a whole turn, in which no hook sees the command. Return the files at its start."""
        start = files_in(self.tree)
        self.session.prompt(prompt)
        self.sh(command)
        self.session.finish_turn()
        return start

    def ctl(self, *words):
        return self.box.ctl(self.tree, *words)

    def rewind(self, *words):
        ran = self.ctl("rewind", "--json", *words)
        assert ran.status == 0, ran
        return ran.json

    def left_alone(self, *words):
        return {each["path"]: each["reason"] for each in self.rewind(*words)["leftAlone"]}

    def refusal(self, *words):
        """The error of a rewind that must have changed nothing."""
        before = files_in(self.tree), self.status()
        ran = self.ctl("rewind", *words)
        assert (ran.status != 0, files_in(self.tree), self.status()) == (True, *before), ran
        return ran.stderr

    def follow_hint(self, ran):
        command = re.search(r"hint: to take it back: worktreectl (.*)", ran.stderr)[1]
        back = self.ctl(*shlex.split(command))
        assert back.status == 0, back
        return back

    def turns(self):
        return self.rewind("--list")["turns"]

    def status(self):
        return self.box.git(self.tree, "status", "--porcelain", "-uall").splitlines()
