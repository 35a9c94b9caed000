"""`create pr:N`, with git alone and with the real gh and glab."""

from pathlib import Path

import pytest

from tests.support.lfs import needs_lfs, track_with_lfs
from tests.support.sandbox import script, write
from tests.support.users import needs_program


def create(box, forge, *args, **options):
    ran = box.ctl(forge.clone, "create", *args, "--json", **options)
    assert ran.status == 0, ran
    return Path(ran.json["path"]), ran.json


def traces(box, clone):
    commands = (("for-each-ref",), ("config", "--local", "-l"), ("worktree", "list"))
    return [box.git(clone, *each) for each in commands], sorted(clone.iterdir())


def refused(box, forge, *args):
    before = traces(box, forge.clone)
    ran = box.ctl(forge.clone, "create", *args)
    assert traces(box, forge.clone) == before
    assert ran.status
    return ran


def row(box, forge, id):
    rows = box.ctl(forge.clone, "list", "--json").json["worktrees"]
    return next(each for each in rows if each["id"] == id)


@pytest.mark.parametrize(
    ("refs", "name"),
    [
        ("refs/pull", "pr:42"),
        ("refs/merge-requests", "mr:42"),
        ("refs/merge-requests", "pr:42"),
        ("refs/pull", "https://forge.localhost/acme/app/pull/42/files"),
    ],
)
def test_git_alone_checks_out_a_request(box, remote, refs, name):
    remote.refs = refs
    request = remote.open(42, "topic", fork="alice/app")
    tree, result = create(box, remote, name)
    assert (tree.name, box.git(tree, "branch", "--show-current")) == ("pr-42", "pr/42")
    assert box.git(tree, "rev-parse", "HEAD") == request.head
    assert result["pullRequest"]["mayBeFork"]
    assert row(box, remote, "pr-42")["base"]["ahead"] == 1

    newer = box.commit(remote.author)
    remote.push(request, remote.author)
    box.git(tree, "pull", "-q", "--ff-only")
    assert box.git(tree, "rev-parse", "HEAD") == newer


def test_bad_requests_are_refused_and_leave_nothing(box, remote):
    remote.open(42, "topic", fork="alice/app")
    for args, code, cause in [
        (["pr:43"], "NOT_FOUND", "origin has no pull request 43"),
        (["pr:x"], "INVALID_NAME", "as in pr:42"),
        (["https://forge.localhost/other/app/pull/42"], "NOT_FOUND", "forge.localhost/other/app"),
        (["https://elsewhere.localhost/acme/app/pull/42"], "NOT_FOUND", "is not among"),
        (["pr:42", "--no-fetch"], "NOT_FOUND", "leave out --no-fetch"),
        (["pr:42", "--base", "nowhere"], "BASE_NOT_FOUND", "nowhere"),
    ]:
        ran = refused(box, remote, *args)
        assert (ran.code, cause in ran.stderr) == (code, True), ran

    tree, _ = create(box, remote, "pr:42")
    again = refused(box, remote, "mr:42", "--id", "other")
    assert (again.code, str(tree) in again.stderr) == ("WORKTREE_EXISTS", True)
    remote.origin.rename(box.root / "away")
    assert "could not fetch pr:7 from origin" in refused(box, remote, "pr:7").stderr
    assert box.ctl(remote.clone, "switch", "pr:42").stdout == f"{tree}\n"
    box.git(remote.clone, "remote", "remove", "origin")
    assert "has no remote" in refused(box, remote, "pr:7").stderr


def test_a_force_push_moves_the_branch_only_if_it_has_no_work_of_the_user(box, remote):
    request = remote.open(42, "topic", fork="alice/app")
    first = request.head
    create(box, remote, "pr:42")
    box.ctl(remote.clone, "remove", "pr-42")
    remote.force_push(request)
    assert create(box, remote, "pr:42", "--no-fetch")[1]["head"] == first
    box.ctl(remote.clone, "remove", "pr-42")

    tree, result = create(box, remote, "pr:42")
    assert box.git(tree, "rev-parse", "HEAD", "pr/42@{1}").split() == [request.head, first]
    assert "force-pushed" in result["warnings"][0]

    mine = box.commit(tree)
    box.ctl(remote.clone, "remove", "pr-42")
    tree, result = create(box, remote, "pr:42")
    assert box.git(tree, "rev-parse", "HEAD") == mine
    assert "has commits that pr:42 does not have" in result["warnings"][0]

    box.ctl(remote.clone, "remove", "pr-42")
    remote.force_push(request)
    ran = refused(box, remote, "pr:42")
    assert ran.code == "BRANCH_CONFLICT"
    box.run("sh", "-c", ran.stderr.rpartition("try again: ")[2], cwd=remote.clone)
    assert create(box, remote, "pr:42")[1]["head"] == request.head
    assert box.git(remote.clone, "rev-parse", "pr/42-mine") == mine


