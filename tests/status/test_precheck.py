"""precheck and detect-context."""

import os

import pytest

from tests.support import oracle
from tests.support.sandbox import write
from tests.support.waiting import wait_for_log

pytestmark = pytest.mark.usefixtures("client")


def outcome(ran):
    return ran.json["state"], ran.status, ran.stderr.split(" ")[0]


def test_the_four_states_with_their_exit_status_and_message(box):
    clone, _ = box.clone()
    in_sync = box.ctl(clone, "precheck")
    assert in_sync.stdout == '{"state":"CLEAN","dirtyCount":0,"ahead":0,"behind":0}\n'
    assert outcome(in_sync) == ("CLEAN", 0, "")
    new = write(clone / "new")
    assert outcome(box.ctl(clone, "precheck")) == ("DIRTY", 0, "WARN")
    box.commit(clone)
    assert outcome(box.ctl(clone, "precheck")) == ("AMBIGUOUS", 15, "WORKTREE_AMBIGUOUS:")
    assert outcome(box.ctl(clone, "precheck", "--json")) == ("AMBIGUOUS", 15, "WORKTREE_AMBIGUOUS:")
    allowed = box.ctl(clone, "precheck", "--allow-dirty")
    assert (allowed.status, allowed.stderr[:24]) == (0, "WARN [worktree-precheck]")
    new.unlink()
    box.git(clone, "push", "-q")
    box.git(clone, "reset", "-q", "--hard", "HEAD~")
    behind = box.ctl(clone, "precheck")
    assert (behind.json["ahead"], behind.json["behind"]) == (0, 1)
    assert outcome(behind) == ("DIVERGENT", 15, "WORKTREE_AMBIGUOUS:")


@pytest.mark.parametrize(
    "command",
    ["branch --unset-upstream", "branch -dr origin/main", "switch -d", "switch --orphan unborn"],
)
def test_with_no_upstream_to_compare_nothing_is_ahead(box, command):
    clone, _ = box.clone()
    box.commit(clone)
    box.git(clone, *command.split())
    assert box.ctl(clone, "precheck").json == dict(state="CLEAN", dirtyCount=0, ahead=0, behind=0)  # noqa: C408


def test_dirty_count_is_the_number_of_lines_that_git_prints(box, repo):
    for name in ("a\nb", os.fsdecode(b"\xff.txt"), "# header", "folder/one", "folder/two"):
        write(repo / name)
    box.git(repo, "mv", "f", "? renamed")
    assert box.ctl(repo, "precheck").json == oracle.precheck(box, repo)
    assert box.ctl(repo, "precheck").json["dirtyCount"] == 5


def test_each_way_to_name_the_place(box, repo):
    write(repo / "deep/er/file")
    (box.root / "link").symlink_to(repo / "deep")
    for cwd, *args in [
        (repo / "deep/er", "precheck"),
        (box.root, "-C", "repo", "precheck"),
        (box.root, "precheck", "--repo-path", repo),
        (box.home, "precheck", "--project-dir=../link/er"),
    ]:
        assert box.ctl(cwd, *args).json["dirtyCount"] == 1


def test_what_cannot_be_checked_is_an_operational_error_and_never_clean(box, repo):
    box.git(flipped := box.repo("flipped"), "config", "core.bare", "true")
    for args in (
        ["-C", box.home],
        ["-C", box.root / "absent"],
        ["-C", repo / "f"],
        ["-C", flipped],
        ["--unknown"],
        ["--allow"],
        ["--repo-path"],
    ):
        refused = box.ctl(repo, "precheck", *args)
        assert (refused.status, refused.stdout) == (2, ""), args
        assert refused.stderr.startswith("OPERATIONAL_ERROR: ")
        assert "\nhint: " in refused.stderr


def test_each_run_logs_its_start_and_end(box, repo):
    box.ctl(repo, "precheck")
    # The daemon writes these lines only after it has replied.
    wait_for_log(box, "phase.end")
    box.ctl(box.home, "precheck", "--no-daemon")
    phases = [(e["event"], e.get("outcome")) for e in box.log() if e["event"].startswith("phase")]
    start = ("phase.start", None)
    assert phases == [start, ("phase.end", "CLEAN"), start, ("phase.end", "error")]


def test_context_in_the_main_checkout_and_in_a_worktree_anywhere(box, repo):
    main = f'{{"inWorktree":false,"worktreePath":null,"mainRepoPath":"{repo}"}}\n'
    assert box.ctl(repo, "detect-context").stdout == main
    assert box.ctl(repo / ".git", "detect-context").stdout == main
    for name in ("repo/.claude/worktrees/a", 'far/"odd\\\nname', os.fsdecode(b"\xff")):
        tree = box.worktree(repo, name, branch=f"b{len(name)}")
        (tree / "inner").mkdir()
        expected = {"inWorktree": True, "worktreePath": str(tree), "mainRepoPath": str(repo)}
        answer = box.ctl(tree / "inner", "detect-context")
        assert answer.json == expected
        assert answer.stdout.isascii()


def test_a_main_checkout_is_no_worktree_whatever_its_path_or_git_directory(box, repo):
    lookalike = box.repo(".claude/worktrees/clone")
    separate = box.repo("separate", f"--separate-git-dir={box.root / 'elsewhere.git'}")
    sub = box.submodule(repo)
    for main in (lookalike, separate, sub):
        expected = {"inWorktree": False, "worktreePath": None, "mainRepoPath": str(main)}
        assert box.ctl(main, "detect-context").json == expected
        assert box.ctl(main, "list", "--json").json["worktrees"][0]["dirtyCount"] == 0
    assert box.ctl(box.worktree(sub), "detect-context").json["mainRepoPath"] == str(sub)


def test_context_outside_a_repository(box):
    refused = box.ctl(box.home, "detect-context")
    assert (refused.status, refused.stdout, refused.stderr) == (1, "", '{"error":"NOT_A_REPO"}\n')
