"""`create` starts from what the remote has now, and says so if that may not be what was meant."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.lifecycle.test_create import create, head, push_from_elsewhere
from tests.support.sandbox import spy_on_git
from worktreed.lifecycle import names


def run_advice(box, cwd, said, after):
    """Run the command that ends the warning's line."""
    line = next(line for line in said.splitlines() if after in line)
    return box.run("sh", "-c", line.partition(after)[2].partition(" (or ")[0], cwd=cwd)


def rename_default(box, origin, new):
    box.git(origin, "branch", "-m", "main", new)
    return push_from_elsewhere(box, origin, new)


@pytest.mark.parametrize("pruned", [False, True])
def test_a_renamed_default_branch_is_followed(box, pruned):
    clone, origin = box.clone()
    newest = rename_default(box, origin, "stable")
    if pruned:
        box.git(clone, "fetch", "-q", "--prune")
    tree, said = create(box, clone, "a")
    assert head(box, tree) == newest
    assert "the default branch of origin is now stable, and no longer main" in said
    assert box.git(clone, "symbolic-ref", "refs/remotes/origin/HEAD").endswith("origin/stable")
    tree, said_again = create(box, clone, "b")
    assert (head(box, tree), "warning" in said_again) == (newest, False)
    run_advice(box, clone, said, "rename it: ")
    assert box.git(clone, "status", "-sb") == "## stable...origin/stable [behind 1]"


def test_a_default_branch_that_was_never_pushed_stays_the_base(box, repo):
    origin = box.repo("origin", "-b", "pages")
    box.git(repo, "remote", "add", "origin", origin)
    own = box.commit(repo)
    tree, said = create(box, repo, "a")
    assert (head(box, tree), "warning" in said) == (own, False)


def test_a_deleted_develop_is_not_the_base_unless_it_is_asked_for(box):
    clone, origin = box.clone()
    old = push_from_elsewhere(box, origin, "develop")
    box.git(clone, "fetch", "-q")
    box.git(origin, "branch", "-D", "develop")
    newest = push_from_elsewhere(box, origin)
    tree, said = create(box, clone, "a")
    assert head(box, tree) == newest
    assert "origin/develop is gone from the remote, so the base is main" in said
    tree, said = create(box, clone, "b", "--base", "develop")
    assert head(box, tree) == old
    assert "origin/develop is gone from the remote, so this base may be outdated" in said


@pytest.mark.parametrize("has_own_commit", [False, True])
def test_a_branch_that_is_behind_its_remote_gets_advice_that_works(box, has_own_commit):
    clone, origin = box.clone()
    box.git(clone, "switch", "-qc", "topic")
    local = box.commit(clone) if has_own_commit else head(box, clone)
    box.git(clone, "switch", "-q", "main")
    newest = push_from_elsewhere(box, origin, "topic")
    tree, said = create(box, clone, "topic")
    assert head(box, tree) == local
    assert "topic is 1 commit behind origin/topic" in said
    run_advice(box, tree, said, "in the new worktree: ")
    assert head(box, tree, "HEAD~" if has_own_commit else "HEAD") == newest


def test_develop_stays_the_base_when_it_is_behind_and_the_warning_gives_the_setting(box):
    clone, origin = box.clone()
    develop = push_from_elsewhere(box, origin, "develop")
    newest = push_from_elsewhere(box, origin)
    tree, said = create(box, clone, "a")
    assert head(box, tree) == develop
    assert "started from origin/develop, which is 1 commit behind origin/main" in said
    run_advice(box, clone, said, "in future: ")
    assert head(box, create(box, clone, "b")[0]) == newest
    box.git(clone, "config", "worktreed.base", "develop")
    assert "warning" not in create(box, clone, "c")[1]


def test_the_merge_of_a_release_does_not_put_develop_behind(box, repo):
    box.git(repo, "switch", "-qc", "develop")
    box.commit(repo)
    box.git(repo, "switch", "-q", "main")
    box.git(repo, "merge", "-q", "--no-ff", "-m", "release", "develop")
    assert "warning" not in create(box, repo, "a")[1]


