"""The dashboard's table, details, filter and help, against a real daemon."""

import time

import pytest

from tests.support.sandbox import write
from tests.support.sessions import Session

pytestmark = pytest.mark.anyio

MARKUP = "[red]x[/] [@click=app.quit]y[/] [/nope] \x1b[2J\x1b]0;t\x07"
MARKUP_SHOWN = "[red]x[/] [@click=app.quit]y[/] [/nope] \\x1b[2J\\x1b]0;t\\x07"


async def test_it_shows_the_cells_of_status_and_follows_edits(box, repo, dashboard):
    tree = box.worktree(repo, "login", "fix/login")
    box.commit(tree)
    async with dashboard(repo) as viewer:
        write(tree / "new", "a\nb\n")
        await viewer.until("+3 *1")
        status = box.ctl(repo, "status").stdout.splitlines()
        assert [line[2:].split() for line in viewer.lines[1:4]] == [line.split() for line in status]


async def test_the_details_are_those_of_the_selected_row(box, repo, dashboard):
    tree = box.worktree(repo, "login", "fix/login")
    box.commit(tree, "f", "theirs\n")
    box.commit(repo, "f", "ours\n")
    session = Session(box, tree)
    session.prompt("Fix the login form")
    session.ask_permission()
    async with dashboard(repo) as viewer:
        await viewer.select("login")
        await viewer.until("with main in f")
        details = " ".join(viewer.text.partition("── login")[2].split())
        assert "branch fix/login, 1 ahead of main and 1 behind" in details
        assert f"path {tree} " in details
        assert f"claude (pid {session.host.pid}) waiting for" in details
        assert "permission: Bash task Fix the login form" in details
        await viewer.select("repo")
        assert "fix/login, 1 ahead" not in viewer.text


@pytest.mark.parametrize(
    ("own", "on_main", "said"),
    [(0, 0, "level with main"), (1, 0, "1 ahead of main, 1 file changed"), (0, 1, "1 behind main")],
)
async def test_the_details_leave_out_a_count_of_no_commits(
    box, repo, dashboard, own, on_main, said
):
    for tree in [box.worktree(repo)] * own + [repo] * on_main:
        box.commit(tree)
    async with dashboard(repo) as viewer:
        await viewer.select("w")
        await viewer.until(f"branch     w, {said}\n")


async def test_the_details_have_a_note_that_the_table_cuts(box, repo, dashboard):
    Session(box, repo).ask_permission("AToolWithARatherLongName")
    Session(box, repo, format="codex")
    note = "permission: AToolWithARatherLongName; shared checkout"
    async with dashboard(repo) as viewer:
        await viewer.until(f"note       {note}")
        await viewer.pilot.resize_terminal(200, 24)
        await viewer.until(lambda: note in viewer.lines[2] and viewer.text.count(note) == 1)


async def test_times_tick_with_no_event(box, repo, dashboard, monkeypatch):
    Session(box, repo).prompt("Work")
    async with dashboard(repo) as viewer:
        await viewer.until("claude working")
        real_time = time.time
        monkeypatch.setattr(time, "time", lambda: real_time() + 7200)
        await viewer.until("claude working 2h")


async def test_a_reorder_does_not_move_the_selection(box, repo, dashboard):
    trees = {name: box.worktree(repo, name) for name in "abc"}
    async with dashboard(repo) as viewer:
        await viewer.select("b")
        session = Session(box, trees["c"])
        session.prompt("Work")
        session.ask_permission()
        await viewer.until(lambda: viewer.ids == ["c", "repo", "a", "b"])
        assert viewer.selected == "b"
        box.git(repo, "worktree", "remove", trees["a"])
        await viewer.until(lambda: viewer.ids == ["c", "repo", "b"])
        assert viewer.selected == "b"


async def test_two_detached_rows_with_one_id_differ(box, repo, dashboard):
    for folder in ("left", "right"):
        box.git(repo, "worktree", "add", "-q", "--detach", box.root / folder / "w")
    async with dashboard(repo) as viewer:
        assert "w (in left)" in viewer.lines[3]
        assert "w (in right)" in viewer.lines[4]
        await viewer.press("end", "x", "y")
        await viewer.until("Moved w to the trash")
        assert [(box.root / folder / "w").exists() for folder in ("left", "right")] == [True, False]


async def test_the_filter_takes_keys_as_text_and_matches_every_word(box, repo, dashboard):
    box.worktree(repo, "quux", "Fix/one")
    box.worktree(repo, "quiet", "feat/two")
    async with dashboard(repo) as viewer:
        await viewer.press(*"/qu")
        await viewer.until(lambda: viewer.ids == ["quiet", "quux"])
        await viewer.press("space", *"fixy")
        await viewer.until("No worktree matches")
        await viewer.press("enter", "x", "y", "enter", "down", "end", "slash", "backspace", "enter")
        await viewer.until(lambda: viewer.ids == ["quux"])
        await viewer.press("escape")
        await viewer.until(lambda: viewer.ids == ["repo", "quiet", "quux"])
        assert viewer.selected == "quux"


