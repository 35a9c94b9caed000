"""What the first release stored for Claude Code is put to good use."""

import pytest

from tests.compatibility.releases import Release, switch_to_current_code
from tests.support.hooks import event, send
from tests.support.placeholders import PLACEHOLDERS, add_placeholders, delete_placeholders
from tests.support.sandbox import write


@pytest.fixture(scope="module")
def first_release(tmp_path_factory):
    return Release("695647f", tmp_path_factory.mktemp("release"))


@pytest.mark.parametrize("saw_them_go", [True, False])
def test_placeholders_that_it_saved_are_never_restored(box, repo, first_release, saw_them_go):
    def old_history():
        return first_release.ctl(box, repo, "--no-daemon", "rescue", "list", "--json").json

    box.stand_in(repo)
    real = write(repo / "real")
    add_placeholders(repo)
    (saved,) = old_history()["snapshots"]
    assert len(saved["changed"]) == 24
    delete_placeholders(repo)
    real.unlink()
    if saw_them_go:
        assert len(old_history()["lost"]) == 24
    assert box.ctl(repo, "verdict").values("LOST_FILE") == ["real"]
    assert box.ctl(repo, "rescue", "list", "--json").json["snapshots"][0]["changed"] == ["real"]
    for choice in (["--lost"], ["."], ["--at", str(saved["id"]), "."]):
        assert box.ctl(repo, "rescue", "restore", *choice).status == 0
        assert real.exists()
        assert not any((repo / name).exists() for name in PLACEHOLDERS)


def test_the_worktree_that_it_made_for_a_name_with_a_slash_is_found(box, repo, first_release):
    claude = first_release.stand_in(box, repo)
    asked = event("WorktreeCreate", repo) | {"name": "feat/y"}
    made = send(box, claude, asked, "claude", "--no-daemon").stdout
    assert made == f"{repo}/.claude/worktrees/feat-y\n"
    switch_to_current_code(box, claude)
    assert send(box, claude, asked).stdout == made
