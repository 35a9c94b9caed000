"""`diff`, with really committing everything as the oracle."""

import os
import shutil

import pytest

from tests.support import oracle
from tests.support.client import RpcError
from tests.support.sandbox import script, write
from tests.support.terminal import Terminal
from tests.support.users import without_privileges

TEXT = "".join(f"line {number}\n" for number in range(20))
HOSTILE = "\x1b[2J\x1b]0;title\x07\r\x08\x9bH"


@pytest.fixture
def tree(box, repo):
    """A worktree with every kind of change, whose base has moved on."""
    for name in ("staged", "edited", "deleted", "moved", "tool", "same", "d/file"):
        write(repo / name, name + TEXT.replace("line", name))
    box.git(repo, "add", ".")
    box.git(repo, "commit", "-qm", "files")
    tree = box.worktree(repo, "login")
    box.commit(repo, "theirs")
    box.commit(tree, "committed")
    box.commit(tree, "same", "changed and restored\n")
    shutil.copy(repo / "same", tree / "same")
    write(tree / "staged", "staged\n")
    box.git(tree, "add", "staged")
    write(tree / "edited", "no newline")
    (tree / "deleted").unlink()
    (tree / "moved").rename(tree / "d/moved here")
    (tree / "tool").chmod(0o755)
    (tree / "link").symlink_to("nowhere")
    write(tree / "new/deep/*[odd]\n\udcff", "untracked \udcff\n")
    write(tree / "image", "\0binary")
    write(tree / "empty", "")
    write(tree / ".env", "ignored\n")
    return tree


def test_piped_it_is_a_patch_that_gives_the_same_files(box, repo, tree):
    for setting in ("color.ui always", "diff.noprefix true", "diff.context 0", "diff.external no"):
        box.git(repo, "config", *setting.split())
    ran = box.ctl(repo, "diff", "log", env={"GIT_DIFF_OPTS": "-u0"})
    assert (ran.status, ran.stderr) == (0, "")
    copy = box.worktree(repo, "copy", start="main~")
    box.git(copy, "apply", "--index", stdin=ran.stdout)
    assert box.git(copy, "write-tree") == oracle.tree_of_everything(box, tree)
    assert box.ctl(tree / "d", "diff", "--no-daemon").stdout == ran.stdout


@pytest.mark.parametrize("option", ["--stat", "--name-only"])
@pytest.mark.parametrize("since", ["main~", "HEAD"])
def test_its_summaries_are_gits(box, tree, option, since):
    ran = box.ctl(tree, "diff", option, *["--uncommitted"] * (since == "HEAD"))
    everything = oracle.tree_of_everything(box, tree)
    assert ran.stdout == box.git(tree, "diff", option, since, everything) + "\n"


def test_the_method_equals_the_command_and_its_totals_are_gits(box, repo, tree, client):
    result = client.call("diff", path=repo, id="login", maxBytes=None)
    assert result == box.ctl(tree, "diff", "--json").json
    assert (result["ref"], result["since"]) == ("main", box.git(repo, "rev-parse", "main~"))
    base = oracle.base(box, tree, "main")
    totals = len(result["files"]), result["added"], result["deleted"]
    assert totals == (base["files"], base["added"], base["deleted"])
    files = {file["path"]: file for file in result["files"]}
    assert (files["d/moved here"]["oldPath"], files["image"]["binary"]) == ("moved", True)


def test_the_method_cuts_a_long_text_at_a_line_and_says_so(repo, tree, client):
    whole = client.call("diff", path=tree)
    cut = client.call("diff", path=tree, maxBytes=300)
    assert (whole["truncated"], cut["truncated"]) == (False, True)
    assert whole["text"].startswith(cut["text"])
    assert cut["text"].endswith("\n")
    assert 200 < len(cut["text"]) <= 300
    assert cut["files"] == whole["files"]
    write(tree / "long", "a line\n" * 100_000)
    long = client.call("diff", path=tree)
    assert long["truncated"]
    assert 255 << 10 < len(long["text"]) <= 256 << 10
    with pytest.raises(RpcError, match="cannot both"):
        client.call("diff", path=tree, stat=True, nameOnly=True)


def test_it_writes_nothing_and_works_in_a_read_only_git_directory(box, repo, tree):
    script(repo / ".git/hooks/post-index-change", f"touch {box.root}/hook-ran")
    box.git(repo, "config", "core.splitIndex", "true")
    before = oracle.contents(repo / ".git", times=True)
    expected = box.ctl(tree, "diff", "--no-daemon").stdout
    assert oracle.contents(repo / ".git", times=True) == before
    assert not (box.root / "hook-ran").exists()
    assert os.listdir(box.root / "tmp") == []
    box.run("chmod", "-R", "a-w", repo / ".git")
    assert box.run(*without_privileges("worktreectl", "diff"), cwd=tree).stdout == expected != ""


def gits_patch(box, tree, since):
    everything = oracle.tree_of_everything(box, tree)
    return box.git(tree, "diff", "--binary", since, everything) + "\n"


def test_a_detached_head_is_measured_from_the_default_base(box, tree):
    box.git(tree, "switch", "-q", "--detach")
    assert box.ctl(tree, "diff").stdout == gits_patch(box, tree, "main~")