async def test_typing_an_id_selects_it_before_rows_that_only_mention_it(box, repo, dashboard):
    for name in ("a", "research", "search"):
        write(box.worktree(repo, name) / "f", f"{name}\n")
    async with dashboard(repo) as viewer:
        await viewer.until(lambda: viewer.text.count("will conflict") >= 3)
        await viewer.press(*"/sea")
        await viewer.until(lambda: viewer.ids == ["a", "research", "search"])
        assert viewer.selected == "research"
        await viewer.press(*"rch")
        await viewer.until(lambda: viewer.selected == "search")


async def test_the_keys_for_help_and_quitting_stay_on_a_narrow_terminal(repo, dashboard):
    async with dashboard(repo, (41, 12)) as viewer:
        assert viewer.lines[-1] == "↑↓ move  / filter  d diff  ? help  q quit"
        await viewer.press("d")
        await viewer.until("↑↓ move  Space b page  ? help  q quit")


@pytest.mark.parametrize("size", [(80, 24), (200, 50)])
async def test_every_one_of_many_rows_can_be_reached(box, repo, dashboard, size):
    names = [f"task-{number:02}" for number in range(45)]
    for name in names:
        box.worktree(repo, name)
    async with dashboard(repo, size) as viewer:
        assert names[-1] not in viewer.text
        await viewer.press("end")
        await viewer.until(lambda: viewer.selected == names[-1] and "46 of 46" in viewer.text)
        await viewer.press("pageup")
        await viewer.until(lambda: viewer.selected == viewer.ids[0] != "repo")
        await viewer.press("home", "up")
        await viewer.until(lambda: viewer.selected == "repo")
        assert "q quit" in viewer.lines[-1]


async def test_a_long_id_is_not_cut_at_any_size(box, repo, dashboard):
    box.worktree(repo, name := "a-long-name-" * 5 + "end")
    box.worktree(repo, "z")
    async with dashboard(repo) as viewer:
        await viewer.press("down")
        await viewer.until(lambda: viewer.selected == name)
        for size in ((10, 3), (1, 1), (200, 50)):
            await viewer.pilot.resize_terminal(*size)
        await viewer.until(lambda: viewer.selected == name)
        await viewer.press("down")
        await viewer.until(lambda: viewer.selected == "z")


async def test_names_prompts_and_subjects_stay_text(box, repo, dashboard):
    tree = box.worktree(repo, "[b]\x1b[5m\udcff", "$x{y}</b>")
    box.commit(tree, message=f"subject {MARKUP}")
    Session(box, tree).prompt(f"task {MARKUP}")
    async with dashboard(repo, (200, 30)) as viewer:
        await viewer.select("[b]\\x1b[5m\\xff")
        await viewer.until(f"subject {MARKUP_SHOWN}")
        assert "task [red]x[/] [@click=app.quit]y[/] [/nope]" in viewer.text
        assert "$x{y}</b>" in viewer.text
        await viewer.press("x")
        await viewer.until("Move [b]\\x1b[5m\\xff ($x{y}</b>) to the trash?")
        assert "\x1b" not in viewer.text
        write(tree / "[bold]\x1b[7m")
        await viewer.press("y")
        await viewer.until("hint:")
        assert "[b]\\x1b[5m\\xff" in viewer.text.partition("subject")[2]
        assert "\x1b" not in viewer.text


async def test_it_says_when_it_is_disconnected_and_outlives_a_restart(box, repo, dashboard):
    tree = box.worktree(repo)
    async with dashboard(repo) as viewer:
        await viewer.select("w")
        box.ctl(repo, "daemon", "stop")
        await viewer.until("Disconnected")
        await viewer.press("x", "y")
        await viewer.until("no daemon is listening")
        write(tree / "new")
        box.serve()
        await viewer.until("*1")
        assert "Disconnected" not in viewer.text
        assert viewer.selected == "w"


async def test_all_repositories_share_one_table(box, client, dashboard):
    async with dashboard(None) as viewer:
        await viewer.until("No repositories are registered")
        trees = {}
        for name in ("shop", "blog"):
            trees[name] = box.worktree(box.repo(name), f"{name}-trees/fix")
            client.call("register", path=trees[name])
        await viewer.until(lambda: viewer.ids == ["blog", "blog/fix", "shop", "shop/fix"])
        await viewer.select("shop/fix")
        await viewer.press("x", "y")
        await viewer.until(lambda: viewer.ids == ["blog", "blog/fix", "shop"])
        assert (trees["blog"].exists(), trees["shop"].exists()) == (True, False)


async def test_a_key_that_closes_the_help_does_nothing_else(repo, dashboard):
    async with dashboard(repo) as viewer:
        await viewer.press("question_mark")
        await viewer.until("go to the agent's tmux pane")
        await viewer.press("x")
        await viewer.until(lambda: viewer.selected == "repo")
        assert "main checkout" not in viewer.text
