"""Removing a worktree from the dashboard, and undoing that."""

import pytest

from tests.support.client import RpcError
from tests.support.sandbox import script, write
from tests.support.sessions import Session

pytestmark = pytest.mark.anyio


async def remove(viewer, id):
    await viewer.select(id)
    await viewer.press("x", "y")
    await viewer.until(lambda: f"Moved {id} to the trash" in viewer.text and id not in viewer.ids)


@pytest.mark.parametrize("key", ["n", "enter", "escape", "x", "q"])
async def test_it_asks_first_and_only_y_removes(box, repo, dashboard, key):
    tree = box.worktree(repo, "login", "fix/login")
    async with dashboard(repo) as viewer:
        await viewer.select("login")
        await viewer.press("x")
        await viewer.until(f"Move login (fix/login) to the trash?\n{tree}\n")
        # An undo waits for any removal that was asked for before it.
        await viewer.press(key, "u")
        await viewer.until("Nothing to undo")
        assert tree.exists()


async def test_it_does_not_offer_to_remove_the_main_checkout(repo, dashboard):
    async with dashboard(repo) as viewer:
        await viewer.press("x")
        await viewer.until("repo is the main checkout")
        assert "to the trash?" not in viewer.text


async def test_a_refusal_is_shown_with_its_hint(box, repo, client, dashboard):
    notes = write(box.worktree(repo) / "notes")
    with pytest.raises(RpcError) as refusal:
        client.call("remove", path=repo, id="w")
    async with dashboard(repo) as viewer:
        await viewer.select("w")
        await viewer.press("x", "y")
        await viewer.until("hint:")
        assert f"{refusal.value.message} hint: {refusal.value.hint}" in " ".join(
            viewer.text.split()
        )
        assert notes.exists()


async def test_the_row_in_the_question_is_removed_after_a_reorder(box, repo, dashboard):
    trees = {name: box.worktree(repo, name) for name in "abc"}
    async with dashboard(repo) as viewer:
        await viewer.select("b")
        await viewer.press("x")
        session = Session(box, trees["c"])
        session.prompt("Work")
        session.ask_permission()
        await viewer.until(lambda: viewer.ids[0] == "c")
        await viewer.press("y")
        await viewer.until("Moved b to the trash")
        assert [name for name, tree in trees.items() if tree.exists()] == ["a", "c"]


@pytest.mark.parametrize("change", ["removed", "made again", "other branch", "new commit"])
async def test_nothing_is_removed_if_the_worktree_changed_after_the_question(
    box, repo, dashboard, change
):
    tree, neighbour = box.worktree(repo, "a"), box.worktree(repo, "b")
    async with dashboard(repo) as viewer:
        await viewer.select("a")
        await viewer.press("x")
        if change == "other branch":
            box.git(tree, "switch", "-qc", "other")
        elif change == "new commit":
            box.commit(tree)
        else:
            box.git(repo, "worktree", "remove", tree)
            # Which row is selected next depends on whether the half removed one was shown first.
            await viewer.until(lambda: "a" not in viewer.ids)
            if change == "made again":
                box.git(repo, "worktree", "add", "-q", tree, "a")
        await viewer.until("Move a (a) to the trash?")
        await viewer.press("y")
        await viewer.until("try again")
        assert (tree.exists(), neighbour.exists()) == (change != "removed", True)


async def test_undo_restores_what_was_removed_here_last_first(box, repo, client, dashboard):
    trees = {name: box.worktree(repo, name) for name in "abc"}
    write(trees["a"] / ".env", "secret\n")
    async with dashboard(repo) as viewer:
        await remove(viewer, "a")
        await remove(viewer, "b")
        client.call("remove", path=repo, id="c")
        for name in "ba":
            await viewer.press("u")
            await viewer.until(lambda name=name: viewer.selected == name)
        await viewer.press("u")
        await viewer.until("Nothing to undo")
        assert (trees["a"] / ".env").read_text() == "secret\n"
        assert [name for name, tree in trees.items() if tree.exists()] == ["a", "b"]


async def test_undo_leaves_another_removal_that_has_the_same_name(box, repo, client, dashboard):
    tree = box.worktree(repo)
    async with dashboard(repo) as viewer:
        await remove(viewer, "w")
        (ours,) = client.call("trash.list", path=repo)["entries"]
        client.call("undo", path=repo)
        box.commit(tree)
        (theirs,) = client.call("remove", path=repo, id="w")["removed"]
        assert theirs["trashName"] == ours["name"]
        await viewer.press("u")
        await viewer.until("undone already")
        assert not tree.exists()


async def test_an_undo_that_was_refused_can_be_tried_again(box, repo, dashboard):
    tree = box.worktree(repo)
    async with dashboard(repo) as viewer:
        await remove(viewer, "w")
        obstacle = write(tree / "other")
        await viewer.press("u")
        await viewer.until("hint:")
        obstacle.unlink()
        tree.rmdir()
        await viewer.press("u")
        await viewer.until("Restored w")
        assert (tree / "f").exists()


async def test_keys_work_while_a_removal_is_slow(box, repo, dashboard):
    box.worktree(repo)
    gate = box.gate()
    box.git(repo, "config", "worktreed.preRemove", script(box.root / "slow", gate.shell))
    async with dashboard(repo) as viewer:
        await viewer.select("w")
        await viewer.press("x", "y")
        await viewer.until("Removing w")
        gate.wait()
        await viewer.select("repo")
        gate.open()
        await viewer.until("Moved w to the trash")
