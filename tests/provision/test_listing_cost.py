"""Listing the worktrees costs more with each one, so a create does not repeat it without need."""

from tests.support.sandbox import spy_on_git


def test_a_create_that_copies_files_lists_as_often_from_any_checkout(box, repo):
    (repo / ".worktreeinclude").write_text(".env\n")
    linked = box.worktree(repo)
    calls = spy_on_git(box)

    def listings(cwd, name):
        calls.write_text("")
        box.ctl(cwd, "--no-daemon", "create", name, "--no-fetch")
        assert (repo / ".claude/worktrees" / name).is_dir()
        return calls.read_text().count(" worktree list ")

    assert 0 < listings(repo, "from-main") == listings(linked, "from-linked")
