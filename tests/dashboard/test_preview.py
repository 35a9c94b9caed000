"""The dashboard's preview of a worktree's diff."""

import shutil

import anyio.to_thread
import pytest

from tests.support.processes import wait_for_exit
from tests.support.sandbox import spy_on_git, write

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("size", [(80, 30), (200, 50)])
async def test_it_follows_the_selection_and_later_edits(box, repo, dashboard, size):
    first, second = box.worktree(repo, "a"), box.worktree(repo, "b")
    box.commit(first, "f", "committed in a\n")
    write(second / "new", "untracked in b\n")
    async with dashboard(repo, size) as viewer:
        await viewer.select("a")
        await viewer.press("d")
        await viewer.until("+committed in a")
        assert "-one" in viewer.text
        await viewer.select("b")
        await viewer.until("+untracked in b")
        assert "committed in a" not in viewer.text
        # These edits leave every count of the row as it was.
        for version in ("second", "third"):
            write(second / "new", f"{version} version\n")
            await viewer.until(f"+{version} version")
        await viewer.press("d")
        await viewer.until(lambda: "third version" not in viewer.text)


async def test_a_diff_that_never_ends_blocks_no_key_and_is_abandoned(box, repo, dashboard):
    # Otherwise the timeout could end git, and not the daemon's giving up on the request.
    box.env["WORKTREED_GIT_TIMEOUT"] = "3600"
    gate = box.gate()
    spy_on_git(box, f'case "$PWD $*" in */slow*--unified*) {gate.shell};; esac')
    for name in ("slow", "quick"):
        write(box.worktree(repo, name) / "new", f"in {name}\n")
    async with dashboard(repo) as viewer:
        await viewer.select("slow")
        await viewer.press("d")
        held_git = await anyio.to_thread.run_sync(gate.wait)
        await viewer.until("Reading the diff")
        await viewer.select("quick")
        await viewer.until("+in quick")
        wait_for_exit(held_git)


async def test_a_files_name_and_content_stay_text(box, repo, dashboard):
    write(
        repo / "[b]\x1b[2J", "[red]x[/nope]\x1b]0;t\x07\x0c\udcff\u202e\n++ not a header\n\tz\r\n"
    )
    async with dashboard(repo) as viewer:
        await viewer.press("d")
        await viewer.until("  [b]\\x1b[2J +3")
        assert (
            "+[red]x[/nope]\\x1b]0;t\\x07\\x0c\\xff\\u202e\n+++ not a header\n+    z\n"
            in viewer.text
        )
        assert "\x1b" not in viewer.text


async def test_a_long_diff_scrolls_and_keeps_its_place_after_an_edit(box, repo, dashboard):
    lines = "".join(f"line {number}\n" for number in range(100))
    write(repo / "long", lines)
    async with dashboard(repo) as viewer:
        await viewer.press("d")
        await viewer.until("+line 0\n")
        await viewer.press(*["space"] * 8)
        await viewer.until("+line 99\n")
        write(repo / "long", lines.replace("line 99", "changed"))
        await viewer.until("+changed\n")
        await viewer.press("b")
        await viewer.until("+line 70\n")


async def test_it_says_when_the_diff_is_cut(box, repo, dashboard):
    write(repo / "large", ("x" * 100_000 + "\n") * 5)
    async with dashboard(repo) as viewer:
        await viewer.press("d")
        await viewer.until("The preview ends here")


async def test_a_missing_worktree_shows_why_and_not_the_diff_of_its_parent(box, repo, dashboard):
    shutil.rmtree(tree := box.worktree(repo, "repo/inner"))
    async with dashboard(repo) as viewer:
        await viewer.select("inner")
        await viewer.press("d")
        await viewer.until(f"there is no working tree at {tree}")