def test_a_failed_checkout_takes_back_the_branch_and_its_settings(box, remote):
    remote.open(42, "topic", {".gitattributes": "f filter=broken\n"}, fork="alice/app")
    box.git(remote.clone, "config", "filter.broken.smudge", "false")
    box.git(remote.clone, "config", "filter.broken.required", "true")
    assert refused(box, remote, "pr:42").code == "GIT_ADD_FAILED"


def test_requests_come_from_upstream_unless_a_url_or_the_setting_says_otherwise(box, remote):
    request = remote.open(42, "topic", fork="alice/app")
    box.git(remote.clone, "remote", "rename", "origin", "upstream")
    box.git(remote.clone, "remote", "add", "origin", box.repo("my-fork"))
    box.git(remote.clone, "config", "worktreed.pullRequestRemote", "origin")
    assert "origin has no pull request 42" in refused(box, remote, "pr:42").stderr
    box.git(remote.clone, "config", "--unset", "worktreed.pullRequestRemote")
    assert create(box, remote, "pr:42")[1]["head"] == request.head


def test_git_alone_finds_the_base_from_the_trial_merge(box, remote):
    remote.open(1, "release")
    request = remote.open(42, "topic", fork="alice/app", base="release")
    merge = box.git(
        remote.origin,
        "commit-tree",
        "-m",
        "m",
        "-p",
        "release",
        "-p",
        request.head,
        request.head + "^{tree}",
    )
    box.git(remote.origin, "update-ref", "refs/pull/42/merge", merge)
    create(box, remote, "pr:42")
    base = row(box, remote, "pr-42")["base"]
    assert (base["ref"], base["ahead"], base["files"]) == ("origin/release", 1, 1)


def prepare_for_setup(box, clone):
    """Return the files that show that setup has run in a worktree."""
    write(clone / ".env", "SECRET=1\n")
    write(clone / ".worktreeinclude", ".env\n")
    box.git(clone, "config", "worktreed.postSetup", "touch set-up.db")
    return {".env", "set-up.db"}


@pytest.mark.parametrize("command", [("create",), ("switch", "-c")], ids=" ".join)
def test_only_the_flag_sets_up_what_may_be_a_fork(box, remote, command):
    signs = prepare_for_setup(box, remote.clone)
    if command == ("create",):
        box.git(remote.clone, "config", "worktreed.setup", "true")

    def signs_after(*args):
        ran = box.ctl(remote.clone, *command, *args)
        assert ran.status == 0, ran
        found = signs & {each.name for each in Path(ran.stdout.strip()).iterdir()}
        assert ("may have code from a fork" in ran.stderr) == (not found)
        return found

    for number in (1, 2):
        remote.open(number, "topic", fork="alice/app")
    assert signs_after("pr:1") == set()
    assert signs_after("child", "--base", "pr/1") == set()
    box.ctl(remote.clone, "remove", "pr-1")
    assert signs_after("pr/1") == set()
    assert signs_after("pr:2", "--setup") == signs
    assert signs_after("mine") == signs


def test_a_forks_commits_are_recognised_under_any_name(box, remote):
    signs, clone = prepare_for_setup(box, remote.clone), remote.clone
    remote.open(1, "parent")
    request = remote.open(2, "topic", fork="alice/app", base="parent")
    box.git(clone, "fetch", "-q")
    tree, _ = create(box, remote, "pr:2")
    box.git(clone, "branch", "copy", "pr/2")
    box.commit(tree)
    box.git(tree, "checkout", "-q", "--detach")
    # These are the settings that `gh pr checkout` leaves.
    remote.open(3, "other", fork="alice/app")
    box.git(clone, "fetch", "-q", "origin", "refs/pull/3/head:by-gh")
    box.git(clone, "config", "branch.by-gh.remote", "origin")
    box.git(clone, "config", "branch.by-gh.merge", "refs/pull/3/head")

    def is_set_up(*args):
        ran = box.ctl(tree, "switch", "-c", *args)
        return bool(signs & {each.name for each in Path(ran.stdout.strip()).iterdir()})

    bases = (request.head, "pr/2~1", "HEAD", "pr-2", "by-gh")
    cases = [["copy"], ["by-gh"], *([f"new{n}", "--base", base] for n, base in enumerate(bases))]
    assert [args for args in cases if is_set_up(*args)] == []
    assert is_set_up("mine", "--base", "origin/parent")