def test_a_bare_repository_is_fetched_when_git_wants_it_named_explicitly(box, repo):
    box.git(box.root, "clone", "-q", "--bare", repo, "bare.git")
    box.git(box.root / "bare.git", "worktree", "add", "-q", "../main")
    box.git(repo, "config", "--global", "safe.bareRepository", "explicit")
    newest = box.commit(repo)
    tree, said = create(box, box.root / "main", "a")
    assert head(box, tree) == newest
    assert "could not fetch" not in said


@pytest.mark.parametrize(
    ("name", "tag"), [("8.1.7", "8.1.7"), ("8.1.7", "v8.1.7"), ("old", "old"), ("tags/x", "x")]
)
def test_a_name_of_a_tag_gets_the_command_that_starts_from_it(box, repo, name, tag):
    tagged = head(box, repo)
    box.git(repo, "tag", "-am", "release", tag)
    newest = box.commit(repo)
    tree, said = create(box, repo, name)
    assert head(box, tree) == newest
    made = run_advice(box, repo, said, f"if you meant the tag {tag}: ")
    assert (head(box, made.stdout.strip()), "warning" in made.stderr) == (tagged, False)


def test_a_version_that_only_the_remote_has_tagged_is_noticed(box):
    clone, origin = box.clone()
    tagged = push_from_elsewhere(box, origin, "release")
    box.git(origin, "tag", "v2.0", tagged)
    assert "warning" not in create(box, clone, "v2.0", "--no-fetch")[1]
    assert "warning" not in create(box, clone, "2.1")[1]
    made = run_advice(box, clone, create(box, clone, "2.0")[1], "the tag v2.0 of origin: ")
    assert head(box, made.stdout.strip()) == tagged


def test_a_name_of_a_commit_gets_the_command_that_starts_from_it(box, repo):
    old = head(box, repo)
    box.commit(repo)
    made = run_advice(box, repo, create(box, repo, old[:9])[1], "if you meant that commit: ")
    assert head(box, made.stdout.strip()) == old


def test_a_name_of_a_pull_request_gets_the_command_that_checks_it_out(repo, client):
    def warnings(branch, **params):
        return client.call("create", path=repo, branch=branch, **params)["warnings"]

    for name, meant in [
        ("pull/42/head", "pr:42"),
        ("#7", "pr:7"),
        ("merge-requests/3/head", "mr:3"),
    ]:
        (warning,) = warnings(name)
        assert warning.endswith(f"worktreectl create {meant}")
    assert warnings("pull/43/head", base="main") == warnings("pr-42-fixes") == []
    assert warnings("deadbeef") == []


def test_the_base_may_be_the_id_of_a_worktree(box, repo):
    login, _ = create(box, repo, "fix/login")
    on_branch = box.commit(login)
    made = box.ctl(repo, "create", "a", "--base", "login", "--json").json
    assert (made["head"], made["base"]) == (on_branch, "fix/login")
    box.git(login, "switch", "-q", "--detach")
    detached = box.commit(login)
    assert head(box, create(box, repo, "b", "--base", "login")[0]) == detached
    assert "did you mean `login`" in box.ctl(repo, "create", "c", "--base", "logn").stderr
    box.git(repo, "branch", "login")
    assert head(box, create(box, repo, "c", "--base", "login")[0]) == head(box, repo)


_PIECES = st.sampled_from(["a", "0", "-", "_", "/", ".", ".lock", "lock", "@", "\n", "~"])


@given(st.lists(_PIECES, min_size=1, max_size=5).map("".join))
def test_git_accepts_every_name_that_it_is_not_asked_about(box, name):
    if names._PLAIN_BRANCH.fullmatch(name):
        box.git(box.root, "check-ref-format", f"refs/heads/{name}")


def test_an_ordinary_create_runs_git_only_for_what_it_needs(box, repo):
    calls = spy_on_git(box)
    create(box, repo, "first")
    calls.write_text("")
    create(box, repo, "second", "--no-fetch")
    assert len(calls.read_text().splitlines()) <= 11, calls.read_text()
