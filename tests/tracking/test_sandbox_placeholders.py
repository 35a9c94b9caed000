"""The files that Claude Code's sandbox puts in a checkout are not work, and all others are."""

import pytest

from tests.support.placeholders import (
    PLACEHOLDERS,
    add_placeholders,
    delete_placeholders,
    in_sandbox,
)
from tests.support.sandbox import GIT, script, write
from tests.support.users import needs_program


def dirty_count(box, tree):
    """The count on which the cache and the in-process code agree."""
    cached, direct = (box.ctl(tree, "precheck", *flags).json for flags in ([], ["--no-daemon"]))
    assert cached == direct
    return cached["dirtyCount"]


@pytest.mark.parametrize("partial_files", ["0", "1000"], ids=["partial status", "full status"])
def test_only_an_empty_read_only_file_with_a_protected_name_is_left_out(box, repo, partial_files):
    client = box.serve(partial_files=partial_files)

    def count():
        found = dirty_count(box, repo)
        client.call("daemon.settle")
        return found

    assert count() == 0
    add_placeholders(repo)
    assert len(box.git(repo, "status", "--porcelain").splitlines()) == 12
    assert count() == 0
    (repo / ".bashrc").chmod(0o644)
    assert count() == 1
    write(repo / ".bashrc", "mine\n").chmod(0o444)
    assert count() == 1
    write(repo / "__init__.py", "").chmod(0o444)
    assert count() == 2
    write(repo / ".claude/notes.db")
    assert count() == 2
    write(repo / ".claude/plans/one.md")
    assert count() == 3
    (repo / ".claude/plans/one.md").unlink()
    assert count() == 2
    box.git(repo, "add", ".profile")
    assert count() == 3


@pytest.mark.parametrize("folder", ["tracked", "new"])
@pytest.mark.parametrize("shown", ["normal", "all", "no"])
def test_they_are_left_out_of_a_subfolder_whatever_status_shows(box, repo, folder, shown):
    box.commit(repo, "tracked/g")
    box.git(repo, "config", "status.showUntrackedFiles", shown)
    box.ctl(repo, "claim", "--pid", "1")
    add_placeholders(repo / folder)
    assert dirty_count(box, repo) == 0
    write(repo / folder / "real")
    listed = box.ctl(repo, "rescue", "list", "--json").json["snapshots"]
    assert [each["changed"] for each in listed] == [[f"{folder}/real"]]


def test_they_are_left_out_when_they_vanish_just_after_git_has_listed_them(box, repo):
    add_placeholders(repo)
    vanish = f'case "$*" in *" status "*) cd {repo}; rm -f {" ".join(PLACEHOLDERS)};; esac'
    script(box.root / "spy/git", f'{GIT} "$@" || exit\n{vanish}')
    env = {"PATH": f"{box.root}/spy:{box.env['PATH']}"}
    assert box.ctl(repo, "precheck", "--no-daemon", env=env).json["state"] == "CLEAN"
    assert not (repo / ".bashrc").exists()


def test_they_are_neither_drift_nor_leaks_nor_overlap_nor_lost(box, repo, client):
    other, me = box.worktree(repo), box.stand_in(repo)
    me.ctl("claim")
    write(repo / "f", "edited\n")
    client.call("daemon.settle")
    me.ctl("claim")
    for tree in (repo, other):
        add_placeholders(tree)
    client.call("daemon.settle")
    assert me.ctl("verdict").verdict == "clear"
    assert box.ctl(repo, "overlap", "--json").json["overlaps"] == []
    assert [w["dirtyCount"] for w in box.ctl(repo, "list", "--json").json["worktrees"]] == [1, 0]
    delete_placeholders(repo)
    client.call("daemon.settle")
    history = box.ctl(repo, "rescue", "list", "--json").json
    assert ([each["changed"] for each in history["snapshots"]], history["lost"]) == ([["f"]], [])


def test_a_real_file_in_a_placeholders_place_is_drift_but_no_leak(box, repo):
    other, me = box.worktree(repo), box.stand_in(repo)
    for tree in (repo, other):
        add_placeholders(tree)
    me.ctl("claim")
    delete_placeholders(repo)
    assert me.ctl("verdict").verdict == "clear"
    write(repo / ".mcp.json", "{}\n")
    signals = me.ctl("verdict", "--json").json["signals"]
    assert (signals["drift"]["paths"], signals["leaks"]["leaks"]) == ([".mcp.json"], [])


def test_a_real_file_that_a_placeholder_replaces_is_lost_and_comes_back(box, repo, client):
    box.stand_in(repo).ctl("claim")
    real = write(repo / ".mcp.json", "{}\n")
    client.call("daemon.settle")
    real.unlink()
    add_placeholders(repo)
    client.call("daemon.settle")
    restored = box.ctl(repo, "rescue", "restore", "--lost", "--json").json["files"]
    assert ([each["path"] for each in restored], real.read_text()) == ([".mcp.json"], "{}\n")


def test_leftover_ones_do_not_keep_a_worktree_but_a_real_file_among_them_does(box, repo):
    tree = box.worktree(repo)
    add_placeholders(tree)
    real = write(tree / ".claude/notes.md")
    refused = box.ctl(repo, "remove", "w")
    assert "1 uncommitted change (.claude/notes.md)" in refused.stderr
    real.unlink()
    assert box.ctl(repo, "remove", "w").status == 0
    box.ctl(repo, "undo")
    assert all((tree / name).exists() for name in PLACEHOLDERS)


def test_they_are_not_copied_into_a_new_worktree(box, repo):
    box.commit(repo, ".gitignore", ".env\n.mcp.json\n")
    box.commit(repo, ".worktreeinclude", ".env\n.mcp.json\n")
    write(repo / ".env")
    add_placeholders(repo)
    included = box.ctl(repo, "create", "t", "--json").json["included"]
    assert [each["path"] for each in included] == [".env"]


@needs_program("bwrap")
def test_inside_the_sandbox_a_covered_path_of_any_name_is_left_out(box, repo):
    covered = [repo / name for name in (*PLACEHOLDERS, "denied.pem")]
    assert in_sandbox(box, repo, "precheck", covered=covered).json["state"] == "CLEAN"
    write(repo / ".claude/notes.md")
    assert in_sandbox(box, repo, "precheck", covered=covered).json["dirtyCount"] == 1