@needs_program("direnv")
def test_a_fork_does_not_inherit_what_direnv_allowed_at_its_path(box, remote):
    write(remote.clone / ".envrc", ". ./env.sh\n")
    write(remote.clone / "env.sh", "export WHOSE=mine\n")
    box.git(remote.clone, "add", ".")
    box.git(remote.clone, "commit", "-qm", "load env.sh")
    box.git(remote.clone, "push", "-q")
    box.run("direnv", "allow", cwd=remote.clone)
    remote.open(42, "topic", {"env.sh": "export WHOSE=forks\n"}, fork="alice/app")

    def whose():
        return box.ctl(remote.clone, "run", "review", "--", "sh", "-c", "echo $WHOSE").stdout

    create(box, remote, "mine", "--id", "review", "--setup")
    assert whose() == "mine\n"
    box.ctl(remote.clone, "remove", "review")
    create(box, remote, "pr:42", "--id", "review")
    assert whose() == "\n"
    box.ctl(remote.clone, "setup", "review")
    assert whose() == "forks\n"


@pytest.mark.parametrize("fork", [None, "alice/app"])
@pytest.mark.parametrize("options", [[], ["--setup"]])
def test_switch_checks_out_a_request_once_and_then_goes_back(box, github, fork, options):
    signs = prepare_for_setup(box, github.clone)
    github.open(42, "topic", fork=fork)
    first = box.ctl(github.clone, "switch", "-c", "pr:42", *options, "--json").json
    assert first["branch"] == ("pr/42" if fork else "topic")
    expected = set() if fork and not options else signs
    for name in ("pr:42", github.page_url(42)):
        ran = box.ctl(github.clone, "switch", "-c", name, "--setup", "--", "pwd")
        assert (ran.stdout, "--setup did nothing" in ran.stderr) == (f"{first['path']}\n", True)
    assert signs & {each.name for each in Path(first["path"]).iterdir()} == expected
    assert len(github.calls) == 1


def test_nothing_runs_in_a_request_that_is_still_being_checked_out(box, remote):
    remote.open(42, "topic", fork="alice/app")
    tree, _ = create(box, remote, "pr:42")
    box.git(tree, "worktree", "lock", "--reason", "worktreed is still creating it (0)", ".")
    for options in ([], ["-c"]):
        ran = box.ctl(remote.clone, "switch", *options, "pr:42", "--", "pwd")
        assert (ran.code, ran.stdout) == ("LOCKED", "")


def test_no_command_runs_the_hooks_or_fetches_the_submodules_of_a_fork(box, remote):
    box.submodule(remote.clone)
    box.git(remote.clone, "push", "-q")
    log = write(box.root / "hooks-run", "")
    events = "post-checkout", "post-index-change", "reference-transaction"
    hooks = {f"hooks/{name}": f"#!/bin/sh\necho {name} >> {log}\n" for name in events}
    for number in (1, 2):
        remote.open(number, "topic", hooks, fork="alice/app")
    # The user's own hook would run a script from the new worktree.
    script(remote.clone / "hooks/post-checkout", "hooks/post-checkout")
    box.git(remote.clone, "config", "core.hooksPath", "hooks")

    tree, result = create(box, remote, "pr:1")
    assert not (tree / "sub/f").exists()
    assert any("core.hooksPath is hooks" in each for each in result["warnings"])
    write(tree / "f", "edited\n")
    write(tree / "new")
    for args in ("status", "diff pr-1", "overlap", "verdict", "cleanup --dry-run"):
        box.ctl(tree, *args.split())
    assert box.ctl(tree, "create", "other", "--base", "main").status == 0
    for args in ("remove pr-1 --force --delete-branch", "undo", "status"):
        assert box.ctl(remote.clone, *args.split()).status == 0
    assert log.read_text() == ""

    tree, _ = create(box, remote, "pr:2", "--setup")
    assert (tree / "sub/f").exists()
    assert "post-checkout" in log.read_text()


