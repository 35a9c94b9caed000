"""`provision`: the checks before it, the name, the backlog and the summary."""

import re
import time

import pytest

from tests.provision.projects import (
    add,
    assert_clean,
    committed_since_main,
    everything_in,
    pretend,
    provision,
)
from tests.support.client import RpcError
from tests.support.processes import DEADLINE_S
from tests.support.sandbox import script, write


@pytest.fixture
def backlog(box):
    """The test runs in a time zone where it is about noon, so that the month cannot change."""
    now = time.gmtime()
    box.env["TZ"] = f"NOON{now.tm_hour - 12}"
    return lambda name: f"specs/{time.strftime('%Y/%m', now)}/{name}/000-backlog.md"


def subjects(box, tree):
    return box.git(tree, "log", "--format=%s", "main..HEAD").splitlines()


@pytest.mark.parametrize("flags", [[], ["--no-daemon"]])
def test_it_branches_from_main_which_never_moves(box, repo, backlog, flags):
    add(box, repo, {"package.json": "{}", "specs/old.md": "old"})
    elsewhere = box.worktree(repo)
    box.commit(elsewhere)
    before = box.git(repo, "reflog"), (repo / ".git/index").read_bytes()

    tree, result = provision(box, elsewhere, "--no-install", *flags)
    name = result["name"]
    assert re.fullmatch(r"[0-9a-f]{6}-task", name)
    assert (tree, result["id"], result["branch"]) == (repo / "trees" / name, name, name)
    assert subjects(box, tree) == [f"chore(worktree): setup {name}", "spec(000): CREATE - backlog"]
    assert committed_since_main(box, tree) == {backlog(name), ".envrc"}
    assert box.git(tree, "rev-parse", "HEAD", "HEAD~").split() == [
        result["setupCommit"],
        result["specCommit"],
    ]
    assert result["specPath"] == str(tree / backlog(name))
    assert (tree / backlog(name)).read_text() == ""
    assert (box.git(repo, "reflog"), (repo / ".git/index").read_bytes()) == before
    assert_clean(box, repo, tree)
    box.git(repo, "fsck", "--strict")


def test_the_summary_has_every_item(box, repo, backlog):
    pretend(box, "npm")
    pretend(box, "direnv")
    add(box, repo, {"package.json": "{}", ".worktree.yml": "assets:\n  copy: [.env, absent]\n"})
    write(repo / ".env")
    ran = box.ctl(repo, "provision", "task")
    (tree,) = (repo / "trees").iterdir()
    summary = dict(re.findall(r"^(\w[\w ]*): +(.*)", ran.stdout, re.MULTILINE))
    assert summary["Name"] == tree.name
    assert summary["Worktree"] == str(tree)
    assert summary["Branch"] == f"{tree.name} (new)"
    assert summary["Spec"] == str(tree / backlog(tree.name))
    assert summary["Assets"] == f"copied .env from {repo}/.env"
    assert summary["Environments"].startswith("01-root (node): success")
    assert summary["direnv"].startswith("allowed .envrc")
    assert box.git(tree, "rev-parse", "HEAD").startswith(summary["Setup commit"])
    assert "there is no absent" in summary["Warnings"]
    assert "there is no absent" in ran.stderr


@pytest.mark.parametrize("name", ["a b", "a/b", "$(x)", "-x", "", "é", "a.b", "a\n", "x" * 201])
def test_a_bad_name_is_refused(box, repo, name):
    before = everything_in(box, repo)
    assert box.ctl(repo, "provision", name).code == "INVALID_NAME"
    assert everything_in(box, repo) == before


@pytest.mark.parametrize("dirty", ["f", "new"])
def test_a_dirty_main_checkout_is_refused_unless_allowed(box, repo, dirty):
    write(repo / dirty, "mine\n")
    before = everything_in(box, repo)
    ran = box.ctl(repo, "provision", "task")
    assert (ran.status, ran.code) == (1, "MAIN_DIRTY")
    assert dirty in ran.stderr
    assert everything_in(box, repo) == before

    tree, result = provision(box, repo, "--allow-dirty")
    assert (repo / dirty).read_text() == "mine\n"
    assert dirty in result["warnings"][0]
    assert_clean(box, tree)


def test_untracked_configs_and_other_worktrees_are_not_dirt(box, repo):
    add(box, repo, {"api/f": ""})
    write(repo / ".worktree.yml", "skip_branch_command: true\n")
    write(repo / "api/.worktree.yml", "")
    box.worktree(repo, "repo/trees/by-hand")
    tree, result = provision(box, repo)
    assert (subjects(box, tree), result["specPath"]) == ([], None)


def test_an_existing_branch_is_reused_only_on_request(box, repo):
    first, result = provision(box, repo)
    name, tip = result["name"], box.commit(first)
    assert box.ctl(repo, "provision", name, "--reuse").code == "WORKTREE_EXISTS"
    assert box.ctl(repo, "remove", name).status == 0
    assert box.ctl(repo, "provision", name).code == "BRANCH_EXISTS"

    again = box.ctl(repo, "provision", name, "--reuse")
    assert "none: reused branch" in again.stdout
    assert box.git(first, "rev-parse", "HEAD") == tip
    assert box.ctl(repo, "provision", "main", "--reuse").code == "PROTECTED_BRANCH"


