"""Rewinding a turn from the dashboard, and undoing that."""

import pytest

from tests.dashboard.test_landing import select, words
from tests.rewind.turns import Scene, files_in

pytestmark = pytest.mark.anyio

WRECK = "echo bad > f; echo junk > new"
QUESTION = "Rewind a (a) to the start of turn"


@pytest.fixture
def scene(box, repo):
    return Scene(box, box.worktree(repo, "a"))


async def ask(viewer):
    await select(viewer, "a")
    await viewer.press("r")
    await viewer.until(QUESTION)


async def rewind(viewer):
    await ask(viewer)
    await viewer.press("y")
    await viewer.until("Rewound a to the start of turn")


async def test_the_turn_in_the_question_is_rewound_and_undo_takes_back_only_that(
    box, repo, scene, dashboard
):
    box.git(repo, "config", "worktreed.snapshotFileSize", "1k")
    removed = box.worktree(repo, "b")
    scene.turn("echo first > kept")
    start = scene.turn(f"{WRECK}; seq 2000 > big", prompt="tidy [bold]up[/] [/x]")
    wrecked = files_in(scene.tree)
    async with dashboard(repo) as viewer:
        await select(viewer, "b")
        await viewer.press("x", "y")
        await viewer.until("Moved b to the trash")
        await ask(viewer)
        assert f"{QUESTION} 2?" in viewer.text
        assert "Prompt: tidy [bold]up[/] [/x]" in viewer.text
        assert "1 file would be restored, 1 deleted and 1 left alone" in viewer.text
        assert "warning: left alone: big (" in viewer.text
        assert files_in(scene.tree) == wrecked

        # No key can move the selection during a question, but a change of the rows can.
        viewer.app.state.awaited_path = str(repo)
        box.worktree(repo, "late")
        await viewer.until(lambda: viewer.selected == "repo")
        await viewer.press("y")
        await viewer.until("Rewound a to the start of turn 2; u takes that back")
        assert files_in(scene.tree) == {**start, "big": wrecked["big"]}

        await viewer.press("r")
        await viewer.until("no turn has been marked in")
        await viewer.press("u")
        await viewer.until("Put a back as it was before the rewind")
        assert (files_in(scene.tree), removed.exists()) == (wrecked, False)


async def test_nothing_is_rewound_without_y_during_a_turn_or_after_a_newer_one(
    repo, scene, dashboard
):
    scene.turn(WRECK)
    async with dashboard(repo) as viewer:
        await ask(viewer)
        await viewer.press("n")
        await ask(viewer)
        scene.turn("echo later > later")
        later = files_in(scene.tree)
        await viewer.press("y")
        await viewer.until("a began a newer turn after the question, so nothing was done")
        scene.session.prompt()
        await viewer.press("r")
        await viewer.until("is working in a\nhint: interrupt its turn")
        scene.session.finish_turn()
        await viewer.press("r")
        await viewer.until("Nothing to rewind in a since the start of turn 3")
        assert files_in(scene.tree) == later
        assert "new" in later


async def test_a_key_before_the_question_cancels_it(repo, scene, dashboard):
    scene.turn(WRECK)
    async with dashboard(repo) as viewer:
        await select(viewer, "a")
        # The dry run waits for this lock, as it does behind a slow change.
        async with viewer.app._change_lock:
            await viewer.press("r", "y")
            await viewer.until("Did not rewind a")
            await viewer.press("u")
        await viewer.until("Nothing to undo")
        assert QUESTION not in viewer.text
        assert (scene.tree / "new").exists()


async def test_undo_keeps_what_an_agent_did_after_the_rewind(repo, scene, dashboard):
    scene.turn(WRECK)
    async with dashboard(repo) as viewer:
        await rewind(viewer)
        scene.turn("echo better > f")
        better = files_in(scene.tree)
        await viewer.press("u")
        await viewer.until("an agent has begun a newer turn there")
        assert "worktreectl rewind --to 2" in words(viewer)
        assert files_in(scene.tree) == better


async def test_the_preview_switches_between_the_latest_turn_and_all_work(repo, scene, dashboard):
    scene.turn("echo earlier > early")
    scene.turn("echo latest > late")
    async with dashboard(repo, (80, 40)) as viewer:
        await select(viewer, "a")
        await viewer.press("t")
        await viewer.until("1 file changed in turn 2")
        assert ("+latest" in viewer.text, "+earlier" in viewer.text) == (True, False)
        await viewer.press("d")
        await viewer.until("+earlier")
        await viewer.press("t")
        await viewer.until("latest turn of a")
        await viewer.press("t")
        await viewer.until(lambda: "latest turn of a" not in viewer.text)
