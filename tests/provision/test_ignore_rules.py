"""Our ignore rules hide what setup put there, nobody's own files, and go with their last user."""

from pathlib import Path

import pytest

from tests.support import oracle
from tests.support.sandbox import days_ago, write


def set_up(box, repo, name):
    ran = box.ctl(repo, "create", name, "--setup", "--no-install", "--json")
    assert ran.status == 0, ran
    return Path(ran.json["path"])


def status(box, tree):
    return box.git(tree, "status", "--porcelain", "-uall")


def rules(repo):
    return (repo / ".git/info/exclude").read_bytes(), (repo / ".git/config").read_bytes()


@pytest.fixture(autouse=True)
def _assets(box):
    write(box.root / "repo-assets/models/weights")


@pytest.fixture
def stale(box, repo):
    tree = box.worktree(repo, "a", env=days_ago(13))
    box.commit(tree, env=days_ago(12))
    return tree


@pytest.mark.parametrize("owner", ["main checkout", "worktree"])
def test_another_checkouts_file_at_an_assets_path_stays_in_sight(box, repo, client, stale, owner):
    tree = repo if owner == "main checkout" else stale
    write(tree / "models/user.py")
    client.warm(tree)
    b = set_up(box, repo, "b")
    assert (b / "models/weights").exists()
    assert (status(box, tree), status(box, b)) == ("?? models/user.py", "")
    for checkout in (tree, b):
        assert client.precheck(checkout).items() >= oracle.precheck(box, checkout).items()
    box.ctl(repo, "cleanup", "--all")
    assert (tree / "models/user.py").exists()


def test_a_file_made_later_under_our_line_still_keeps_its_worktree(box, repo, stale):
    set_up(box, repo, "b")
    write(stale / "models/user.py")
    (kept,) = box.ctl(repo, "cleanup", "--all", "--json").json["kept"]
    assert "models/user.py" in kept["message"]
    assert box.ctl(repo, "remove", "a").code == kept["code"]


@pytest.mark.parametrize("own_file", [False, True], ids=["shared line", "private rules"])
def test_the_rules_go_with_their_last_user_and_return_with_it(box, repo, stale, own_file):
    write(repo / ".git/info/exclude", "# mine\r\n*.log")
    if own_file:
        write(stale / "models/user.py")
    before = rules(repo)
    b, c = set_up(box, repo, "b"), set_up(box, repo, "c")
    assert box.ctl(repo, "remove", "b").status == 0
    assert status(box, c) == ""
    assert box.ctl(repo, "remove", "c").status == 0
    assert rules(repo) == before
    assert box.ctl(repo, "undo", "b").status == 0
    assert (status(box, b), status(box, repo)) == ("", "")


def test_a_line_that_the_user_wrote_too_stays(box, repo):
    set_up(box, repo, "b")
    exclude = repo / ".git/info/exclude"
    (line,) = [line for line in exclude.read_text().splitlines() if line.startswith("/models")]
    write(exclude, f"{exclude.read_text()}{line}\n")
    assert box.ctl(repo, "remove", "b").status == 0
    assert exclude.read_text().splitlines().count(line) == 1


@pytest.mark.parametrize("moving", ["repository", "worktree"])
def test_private_rules_keep_the_users_global_ones_and_survive_a_move(box, moving):
    repo = box.repo('odd "[*] name/repo')
    write(box.home / "config/git/ignore", "*.swp\n")
    write(repo.parent / "repo-assets/config.local")
    write(box.worktree(repo) / "config.local", "mine\n")
    write((b := set_up(box, repo, "b")) / "f.swp")
    assert (repo / ".git/worktrees/b/worktreed-exclude").exists()
    if moving == "repository":
        moved = repo.rename(box.root / "moved")
        box.git(moved, "worktree", "repair", b := moved / ".claude/worktrees/b")
    else:
        box.git(repo, "worktree", "move", b, b := box.root / "moved")
    assert (b / "config.local").exists()
    assert status(box, b) == ""


@pytest.mark.parametrize("file", ["global", "info/exclude"])
@pytest.mark.parametrize("rule", ["models/", "/models/", "mod*/", "[[:alpha:]]odels/\r"])
@pytest.mark.parametrize("written", ["before setup", "after setup"])
def test_a_folder_that_the_user_ignores_stays_ignored(box, repo, file, rule, written):
    rules = box.home / "config/git/ignore" if file == "global" else repo / ".git/info/exclude"
    if written == "after setup":
        set_up(box, repo, "first")
    write(rules, f"{rule}\n{rules.read_text() if rules.exists() else ''}")
    mine = write(repo / "models/precious")
    b = set_up(box, repo, "b")
    assert box.ctl(repo, "setup", "b", "--no-install").status == 0
    box.git(repo, "clean", "-fd")
    assert (mine.exists(), status(box, b)) == (True, "")


def test_nested_worktrees_stay_hidden_after_the_repository_moved(box, repo):
    box.ctl(repo, "create", "a")
    write(repo / ".claude/worktrees/a/new")
    moved = repo.rename(box.root / "moved")
    assert box.ctl(moved, "create", "c").status == 0
    assert status(box, moved) == ""
    box.git(moved, "clean", "-fd")
    assert (moved / ".claude/worktrees/a/new").exists()


@pytest.mark.parametrize("path", ["keys/own", "keys/given"], ids=["new", "edited"])
def test_own_work_in_a_copied_folder_keeps_its_worktree(box, repo, path):
    box.commit(repo, ".worktree.yml", "assets: {source: ../x, copy: keys}\n")
    write(box.root / "x/keys/given")
    write(set_up(box, repo, "b") / path, "mine\n")
    ran = box.ctl(repo, "remove", "b")
    assert (ran.status, path in ran.stderr) == (1, True), ran


def test_a_folder_beside_nested_worktrees_comes_into_sight(box, repo):
    box.ctl(repo, "create", "a")
    write(repo / ".claude/worktrees/notes/todo")
    box.ctl(repo, "create", "b")
    assert status(box, repo) == "?? .claude/worktrees/notes/todo"


@pytest.mark.parametrize("included", ["../worktreed.gitconfig", "worktreed.gitconfig"])
def test_the_users_own_include_of_a_file_named_like_ours_stays(box, repo, included):
    file = write(repo / ".git" / included, "[worktreed]\n\ttrashDays = 30\n")
    box.git(repo, "config", f"includeIf.gitdir:{repo}/.path", included)
    assert box.ctl(repo, "create", "w").status == 0
    assert file.exists()
    assert box.git(repo, "config", "worktreed.trashDays") == "30"
