"""Ten processes land at once, while a person edits and commits in the main checkout."""

import itertools
import json

import pytest

from tests.landing.scene import everything, leave_uncommitted_work, status, subjects, task, tip
from tests.support.processes import DEADLINE_S
from tests.support.sandbox import script, write

FILES = {
    **{f"fine{n}": {f"fine{n}": "fine\n"} for n in range(4)},
    # Whichever of a pair comes second is refused.
    "clash1": {"f": "one way\n"},
    "clash2": {"f": "another way\n"},
    "left": {"left": "passes alone\n"},
    "right": {"right": "passes alone\n"},
    "broken1": {"broken": "1\n"},
    "broken2": {"broken": "2\n"},
}
PERSONS_COMMITS = 4


def keep_trying(box, repo, *args):
    """Run git as a person does, who tries again when git says that another is at work."""
    while (ran := box.run("git", *args, cwd=repo, check=False)).status:
        assert "index.lock" in ran.stderr or "cannot lock ref" in ran.stderr, ran


@pytest.mark.parametrize(
    "daemons", [[True], [False], [True, False]], ids=["daemon", "in-process", "mixed"]
)
def test_main_only_ever_moves_to_a_commit_that_passed(box, repo, daemons):
    trees = {name: task(box, repo, name, **files) for name, files in FILES.items()}
    passed, gate = write(box.root / "passed", ""), box.gate()
    # Each check reports to the person without waiting, so that the person races with the landing.
    check = script(
        box.root / "check",
        f"mkdir {box.root}/busy || {{ touch {box.root}/overlapped; exit 1; }}\n"
        f"trap 'rmdir {box.root}/busy' EXIT\n"
        "if [ -f broken ] || [ -f left -a -f right ]; then exit 1; fi\n"
        f"git rev-parse HEAD >> {passed}; {gate.shell.partition(';')[0]}",
    )
    box.git(repo, "config", "worktreed.check", check)
    leave_uncommitted_work(box, repo)
    own_work, before = status(box, repo), {n: everything(box, tree) for n, tree in trees.items()}
    if any(daemons):
        box.serve()
    processes = {
        name: box.popen(
            "worktreectl", "land", name, "--json", *([] if daemon else ["--no-daemon"]), cwd=repo
        )
        for name, daemon in zip(trees, itertools.cycle(daemons))
    }

    for number in range(PERSONS_COMMITS):
        gate.wait()
        write(repo / f"person{number}", "mine\n")
        keep_trying(box, repo, "add", f"person{number}")
        keep_trying(box, repo, "commit", "-qm", f"person {number}", f"person{number}")
        write(repo / "notes/untracked", f"edit {number}\n")
    results = {
        n: json.loads(each.communicate(timeout=5 * DEADLINE_S)[0]) for n, each in processes.items()
    }

    refused = {name: each["error"]["code"] for name, each in results.items() if "error" in each}
    kinds = sorted((name.rstrip("12").replace("right", "left"), c) for name, c in refused.items())
    failed = [("broken", "CHECK_FAILED")] * 2
    assert kinds == [*failed, ("clash", "MERGE_CONFLICT"), ("left", "CHECK_FAILED")]
    landed = [each["landed"][0] for name, each in results.items() if name not in refused]
    reflog = box.git(repo, "log", "--walk-reflogs", "--format=%H %gs", "main").split("\n")
    moved_to = [line.split()[0] for line in reflog if " commit" not in line]
    assert sorted(moved_to) == sorted(each["after"] for each in landed)
    assert set(moved_to) <= set(passed.read_text().split())
    assert len({each["undo"] for name, each in results.items() if name not in refused}) == 6
    assert not (box.root / "overlapped").exists()
    for name, tree in trees.items():
        if name in refused:
            assert everything(box, tree) == before[name]
        else:
            assert (tree.exists(), tip(box, repo, name)) == (False, "")
            for file, content in FILES[name].items():
                assert box.git(repo, "show", f"main:{file}") + "\n" == content
    persons = [each for each in reversed(subjects(box, repo)) if each.startswith("person")]
    assert persons == [f"person {number}" for number in range(PERSONS_COMMITS)]
    touched = box.git(repo, "log", "--grep=^person", "--format=", "--name-only").split()
    assert sorted(touched) == [f"person{number}" for number in range(PERSONS_COMMITS)]
    assert (status(box, repo), box.git(repo, "show", ":staged")) == (own_work, "staged")
    assert (repo / "notes/untracked").read_text() == f"edit {PERSONS_COMMITS - 1}\n"
