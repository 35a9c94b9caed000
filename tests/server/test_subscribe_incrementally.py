"""A subscription reads only what a change concerns, and still tells what a whole reading would."""

import itertools
import random

import pytest

from tests.support.sandbox import spy_on_git, write
from tests.support.sessions import Session

NAMES = ("f", "shared", "folder/new")


class Subscriber:
    """Its own worktree, `probe`, gets a new file whenever the test needs a newer message."""

    def __init__(self, box, repo):
        self.probe, self.client = box.worktree(repo, "probe"), box.connect()
        self.rows = by_id(self.client.call("subscribe", path=repo)["worktrees"])
        self._counts = itertools.count(1)

    def until(self, condition):
        while not condition(self.rows):
            self.rows = by_id(self.client.receive()["params"]["worktrees"])

    def catch_up(self):
        """The reading that shows the second file began after the one that showed the first."""
        for count in itertools.islice(self._counts, 2):
            write(self.probe / f"probe-{count}")
            self.until(lambda rows, count=count: rows["probe"]["dirtyCount"] == count)
        return self.rows


def by_id(rows):
    return {row["id"]: {**row, "ageSeconds": None} for row in rows}


@pytest.mark.parametrize("seed", range(3))
def test_every_message_equals_a_reading_from_nothing(box, repo, client, seed):
    chance, numbers = random.Random(seed), itertools.count()
    trees = [repo, *(box.worktree(repo, f"w{number}") for number in range(3))]
    subscriber, witness = Subscriber(box, repo), box.connect()

    def edit(tree):
        write(tree / chance.choice(NAMES), f"{next(numbers)}\n" * chance.randint(1, 3))

    def delete(tree):
        (tree / chance.choice(NAMES)).unlink(missing_ok=True)

    def commit(tree):
        box.git(tree, "add", "-A")
        box.git(tree, "commit", "-q", "--allow-empty", "-m", "work")

    def untrack(tree):
        box.git(tree, "rm", "-qf", "--cached", "--ignore-unmatch", chance.choice(NAMES))

    def start_again(tree):
        box.git(tree, "reset", "-q", "--hard", "main")

    verdicts, reasons = set(), set()
    for _ in range(20):
        chance.choice([edit, edit, edit, delete, commit, untrack, start_again])(
            chance.choice(trees)
        )
        rows = subscriber.catch_up()
        assert rows == by_id(witness.call("subscribe", path=repo)["worktrees"])
        witness.call("unsubscribe")
        verdicts |= {row["verdict"] for row in rows.values()}
        reasons |= {reason for row in rows.values() for reason in row["attention"]}
    assert ("worktree_leak_suspected" in verdicts, "conflict" in reasons) == (True, True)


def test_a_leak_begins_and_ends_with_a_file_in_another_worktree(box, repo, client):
    trees = [box.worktree(repo, f"w{number}") for number in range(8)]
    write(trees[-1] / "new")
    subscriber = Subscriber(box, repo)
    client.call("daemon.settle")
    subscriber.catch_up()
    write(trees[0] / "new")
    assert subscriber.catch_up()["w7"]["verdict"] == "worktree_leak_suspected"
    (trees[0] / "new").unlink()
    assert subscriber.catch_up()["w7"]["verdict"] == "clear"


def test_git_calls_grow_with_the_worktrees_and_not_with_their_pairs(box, repo):
    trees = [box.worktree(repo, f"w{number}") for number in range(12)]
    for tree in trees:
        box.commit(tree, tree.name)
        write(tree / f"untracked-{tree.name}")
    calls = spy_on_git(box)
    client = box.serve()
    client.call("subscribe", path=repo)
    assert 0 < calls.read_text().count("diff-tree") < 6 * len(trees)


def test_states_claims_and_lost_work_reach_a_subscriber(box, repo, client):
    tree, subscriber = box.worktree(repo), Subscriber(box, repo)
    holder = box.popen("cat")
    box.ctl(tree, "claim", "--pid", str(holder.pid))
    assert [each["pid"] for each in subscriber.catch_up()["w"]["agents"]] == [holder.pid]
    holder.communicate()
    subscriber.until(lambda rows: not rows["w"]["agents"])

    session = Session(box, tree)
    session.prompt("Fix the login")
    session.ask_permission("Bash")
    subscriber.until(lambda rows: rows["w"]["attention"] == ["waiting"])
    write(tree / "f", "work\n")
    client.call("daemon.settle")
    box.git(tree, "reset", "-q", "--hard")
    subscriber.until(lambda rows: rows["w"]["attention"] == ["waiting", "lost_work"])


def test_a_worktree_that_goes_missing_and_comes_back_is_noticed(box, repo, client):
    box.worktree(repo, "folder/w")
    subscriber = Subscriber(box, repo)
    client.call("daemon.settle")
    subscriber.catch_up()
    (box.root / "folder").rename(box.root / "away")
    assert subscriber.catch_up()["w"]["missing"]
    (box.root / "away").rename(box.root / "folder")
    subscriber.until(lambda rows: rows["w"]["dirtyCount"] == 0)
