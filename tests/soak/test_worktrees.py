"""Agents create worktrees, work in them, and remove and restore them, without a pause."""

import itertools
import random
import re
import shutil
from collections import Counter
from pathlib import Path

import pytest

from tests.lifecycle.states import picture
from tests.soak.load import AGENTS, FILES, SECONDS, commit_files, holdings, work
from tests.support import oracle
from tests.support.hunt import HUNT
from tests.support.sandbox import write

pytestmark = pytest.mark.soak


def picture_without_port_offset(box, tree):
    """Another agent's new worktree may take the offset while this one is in the trash."""
    whole = picture(box, tree)
    _, variables, _ = whole["admin"]["worktreed.env"]
    whole["admin"]["worktreed.env"] = re.sub(rb"WORKTREE_PORT_OFFSET=\d+", b"", variables)
    return whole


class Agent:
    def __init__(self, box, repo, number):
        self.box, self.repo, self.number = box, repo, number
        self.process, self.client = box.stand_in(box.root), box.connect()
        self.random = random.Random(HUNT * 100 + number)
        self.jobs = itertools.count()
        self.done = Counter()
        # Each branch, and the commit that it must still be at.
        self.tips = {}

    def ctl(self, *args):
        return self.process.ctl("-C", self.repo, *args)

    def do_a_job(self):
        name = f"agent{self.number}-{next(self.jobs)}"
        created = self.ctl("create", name)
        assert created.status == 0, created
        tree = Path(created.stdout.strip())
        self.process.move_to(tree)
        assert self.process.ctl("claim").status == 0
        for _ in range(self.random.randint(5, 25)):
            self.change(tree)
            self.ask(tree)
        self.tips[name] = self.box.git(tree, "rev-parse", "HEAD")
        self.leave(tree)
        self.done["worktrees"] += 1

    def change(self, tree):
        path = tree / self.random.choice(FILES)
        content = f"{self.random.random()}\n"
        match self.random.choice(["edit"] * 4 + ["new", "delete", "folder", "stage", "commit"]):
            case "edit":
                write(path, content)
            case "new":
                write(tree / f"new{self.random.randrange(3)}/{self.random.randrange(9)}", content)
            case "delete":
                path.unlink(missing_ok=True)
            case "folder":
                shutil.rmtree(path.parent, ignore_errors=True)
            case "stage":
                self.box.git(tree, "add", "-A")
            case "commit":
                self.box.git(tree, "commit", "-qam", "work", "--allow-empty")

    def ask(self, tree):
        expected = oracle.precheck(self.box, tree)
        match self.random.choice(["socket"] * 6 + ["command", "command", "verdict", "list"]):
            case "socket":
                assert self.client.precheck(tree) == expected
            case "command":
                assert self.process.ctl("precheck").json == expected
            case "verdict":
                assert self.process.ctl("verdict").verdict != "coworker_detected"
            case "list":
                entry = self.client.listed(self.repo)[tree.name]
                assert entry["dirtyCount"] == expected["dirtyCount"]
                assert entry["head"] == self.box.git(tree, "rev-parse", "HEAD")
                assert [agent["pid"] for agent in entry["agents"]] == [self.process.pid]
        self.done["answers"] += 1

    def leave(self, tree):
        notes = write(tree / "notes", content := f"{self.random.random()}\n")
        assert self.process.ctl("rescue", "list").status == 0
        notes.unlink()
        restored = self.process.ctl("rescue", "restore", "notes")
        assert (restored.status, notes.read_text()) == (0, content), restored
        assert self.process.ctl("release").status == 0
        self.process.move_to(self.box.root)
        before = picture_without_port_offset(self.box, tree)
        assert self.ctl("remove", tree.name).code == "WORKTREE_DIRTY"
        for words in (("remove", "--force"), ("undo",)):
            ran = self.ctl(*words, tree.name)
            assert ran.status == 0, ran
        assert picture_without_port_offset(self.box, tree) == before
        for words in (("remove", "--force"), ("trash", "empty")):
            ran = self.ctl(*words, tree.name)
            assert ran.status == 0, ran


def test_no_answer_differs_no_work_is_lost_and_nothing_leaks(box, repo):
    commit_files(box, repo)
    box.start_daemon()
    client, agents = box.connect(), [Agent(box, repo, number) for number in range(AGENTS)]
    # One job each first, so that what is loaded once and kept does not count as a leak.
    work(agents, 0)
    before = holdings(client, repo)
    work(agents, SECONDS)
    after = holdings(client, repo)
    print(f"\n{dict(sum((a.done for a in agents), Counter()))}\nbefore {before}\nafter  {after}")

    assert len(oracle.worktrees(box, repo)) == 1
    box.git(repo, "fsck", "--no-dangling")
    listed = box.git(repo, "branch", "--list", "agent*", "--format=%(refname:short) %(objectname)")
    tips = {name: tip for agent in agents for name, tip in agent.tips.items()}
    assert dict(map(str.split, listed.splitlines())) == tips
    assert after.pop("megabytes") < before.pop("megabytes") * 1.15
    assert after == before