def test_before_the_first_commit_every_file_is_new(box):
    box.git(box.root, "init", "-q", repo := box.root / "unborn")
    write(repo / "staged")
    box.git(repo, "add", ".")
    write(repo / "d/untracked")
    empty_tree = box.git(repo, "mktree")
    result = box.ctl(repo, "diff", "--json").json
    assert (result["ref"], result["since"], len(result["files"])) == (None, None, 2)
    assert result["text"] == gits_patch(box, repo, empty_tree)


def test_a_paused_merge_shows_the_files_as_they_are_and_stays_paused(box, repo):
    box.commit(repo, "deleted by us")
    tree, start = box.worktree(repo), box.git(repo, "rev-parse", "HEAD")
    box.git(tree, "rm", "-q", "deleted by us")
    box.commit(repo, "deleted by us")
    for name in ("f", "added by both"):
        for each in (repo, tree):
            box.commit(each, name, f"{each.name}\n")
    box.git(tree, "merge", "main", check=False)
    before = oracle.contents(repo / ".git", times=True)
    patch = box.ctl(tree, "diff", "--no-daemon").stdout
    uncommitted = box.ctl(tree, "diff", "--no-daemon", "--uncommitted").stdout
    assert oracle.contents(repo / ".git", times=True) == before
    assert patch.count("+<<<<<<< HEAD") == 2
    assert (patch, uncommitted) == (gits_patch(box, tree, start), gits_patch(box, tree, "HEAD"))


def test_a_closed_pipe_is_no_error_but_a_full_disk_is(box, repo):
    write(repo / "long", "a line\n" * 100_000)
    ran = box.run("bash", "-c", "set -o pipefail; worktreectl diff | head -1", cwd=repo)
    assert (ran.stdout, ran.stderr) == ("diff --git a/long b/long\n", "")
    ran = box.run("sh", "-c", "worktreectl diff > /dev/full", cwd=repo, check=False)
    assert ran.status == 2
    assert ran.stderr.startswith("OPERATIONAL_ERROR: the command has run, but its output")


def on_terminal(box, tree, *args, **env):
    terminal = Terminal(box, tree, "worktreectl", "diff", *args, env=env)
    assert terminal.finish() == 0, terminal.shown
    return terminal.shown


def test_a_terminal_gets_gits_pager_and_colours(box, repo, tree):
    box.git(repo, "config", "color.diff.new", "magenta")
    box.git(repo, "config", "core.pager", 'echo "core $LESS"; cat')
    shown = on_terminal(box, tree)
    assert shown.startswith("core FRX")
    assert "\x1b[35m+" in shown
    box.git(repo, "config", "pager.diff", "echo own; cat")
    assert on_terminal(box, tree).startswith("own")
    assert on_terminal(box, tree, GIT_PAGER="echo variable; cat").startswith("variable")
    assert "\x1b" not in on_terminal(box, tree, NO_COLOR="1")
    box.git(repo, "config", "pager.diff", "false")
    box.git(repo, "config", "color.ui", "never")
    assert on_terminal(box, tree).startswith("diff --git")
    assert "repo has no changes against main" in on_terminal(box, repo)


def test_a_terminal_is_not_shown_the_line_endings_of_unchanged_lines(box, repo):
    box.commit(repo, "dos", "same\r\nold\r\n")
    write(repo / "dos", "same\r\nnew\r\n")
    shown = on_terminal(box, repo, GIT_PAGER="cat")
    # git highlights the carriage return of an added line, so that one stays visible.
    assert ["new" in line for line in shown.split("\n") if "\\r" in line] == [True]


def test_a_pager_that_is_missing_or_quits_early_loses_nothing(box, tree):
    write(tree / "long", "a line\n" * 30_000)
    assert on_terminal(box, tree, GIT_PAGER="true") == ""
    shown = on_terminal(box, tree, "--name-only", GIT_PAGER="no-such-pager")
    assert "committed" in shown
    assert "warning: cannot run git's pager" in shown


@pytest.mark.parametrize("options", [[], ["--stat"], ["--name-only"]])
def test_contents_and_names_cannot_move_the_cursor_even_without_a_pager(box, repo, options):
    box.git(repo, "config", "core.quotePath", "false")
    write(repo / f"name{HOSTILE}", f"content{HOSTILE}\n")
    shown = on_terminal(box, repo, *options, GIT_PAGER="cat").replace("\r\n", "\n")
    assert "name" in shown
    assert not any(part in shown for part in ("\x1b[2J", "\x1b]", "\x07", "\r", "\x08", "\x9b"))


def test_what_cannot_be_compared_gets_an_error_with_a_way_out(box, repo, tree):
    shutil.rmtree(box.worktree(repo, "logout"))
    for args, error in (
        (["log"], "could mean any of login, logout"),
        (["nothing"], "NOT_FOUND"),
        (["logout"], "there is no working tree"),
        (["--stat", "--name-only"], "not allowed with"),
    ):
        ran = box.ctl(repo, "diff", *args)
        assert (ran.status != 0, ran.stdout, error in ran.stderr) == (True, "", True), ran

    orphan = box.worktree(repo, "orphan")
    box.git(orphan, "switch", "-q", "--orphan", "alone")
    box.commit(orphan, "first")
    error = box.ctl(orphan, "diff", "--json").json["error"]
    assert error["message"] == "orphan has no commit in common with main"
