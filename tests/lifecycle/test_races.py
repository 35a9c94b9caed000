"""Changes at once, through the daemon and in-process, and changes to a worktree being removed."""

import json

import pytest

from tests.support import oracle
from tests.support.sandbox import script, spy_on_git, write


def at_once(box, repo, commands):
    """Every fourth runs in-process."""
    box.serve()
    started = [
        box.popen("worktreectl", *words, "--json", *["--no-daemon"] * (n % 4 == 0), cwd=repo)
        for n, words in enumerate(commands)
    ]
    return [json.loads(process.communicate()[0]) for process in started]


def test_32_creates_all_succeed_with_distinct_offsets(box):
    clone, origin = box.clone()
    newest = box.commit(box.root / "clone-seed")
    box.git(box.root / "clone-seed", "push", "-q", origin, "main")
    made = at_once(box, clone, [("create", f"b{n}") for n in range(32)])
    assert [each for each in made if "error" in each] == []
    assert {each["head"] for each in made} == {newest}
    listed = box.ctl(clone, "list", "--json").json["worktrees"]
    assert len({entry["portOffset"] for entry in listed}) == 33
    assert {e["portOffset"] for e in listed[1:]} == {each["portOffset"] for each in made}
    assert [(e["dirtyCount"], e["locked"]) for e in listed] == [(0, False)] * 33
    assert (clone / ".git/info/exclude").read_text().count(".claude") == 1


@pytest.mark.parametrize("same", ["branch", "id"])
def test_of_8_creates_for_one_name_one_wins_and_the_rest_leave_nothing(box, repo, same):
    names = [("t", f"t{n}") if same == "branch" else (f"t{n}", "t") for n in range(8)]
    results = at_once(box, repo, [("create", branch, "--id", id) for branch, id in names])
    (won,) = [each for each in results if "error" not in each]
    lost = {each["error"]["code"] for each in results if each is not won}
    assert lost == {"BRANCH_CONFLICT" if same == "branch" else "WORKTREE_EXISTS"}
    assert box.git(repo, "branch", "--format=%(refname:short)").split() == ["main", won["branch"]]
    for folder in (".claude/worktrees", ".git/worktrees"):
        assert [path.name for path in (repo / folder).iterdir()] == [won["id"]]
    assert box.git(won["path"], "status", "--porcelain") == ""


def test_of_4_removals_of_one_worktree_one_wins(box, repo):
    tree = box.worktree(repo)
    write(tree / ".env")
    results = at_once(box, repo, [("remove", "w")] * 4)
    assert [each["error"]["code"] for each in results if "error" in each] == ["NOT_FOUND"] * 3
    assert box.ctl(repo, "undo").status == 0
    assert (tree / ".env").exists()


def test_a_worktree_being_checked_out_is_not_removed_and_delays_no_other(box, repo):
    gate = box.gate()
    script(repo / ".git/hooks/post-checkout", f'case "$PWD" in */slow) {gate.shell};; esac')
    slow = box.popen("worktreectl", "create", "slow", cwd=repo)
    gate.wait()
    assert box.ctl(repo, "create", "quick").status == 0
    assert box.ctl(repo, "remove", "--force", "slow").code == "IN_USE"
    gate.open()
    assert slow.wait() == 0


def held_at(box, repo, git_command, *words):
    """Start a command, and hold it as it is about to run that git command."""
    gate, once = box.gate(), box.root / "once"
    path = box.env["PATH"]
    spy_on_git(box, f'case "$*" in *"{git_command}"*) mkdir {once} && {{ {gate.shell}; }};; esac')
    process = box.popen("worktreectl", *words, "--json", cwd=repo)
    box.env["PATH"] = path
    gate.wait()

    def finish():
        gate.open()
        return json.loads(process.communicate()[0])

    return finish


@pytest.fixture
def merged(box, repo):
    tree = box.worktree(repo, "repo/trees/w", "t")
    box.commit(tree)
    box.git(repo, "merge", "-q", "t")
    return tree


@pytest.mark.parametrize("step", ["--ignored=matching", "cat-file"])
def test_a_commit_between_the_check_and_the_removal_keeps_the_worktree(box, repo, merged, step):
    finish = held_at(box, repo, step, "cleanup")
    late = box.commit(merged)
    assert finish()["removed"] == []
    assert oracle.worktrees(box, repo)[1] == (str(merged), late, "t")
    assert box.git(merged, "status", "--porcelain") == ""


def test_a_branch_that_moves_at_the_last_moment_is_kept(box, repo, merged):
    finish = held_at(box, repo, "update-ref --no-deref --stdin", "cleanup")
    late = box.git(repo, "commit-tree", "-m", "late", "-p", "t", "t^{tree}")
    box.git(repo, "update-ref", "refs/heads/t", late)
    (removed,) = finish()["removed"]
    assert removed["removal"]["branchDeleted"] is False
    assert box.git(repo, "rev-parse", "t") == late


def test_a_file_written_after_the_check_is_in_the_trash(box, repo, merged):
    finish = held_at(box, repo, "cat-file", "remove", "w")
    write(merged / "late", "just in time\n")
    finish()
    box.ctl(repo, "undo")
    assert (merged / "late").read_text() == "just in time\n"


def test_a_writer_that_goes_on_cannot_leave_half_a_removal(box, repo, merged):
    (merged / "vendor").mkdir()
    loop = "echo started; n=0; while :; do n=$((n % 500 + 1)); echo > $n; done"
    box.popen("sh", "-c", loop, cwd=merged / "vendor").stdout.readline()
    assert box.ctl(repo, "remove", "--force", "w").status == 0
    assert not merged.exists()
    assert len(oracle.worktrees(box, repo)) == 1
