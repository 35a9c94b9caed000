"""The snapshot before a command holds all that the command would destroy."""

import pytest

from tests.support.hooks import ask
from tests.support.sandbox import write
from tests.support.snapshots import saved


@pytest.fixture
def run_hooked(box, repo):
    """With no daemon, so that only the hook can have saved anything."""
    box.env["WORKTREED_NO_DAEMON"] = "1"
    agent = box.stand_in(repo)

    def run_hooked(command):
        assert ask(box, agent, command, repo) == ("none", "")
        box.run("sh", "-c", command, cwd=repo)

    return run_hooked


def is_wiped(path):
    return not path.exists() or path.read_text() != "work\n"


@pytest.mark.parametrize(
    "command",
    [
        "rm -rf .claude/worktrees",
        "rm -rf .claude/worktrees/*",
        "rm -r --force .c*",
        "cd .claude && rm -rf worktrees/",
        "for w in .claude/worktrees/*; do git worktree remove --force $w; done",
        "git clean -ffdx",
        "ls -d .claude/worktrees/* | xargs rm -rf",
        'rm -rf "$(ls -d .cl*)"',
        "find .claude/worktrees -mindepth 1 -maxdepth 1 -exec rm -rf {} +",
        "find -L .claude -delete",
        "find -name worktrees -prune -print0 | xargs -0 rm -r",
    ],
)
def test_worktrees_beneath_a_deleted_folder_are_saved(box, repo, run_hooked, command):
    trees = [box.worktree(repo, f"repo/.claude/worktrees/{name}") for name in "ab"]
    # The guard would deny this, since the work is a person's. The snapshot does not depend on it.
    box.git(repo, "config", "worktreed.guard", "off")
    files = [write(tree / name, "work\n") for tree in trees for name in ("f", "d/new")]
    run_hooked(command)
    assert all(map(is_wiped, files))
    for tree in trees:
        assert box.ctl(repo, "rescue", "restore", tree).status == 0
    assert not any(map(is_wiped, files))


def test_a_folder_that_replaced_a_tracked_file_is_saved(box, repo, run_hooked):
    (repo / "f").unlink()
    file = write(repo / "f/inside", "work\n")
    run_hooked("git reset --hard")
    assert (is_wiped(file), saved(box, file)) == (True, "work\n")


def test_another_repository_beneath_a_deleted_folder_is_saved(box, repo, run_hooked):
    file = write(box.repo("repo/vendor/deep/clone") / "f", "work\n")
    run_hooked("rm -rf vendor")
    assert saved(box, file) == "work\n"


@pytest.mark.parametrize(
    "command",
    [
        "git reset --hard --recurse-submodules",
        "git -c submodule.recurse=true reset --hard",
        "git checkout --recurse-submodules -f main",
        "git restore --recurse-submodules .",
        "git submodule update --force",
        "git submodule foreach git reset --hard",
        "git submodule deinit -f sub",
        "git rm -f sub",
        "rm -rf sub",
    ],
)
def test_a_submodules_edits_are_saved(box, repo, run_hooked, command):
    file = write(box.submodule(repo) / "f", "work\n")
    run_hooked(command)
    assert is_wiped(file)
    assert saved(box, file) == "work\n"


def test_a_submodule_that_status_ignores_is_saved_with_its_own_submodule(box, repo, run_hooked):
    outer = box.submodule(repo)
    inner = box.submodule(outer, "inner")
    box.git(repo, "commit", "-qam", "move the submodule on")
    box.git(repo, "config", "submodule.sub.ignore", "all")
    box.git(repo, "config", "submodule.recurse", "true")
    files = [write(tree / "f", "work\n") for tree in (outer, inner)]
    run_hooked("git reset --hard")
    assert all(map(is_wiped, files))
    assert [saved(box, file) for file in files] == ["work\n"] * 2


@pytest.mark.parametrize(
    ("mark", "command"),
    [
        ("--assume-unchanged", "git reset --hard"),
        ("--assume-unchanged", "git checkout -- f"),
        ("--assume-unchanged", "git restore ."),
        ("--assume-unchanged", "git checkout -f"),
        ("--assume-unchanged", "rm f"),
        ("--skip-worktree", "rm f"),
    ],
)
def test_an_edit_that_status_hides_is_saved(box, repo, run_hooked, mark, command):
    box.git(repo, "update-index", mark, "f")
    write(repo / "f", "work\n")
    assert box.git(repo, "status", "--porcelain") == ""
    run_hooked(command)
    assert is_wiped(repo / "f")
    assert box.ctl(repo, "verdict").values("LOST_FILE") == ["f"]
    assert saved(box, repo / "f") == "work\n"


def test_a_version_that_only_the_index_has_is_saved(box, repo, run_hooked):
    write(repo / "f", "staged\n")
    box.git(repo, "add", "f")
    write(repo / "f", "work\n")
    run_hooked("git reset --hard")
    snapshots = box.ctl(repo, "rescue", "list", "--json").json["snapshots"]
    (staged,) = [each["id"] for each in snapshots if each["reason"].startswith("staged")]
    assert box.ctl(repo, "rescue", "show", "--at", str(staged), "f").stdout == "staged\n"
    assert saved(box, repo / "f") == "work\n"


@pytest.mark.parametrize("command", ["git clean -fdx", "rm .env"])
def test_an_ignored_file_is_not_saved_even_when_it_is_threatened(box, repo, run_hooked, command):
    write(repo / ".env", "work\n")
    run_hooked(command)
    assert saved(box, repo / ".env") is None