@needs_lfs
def test_a_fork_gets_its_large_files_although_hooks_are_off(box, remote):
    track_with_lfs(box, remote.clone, "--local")
    box.git(remote.clone, "push", "-q", "--no-verify")
    remote.open(42, "topic", fork="alice/app")
    tree, _ = create(box, remote, "pr:42")
    assert (tree / "big.bin").read_text() == "first version\n"
    assert box.git(tree, "status", "--porcelain", "--ignored") == ""


def test_a_request_from_the_repository_gets_its_own_branch_and_setup(box, forge):
    signs = prepare_for_setup(box, forge.clone)
    forge.open(42, "fix/login")
    ran = box.ctl(forge.clone, "switch", "-c", forge.page_url(42))
    tree = Path(ran.stdout.strip())
    assert (tree.name, box.git(tree, "branch", "--show-current")) == ("login", "fix/login")
    assert signs <= {each.name for each in tree.iterdir()}
    commit = box.commit(tree)
    box.git(tree, "push", "-q")
    assert box.git(forge.origin, "rev-parse", "fix/login") == commit
    assert box.ctl(forge.clone, "switch", "pr:42").stdout == ran.stdout
    assert len(forge.calls) == 1
    assert refused(box, forge, "pr:43").code == "NOT_FOUND"


@pytest.mark.parametrize("branch", ["main", "mine"])
def test_a_forks_branch_never_meets_the_local_one_of_its_name(box, forge, branch):
    box.git(forge.clone, "branch", "mine")
    before = box.git(forge.clone, "rev-parse", "main", "mine")
    request = forge.open(42, branch, fork="alice/app", maintainers_can_push=True)
    tree, result = create(box, forge, "pr:42")
    assert (result["branch"], result["head"]) == ("pr/42", request.head)
    assert box.git(forge.clone, "rev-parse", "main", "mine") == before

    fork = box.root / "fork.git"
    box.git(box.root, "init", "-q", "--bare", fork)
    box.git(tree, "config", f"url.{fork}.insteadOf", f"https://{forge.host}/alice/app.git")
    commit = box.commit(tree)
    box.run("sh", "-c", result["pullRequest"]["pushCommand"], cwd=tree)
    assert box.git(fork, "rev-parse", branch) == commit


def test_a_request_is_measured_against_its_own_base_until_that_lands(box, forge):
    parent = forge.open(1, "parent")
    forge.open(2, "child", base="parent")
    create(box, forge, "pr:2")
    base = row(box, forge, "child")["base"]
    assert (base["ref"], base["ahead"], base["files"]) == ("origin/parent", 1, 1)

    box.git(forge.clone, "merge", "-q", "--squash", parent.head)
    box.git(forge.clone, "commit", "-qm", "land the parent")
    base = row(box, forge, "child")["base"]
    assert (base["ref"], base["ahead"], base["files"]) == ("main", 1, 1)


def test_the_users_own_worktree_is_found_but_a_namesake_is_not(box, github):
    mine = box.worktree(github.clone, "mine")
    box.commit(mine)
    github.open_from(1, mine)
    assert box.ctl(github.clone, "switch", "-c", "pr:1").stdout == f"{mine}\n"
    box.commit(box.worktree(github.clone, "namesake"))
    github.open(2, "namesake")
    assert box.ctl(github.clone, "switch", "-c", "pr:2").code == "BRANCH_CONFLICT"


def test_an_ended_request_is_not_taken_from_a_branch_that_reuses_its_name(box, github):
    old = github.open(1, "topic")
    github.merge_with_changes(old)
    github.open(2, "topic")
    _, result = create(box, github, "pr:1")
    assert (result["branch"], result["head"]) == ("pr/1", old.head)
    assert result["warnings"] == ["pr:1 is already merged"]


def test_a_failed_lookup_counts_as_a_fork(box, forge):
    forge.open(42, "topic")
    _, result = create(box, forge, "pr:42", env={forge.token_variable: None})
    assert (result["branch"], result["pullRequest"]["mayBeFork"]) == ("pr/42", True)
    assert f"{forge.program} is not logged in" in result["warnings"][0]
