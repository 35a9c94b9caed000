"""Syncing and landing from the dashboard, and undoing that."""

import pytest

from tests.dashboard.test_terminal import watch
from tests.support.processes import wait_for_exit
from tests.support.sandbox import script
from tests.support.sessions import Session


@pytest.fixture
def trees(box, repo):
    """Each has a commit, and is behind main."""
    trees = {id: box.worktree(repo, id) for id in "ab"}
    for id, tree in trees.items():
        box.commit(tree, id)
    box.commit(repo, "on-main")
    return trees


@pytest.fixture
def held_check(box, repo):
    gate = box.gate()
    box.git(repo, "config", "worktreed.check", script(box.root / "check", gate.shell))
    return gate


def tip(box, repo, branch="main"):
    return box.git(repo, "rev-parse", branch)


def words(viewer):
    return " ".join(viewer.text.split())


async def select(viewer, id):
    """By name, because the rows change their order while branches move."""
    await viewer.press("slash", id, "ctrl+u", "enter")
    await viewer.until(lambda: viewer.selected == id)


async def answer_yes(viewer, id, key):
    await select(viewer, id)
    await viewer.press(key, "y")


@pytest.mark.anyio
async def test_the_row_in_the_question_is_changed_and_undo_takes_back_only_that(
    box, repo, client, trees, dashboard
):
    main, a = tip(box, repo), tip(box, repo, "a")
    other = box.worktree(repo, "other")
    async with dashboard(repo) as viewer:
        await answer_yes(viewer, "a", "s")
        await viewer.until("Synced a with main")
        assert tip(box, repo, "a^") == main

        await select(viewer, "b")
        await viewer.press("l")
        await viewer.until("Land b (b) on main, and then move it to the trash?")
        session = Session(box, trees["a"])
        session.prompt("Work")
        session.ask_permission()
        await viewer.until("1 waiting")
        await viewer.press("y")
        await viewer.until("Landed b on main, with no check")
        assert ((repo / "b").exists(), (repo / "a").exists()) == (True, False)

        client.call("remove", path=repo, id="other")
        await viewer.press("u")
        await viewer.until("Restored b")
        assert (tip(box, repo), trees["b"].exists(), other.exists()) == (main, True, False)

        await viewer.press("u")
        await viewer.until("hint:")
        assert tip(box, repo, "a^") == main
        session.end_call()
        session.finish_turn()
        await viewer.press("u")
        await viewer.until("Moved a back")
        assert tip(box, repo, "a") == a


@pytest.mark.anyio
async def test_nothing_is_done_without_y_or_after_a_new_commit(box, repo, trees, dashboard):
    main = tip(box, repo)
    async with dashboard(repo) as viewer:
        await select(viewer, "a")
        await viewer.press("l", "n", "s", "enter", "u")
        await viewer.until("Nothing to undo")
        for key in "sl":
            await viewer.press(key)
            await viewer.until("a (a) on")
            late = box.commit(trees["a"], "late")
            await viewer.press("y")
            await viewer.until(
                lambda: "another branch or commit after the question" in words(viewer)
            )
            assert (tip(box, repo), tip(box, repo, "a")) == (main, late)


@pytest.mark.anyio
async def test_keys_work_during_a_check_and_u_stops_the_last_landing(
    box, repo, trees, held_check, dashboard
):
    async with dashboard(repo) as viewer:
        await answer_yes(viewer, "a", "l")
        await viewer.until("Landing a: Checking a")
        await answer_yes(viewer, "b", "l")
        await viewer.until("Landing b: waiting in the queue, with 1 ahead: a is being checked")
        await viewer.until("queued to land")
        await viewer.press("l")
        await viewer.until("b is in the queue already")
        await viewer.press("x", "y")
        await viewer.until("kept b: it is queued to land")
        await viewer.press("u")
        await viewer.until("Stopped the landing of b")
        held_check.wait()
        held_check.open()
        await viewer.until("Landed a on main\n")
        assert ((repo / "a").exists(), (repo / "b").exists()) == (True, False)


@pytest.mark.anyio
async def test_refused_landings_stay_on_the_screen_until_dismissed(box, repo, trees, dashboard):
    box.git(repo, "config", "worktreed.check", "seq -f 'line %g' 100; false")
    box.commit(repo, "b", "another b\n")
    async with dashboard(repo) as viewer:
        await answer_yes(viewer, "b", "s")
        await viewer.until(lambda: "did not sync b" in viewer.text and "hint:" in viewer.text)
        await answer_yes(viewer, "a", "l")
        await viewer.until("line 100\nhint:")
        await answer_yes(viewer, "b", "l")
        await viewer.until(lambda: "did not land b" in viewer.text and "1 more" in viewer.text)
        await viewer.press("escape")
        await viewer.until(lambda: "did not land a" in viewer.text and "line 100" in viewer.text)
        await viewer.press("escape")
        await viewer.until(lambda: "did not land" not in viewer.text)


@pytest.mark.parametrize("key", ["q", "\x03"])
def test_quitting_lets_a_landing_finish_and_ctrl_c_stops_it(
    box, repo, client, trees, held_check, key
):
    terminal = watch(box, repo)
    terminal.expect("3 worktrees")
    terminal.type("/a\rly")
    check = held_check.wait()
    terminal.type(key)
    if key == "q":
        terminal.expect("The landing of a goes on in the daemon")
        assert terminal.finish() == 0
        held_check.open()
    else:
        terminal.expect("Stopped the landing of a")
        assert terminal.finish() == 130
    wait_for_exit(check)
    # This landing gets its turn only after the first one has ended.
    box.git(repo, "config", "worktreed.check", "true")
    client.call("land", path=repo, ids=["b"])
    assert (repo / "a").exists() == (key == "q")


@pytest.mark.anyio
async def test_a_stop_that_comes_after_the_move_does_not_claim_to_have_worked(
    box, repo, trees, dashboard
):
    gate = box.gate()
    box.git(repo, "config", "worktreed.preRemove", script(box.root / "slow", gate.shell))
    async with dashboard(repo) as viewer:
        await answer_yes(viewer, "a", "l")
        await viewer.until("Running worktreed.preRemove")
        await viewer.press("u")
        await viewer.until("stopped too late")
        assert (repo / "a").exists()
