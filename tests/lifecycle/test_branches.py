"""A branch is deleted only while another ref holds its work, or by the create that made it."""

from pathlib import Path

import pytest

from tests.lifecycle.test_cleanup import cleanup
from tests.support.disks import disk_that_ignores_case
from tests.support.sandbox import script, spy_on_git, write


def create(box, repo, *words):
    ran = box.ctl(repo, "create", *words, "--json")
    assert ran.status == 0, ran
    return Path(ran.json["path"])


def holders_of(box, repo, commit):
    return box.git(repo, "for-each-ref", "--format=%(refname:short)", "--contains", commit).split()


def test_a_branch_started_from_its_deleted_remote_self_is_not_merged_into_itself(box):
    repo, origin = box.clone()
    box.git(repo, "push", "-q", "origin", "main:topic")
    box.git(origin, "branch", "-D", "topic")
    tree = create(box, repo, "topic", "--base", "origin/topic")
    commit = box.commit(tree)
    assert cleanup(box, repo) == ({}, {}, 0)
    assert box.ctl(repo, "list", "--json").json["worktrees"][1]["status"] != "MERGED"
    assert box.ctl(repo, "remove", "topic", "--delete-branch").status == 1
    assert holders_of(box, repo, commit) == ["topic"]


def test_of_two_branches_that_are_each_others_base_one_keeps_the_work(box, repo):
    create(box, repo, "a")
    b = create(box, repo, "b", "--base", "a")
    assert box.ctl(repo, "remove", "a", "--delete-branch").status == 0
    a = create(box, repo, "a", "--base", "b")
    box.commit(a, "from-a")
    box.git(b, "merge", "-q", "a")
    commit = box.commit(b, "from-b")
    box.git(a, "merge", "-q", "b")
    cleanup(box, repo)
    cleanup(box, repo)
    assert holders_of(box, repo, commit) in (["a"], ["b"])


def test_a_branch_stays_if_the_ref_that_held_its_work_goes_at_the_last_moment(box, repo):
    tree = create(box, repo, "t")
    commit = box.commit(tree)
    box.git(repo, "branch", "copy", "t")
    spy_on_git(box, f'case "$*" in *update-ref*--stdin*) git -C {repo} branch -D copy >&2; esac')
    ran = box.ctl(repo, "--no-daemon", "remove", "t", "--delete-branch")
    assert "kept the branch t" in ran.stderr
    assert holders_of(box, repo, commit) == ["t"]


def test_a_fetch_after_a_forced_push_leaves_a_way_to_the_old_commits(box):
    repo, origin = box.clone()
    box.git(repo, "config", "core.logAllRefUpdates", "false")
    box.git(repo, "push", "-q", "origin", f"{(old := box.commit(repo))}:refs/heads/topic")
    box.git(repo, "reset", "-q", "--hard", "origin/main")
    box.git(origin, "branch", "--force", "topic", "main")
    create(box, repo, "topic")
    assert box.git(repo, "rev-parse", "origin/topic@{1}") == old


def test_a_failed_create_leaves_a_branch_that_someone_else_has_just_made(box, repo):
    made_meanwhile = f"git -C {repo} branch t main"
    spy_on_git(box, f'case "$*" in *update-ref*--create-reflog*) {made_meanwhile}; esac')
    assert box.ctl(repo, "--no-daemon", "create", "t").status != 0
    assert box.git(repo, "reflog", "--format=%gs", "t") == "branch: Created from main"


def test_a_failed_create_leaves_the_settings_that_its_name_already_had(box, repo):
    box.git(repo, "config", "branch.t.description", "planned")
    box.commit(repo, ".gitattributes", "f filter=broken\n")
    box.git(repo, "config", "filter.broken.smudge", script(box.root / "smudge", "exit 1"))
    box.git(repo, "config", "filter.broken.clean", "cat")
    box.git(repo, "config", "filter.broken.required", "true")
    assert box.ctl(repo, "create", "t").code == "GIT_ADD_FAILED"
    assert box.git(repo, "branch", "--list", "t") == ""
    assert box.git(repo, "config", "branch.t.description") == "planned"


@pytest.mark.parametrize("packed", [False, True], ids=["loose", "packed"])
def test_where_case_is_ignored_a_name_in_another_case_is_refused(box, packed):
    repo = box.repo(disk_that_ignores_case(box) / "repo")
    for name in ("PROJ-12", "Team/x", "Été"):
        box.git(repo, "branch", name)
    if packed:
        box.git(repo, "pack-refs", "--all")

    def refs_and_logs():
        return box.git(repo, "for-each-ref"), box.git(repo, "reflog", "--all")

    before = refs_and_logs()
    twins = {"Main": "main", "proj-12": "PROJ-12", "team/y": "Team/x", "été": "Été"}
    for wanted, existing in twins.items():
        ran = box.ctl(repo, "create", wanted, "--id", "new")
        assert (ran.status, existing in ran.stderr) == (1, True), ran
    assert refs_and_logs() == before
    assert box.git(create(box, repo, "Team/y"), "branch", "--show-current") == "Team/y"


def test_where_case_is_ignored_no_branch_is_deleted_under_another_spelling(box):
    repo = box.repo(disk_that_ignores_case(box) / "repo")
    box.git(repo, "branch", "Topic")
    box.git(repo, "worktree", "add", "-q", "../w", "topic")
    ran = box.ctl(repo, "remove", "w", "--force", "--delete-branch")
    assert (ran.status, "kept the branch" in ran.stderr) == (0, True), ran
    assert box.git(repo, "branch", "--format=%(refname:short)").split() == ["Topic", "main"]


@pytest.mark.needs_posix_disk
def test_where_case_matters_names_may_differ_in_it(box, repo):
    box.git(repo, "branch", "PROJ-12")
    assert box.git(create(box, repo, "proj-12"), "branch", "--show-current") == "proj-12"


@pytest.mark.needs_posix_disk
def test_a_branch_whose_name_is_not_utf8_is_removed_and_restored(box, repo):
    tree = box.worktree(repo, "w", branch="caf\udce9")
    commit = box.commit(tree)
    write(tree / "notes")
    assert box.ctl(repo, "remove", "w", "--force", "--delete-branch").status == 0
    assert holders_of(box, repo, commit) == []
    assert box.ctl(repo, "trash", "list").status == 0
    assert box.ctl(repo, "undo").status == 0
    assert box.git(tree, "branch", "--show-current") == "caf\udce9"
    assert box.git(tree, "rev-parse", "HEAD") == commit
