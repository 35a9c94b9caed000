"""A kill or a full disk at any step of a rewind loses nothing, and the rewind can be repeated."""

import itertools
import random

import pytest

from tests.lifecycle.test_faults import journal, next_change, strike
from tests.rewind.turns import Scene, files_in
from tests.support.hunt import HUNT
from tests.support.sandbox import write

# Outside `make soak`, a sweep strikes at one step in this many.
STRIDE = 3
WRECK = """
echo 'only staged' > f; git add f; echo wrecked > f
rm -r notes folder file; mkdir file new; echo x > file/x; echo x > new/x; ln -s new folder
"""


@pytest.fixture
def scene(box, repo, client):
    box.commit(repo, "folder/inside")
    box.commit(repo, "file")
    write(repo / "notes", "uncommitted\n")
    return Scene(box, repo)


@pytest.mark.parametrize(
    ("fault", "stride"),
    [
        *(pytest.param(f, 1, marks=pytest.mark.soak) for f in ("kill", "full", "daemon", "client")),
        ("kill", STRIDE),
        ("full", STRIDE),
    ],
)
def test_a_fault_at_any_step_leaves_both_trees_within_reach(
    box, client, repo, scene, fault, stride
):
    outcomes = []
    for step in itertools.count(random.Random(HUNT).randint(1, stride), stride):
        start, later = scene.turn(WRECK), files_in(repo)
        turn = scene.turns()[0]["turn"]
        if (ran := strike(box, repo, fault, step, "rewind")) is None:
            break
        box.git(repo, "gc", "-q", "--prune=now")
        next_change(client, repo)
        outcomes.append(files_in(repo) == start)
        assert (journal(repo), list(repo.glob("**/.worktreed-*~"))) == ([], [])
        # On a full disk the rewind ends, and names the files that it could not write.
        is_partial = fault == "full" and "could not be rewound" in ran.stderr
        assert files_in(repo) in (start, later) or is_partial, ran
        assert files_in(repo) == start or ran.status != 0, ran
        if files_in(repo) != later:
            scene.rewind("--to", str(turn + 1))
            assert files_in(repo) == later
        scene.rewind()
        assert (files_in(repo), scene.status()) == (start, ["?? notes"])
        assert not list(repo.glob(".git/worktreed/rewind-*"))
    assert step > 20, "the driver no longer sees the steps"
    assert fault == "client" or set(outcomes) == {True, False}


def kill_halfway(box, repo, scene):
    start, later = scene.turn(WRECK), files_in(repo)
    strike(box, repo, "kill", ".worktreed-restoring~", "rewind")
    assert files_in(repo) not in (start, later)
    return start, later


def test_an_interrupted_rewind_is_reported_and_the_same_command_finishes_it(box, repo, scene):
    start, later = kill_halfway(box, repo, scene)
    assert "A `rewind` is running, or was interrupted" in scene.ctl("list").stdout
    ran = scene.ctl("rewind")
    assert "was finished; to take it back" in ran.stderr
    assert (ran.status, files_in(repo), scene.status()) == (0, start, ["?? notes"])
    scene.rewind("--to", "2")
    assert files_in(repo) == later


def test_no_dry_run_finishes_an_interrupted_rewind(box, repo, scene):
    kill_halfway(box, repo, scene)
    halfway = files_in(repo), journal(repo)
    for command in ("sync", "land", "cleanup", "undo", "rewind"):
        box.ctl(repo, command, "--dry-run")
        assert (files_in(repo), journal(repo)) == halfway, command
    assert "or was interrupted" in box.ctl(repo, "sync", "--dry-run").stderr


def test_a_file_that_was_edited_after_the_kill_is_kept(box, client, repo, scene):
    kill_halfway(box, repo, scene)
    write(repo / "f", "edited after the kill\n")
    assert "was finished, apart from f;" in scene.ctl("sync", "--no-fetch").stderr
    assert ((repo / "f").read_text(), (repo / "notes").exists()) == (
        "edited after the kill\n",
        True,
    )


def test_it_is_not_finished_under_an_agent_that_has_gone_on(box, client, repo, scene):
    _, later = kill_halfway(box, repo, scene)
    scene.session.prompt()
    (halfway := files_in(repo)).pop(".worktreed-restoring~")
    next_change(client, repo)
    assert (files_in(repo), journal(repo)) == (halfway, [])
    scene.session.finish_turn()
    scene.rewind("--to", "2")
    assert files_in(repo) == later