def test_our_commits_are_no_work_so_it_is_merged_only_with_some(box, repo, client):
    add(box, repo, {"package.json": "{}"})
    tree, result = provision(box, repo, "--no-install")
    box.git(repo, "merge", "-q", result["branch"])
    assert client.listed(repo)[tree.name]["status"] == "ACTIVE"
    box.commit(tree)
    box.git(repo, "merge", "-q", result["branch"])
    assert client.listed(repo)[tree.name]["status"] == "MERGED"


def test_many_at_once_get_their_own_names_and_ports(box, repo, client):
    add(box, repo, {"package.json": "{}"})
    write(repo / "data/x")
    argv = "worktreectl", "provision", "task", "--no-install"
    for racer in [box.popen(*argv, cwd=repo) for _ in range(5)]:
        assert racer.wait(DEADLINE_S) == 0, racer.stderr.read()
    assert len({entry["portOffset"] for entry in client.listed(repo).values()}) == 6
    assert_clean(box, repo, *(repo / "trees").iterdir())


def test_commit_hooks_do_not_run_and_signing_that_fails_is_a_warning(box, repo):
    script(repo / ".git/hooks/pre-commit", "exit 1")
    box.git(repo, "config", "commit.gpgSign", "true")
    box.git(repo, "config", "gpg.program", "false")
    tree, result = provision(box, repo)
    assert len(subjects(box, tree)) == 1
    assert "is not signed" in result["warnings"][0]


def test_without_an_identity_it_says_so_and_makes_nothing(box, repo):
    write(box.home / ".gitconfig", "[user]\nuseConfigOnly = true\n")
    before = everything_in(box, repo)
    ran = box.ctl(repo, "provision", "task")
    assert "user.email" in ran.stderr
    assert everything_in(box, repo) == before
    assert provision(box, repo, "--no-spec")[1]["specPath"] is None


def test_a_file_called_specs_stays_a_file(box, repo):
    add(box, repo, {"specs": "mine"})
    tree, result = provision(box, repo)
    assert ((tree / "specs").read_text(), result["specPath"]) == ("mine", None)


def test_a_tracked_link_cannot_send_worktrees_elsewhere(box, repo):
    (repo / "trees").symlink_to(box.home)
    box.git(repo, "add", "trees")
    box.git(repo, "commit", "-qm", "link")
    assert "trees is a tracked link" in box.ctl(repo, "provision", "task").stderr
    assert not list(box.home.glob("*-task"))


def test_a_repository_with_no_commit(box):
    box.git(box.root, "init", "-q", "empty")
    assert box.ctl(box.root / "empty", "provision", "task").code == "BASE_NOT_FOUND"


def test_a_bare_layout_takes_assets_from_its_default_branch(box, repo):
    project = box.root / "p"
    box.git(box.root, "clone", "-q", "--bare", repo, project / ".bare")
    write(project / ".git", "gitdir: ./.bare\n")
    assert provision(box, project)[0].parent == project / "trees"
    box.git(project, "worktree", "add", "-q", "main", "main")
    write(project / "main/.env", "secret")
    assert (provision(box, project)[0] / ".env").read_text() == "secret"


def test_over_the_socket_it_reports_progress(box, repo):
    pretend(box, "npm")
    add(box, repo, {"package.json": "{}"})
    client = box.serve()
    result = client.call("provision", path=repo, name="task")
    said = [note["params"] for note in client.notifications if note["method"] == "progress"]
    assert {"method": "provision", "message": "01-root: success", "id": 1} in said
    assert client.call("setup", path=result["path"])["setupCommit"] is None
    with pytest.raises(RpcError) as refused:
        client.call("provision", path=repo, name="task", assetsPath="absent")
    assert refused.value.code == "ASSETS_MISSING"


@pytest.mark.parametrize("local", [None, "../elsewhere"])
def test_the_backlog_can_go_to_a_repository_of_specs(box, repo, backlog, local):
    box.git(box.root, "init", "-q", "--bare", remote := box.root / "specs.git")
    env = {"EXT_SPECS_REPO_URL": remote, "EXT_SPECS_LOCAL_PATH": local}
    clone = (repo / (local or ".specs")).resolve()
    names = []
    for _ in range(2):
        tree, result = provision(box, repo, env=env)
        names.append(backlog(tree.name))
        assert result["specPath"] == str(clone / names[-1])
        assert (subjects(box, tree), result["warnings"]) == ([], [])
        write(clone / "draft", "not ready")
        box.git(clone, "add", "draft")
    assert box.git(remote, "ls-tree", "-r", "--name-only", "HEAD").split() == sorted(names)
    assert box.git(remote, "log", "-1", "--format=%s") == "spec(000): CREATE - backlog"
    assert_clean(box, repo)

    box.git(clone, "commit", "-qm", "private")
    assert "not pushed" in provision(box, repo, env=env)[1]["warnings"][0]
    assert "draft" not in box.git(remote, "ls-tree", "HEAD")


def test_a_repository_of_specs_that_cannot_be_cloned_stops_it(box, repo):
    before = everything_in(box, repo)
    ran = box.ctl(repo, "provision", "task", env={"EXT_SPECS_REPO_URL": box.root / "absent"})
    assert "cannot clone EXT_SPECS_REPO_URL" in ran.stderr
    assert everything_in(box, repo) == before


def test_a_backlog_that_cannot_be_written_among_the_specs_does_not_stop_setup(box, repo):
    add(box, specs := box.repo("specs"), {"specs": "a file, where the folder should be"})
    _, result = provision(box, repo, env={"EXT_SPECS_REPO_URL": specs})
    assert result["specCommit"] is None
    assert ["backlog is not committed" in each for each in result["warnings"]] == [True]
