"""What goes into `.envrc`, what is committed of it, and when it is allowed."""

import os

import pytest

from tests.provision.projects import (
    add,
    assert_clean,
    committed_since_main,
    create_and_set_up,
    needs,
    provision,
)
from tests.support.sandbox import script, write
from worktreed.worktrees.port_offsets import default_offset

pytestmark = needs("direnv")


@pytest.fixture
def repo(box, repo):
    add(box, repo, {"package.json": "{}"})
    return repo


def loaded(box, tree, variable):
    """None if direnv refuses."""
    ran = box.run("direnv", "exec", tree, "sh", "-c", f"echo ${variable}", check=False)
    return None if ran.status else ran.stdout.strip()


def test_the_offset_is_exported_but_every_branch_commits_the_same_file(box, repo):
    made = [provision(box, repo, "--no-install") for _ in range(2)]
    for tree, result in made:
        assert loaded(box, tree, "WORKTREE_PORT_OFFSET") == str(result["portOffset"])
        assert loaded(box, tree, "PATH").startswith(f"{tree}/node_modules/.bin:")
        box.git(repo, "merge", "-q", "--no-edit", result["branch"])
    assert (repo / ".envrc").read_text() == (tree / ".envrc").read_text()
    box.run("direnv", "allow", repo)
    assert loaded(box, repo, "WORKTREE_PORT_OFFSET") == ""

    tree, result = provision(box, repo, "--no-install")
    assert (result["setupCommit"], result["warnings"]) == (None, [])
    assert loaded(box, tree, "WORKTREE_PORT_OFFSET") == str(result["portOffset"])


@pytest.mark.parametrize("allowed_in_main", [True, False])
def test_a_users_lines_are_kept_and_trusted_only_as_far_as_they_were(box, repo, allowed_in_main):
    own = "#!/usr/bin/env bash\nexport PORT=$((3000 + WORKTREE_PORT_OFFSET))"
    add(box, repo, {".envrc": own})
    write(repo / ".env", "PORT=1\n")
    if allowed_in_main:
        box.run("direnv", "allow", repo)
    tree, result = provision(box, repo, "--no-install")
    lines = (tree / ".envrc").read_text().splitlines()
    assert [lines[0], lines[-2]] == own.splitlines()
    assert loaded(box, tree, "PORT") == (
        str(3000 + result["portOffset"]) if allowed_in_main else None
    )
    assert (f"direnv allow {tree}" in "".join(result["warnings"])) != allowed_in_main
    assert_clean(box, repo, tree)

    box.ctl(tree, "setup", "--no-install")
    assert (tree / ".envrc").read_text().splitlines() == lines


def test_a_branch_cannot_borrow_the_main_checkouts_trust(box, repo):
    add(box, repo, {".envrc": "export A=1\n"})
    box.run("direnv", "allow", repo)
    tree = box.worktree(repo)
    tip = box.commit(tree, ".envrc", f"export A=1\ntouch {box.root}/ran\n")
    result = box.ctl(tree, "setup", "--no-install", "--json").json
    assert [each["allowed"] for each in result["direnv"]] == [False]
    assert "is not loaded" in box.ctl(repo, "run", "w", "--", "true").stderr
    assert not (box.root / "ran").exists()
    assert box.git(tree, "rev-parse", "HEAD") == tip
    assert_clean(box, tree)


@pytest.mark.parametrize("tracked", ["api/.venv/bin/activate", "api/HEAD"])
def test_our_lines_are_not_trusted_where_they_could_run_a_tracked_script(box, repo, tracked):
    add(box, repo, {"api/requirements.txt": "", tracked: "touch ran\n"})
    assert loaded(box, provision(box, repo, "--no-install")[0] / "api", "HOME") is None


@pytest.mark.parametrize("how", ["copy", "symlink", None])
def test_a_private_envrc_is_never_committed_edited_or_overwritten_by_a_merge(box, repo, how):
    private = write(repo / ".envrc", "export TOKEN=secret\n")
    box.run("direnv", "allow", repo)
    write(repo / ".worktree.yml", f"assets: {{{how}: [.envrc]}}" if how else "")
    tree, result = provision(box, repo, "--no-install", "--no-spec", "--allow-dirty")
    assert ("left out the main checkout's own .envrc" in "".join(result["warnings"])) == (not how)
    assert committed_since_main(box, tree) == set()
    assert private.read_text() == "export TOKEN=secret\n"
    assert loaded(box, tree, "TOKEN") == ("secret" if how else "")
    assert_clean(box, tree)


def test_the_setup_commit_takes_nothing_of_the_users(box, repo):
    add(box, repo, {"a/go.mod": "", "a/.envrc": "export A=1\n"})
    work = "touch staged; git add staged; echo export TOKEN=secret >> a/.envrc"
    script(repo / ".git/hooks/post-checkout", work)
    tree, result = provision(box, repo, "--no-install", "--no-spec")
    assert committed_since_main(box, tree) == {".envrc"}
    assert box.git(tree, "status", "--porcelain").splitlines() == [" M a/.envrc", "A  staged"]
    assert "TOKEN=secret" in (tree / "a/.envrc").read_text()
    assert "a/.envrc has setup's lines in it, and is not committed" in result["warnings"]


def test_the_setup_commit_does_not_replace_a_staged_version(box, repo):
    add(box, repo, {"go.mod": "", ".envrc": "export A=1\n"})
    work = "echo only in the index > .envrc; git add .envrc; echo export A=1 > .envrc"
    script(repo / ".git/hooks/post-checkout", work)
    tree, result = provision(box, repo, "--no-install", "--no-spec")
    assert ".envrc has staged changes" in "".join(result["warnings"])
    assert box.git(tree, "show", ":.envrc") == "only in the index"


@pytest.mark.parametrize("branch", ["new", "old"])
def test_create_leaves_a_tracked_envrc_alone_and_gives_lines_that_work(box, repo, branch):
    add(box, repo, {".envrc": "export A=1\n"})
    box.git(repo, "branch", "old")
    box.run("direnv", "allow", repo)
    tree, result = create_and_set_up(box, repo, "--no-install", name=branch)
    assert (result["setupCommit"], committed_since_main(box, tree)) == (None, set())
    assert_clean(box, tree)
    assert loaded(box, tree, "A") == "1"

    (advice,) = [each for each in result["warnings"] if ".envrc is tracked" in each]
    _run, first, last = advice.split("`")[1::2]
    box.commit(tree, ".envrc", f"{first}\ndotenv_if_exists .env\nexport A=1\n{last}\n")
    box.run("direnv", "allow", tree)
    assert loaded(box, tree, "WORKTREE_PORT_OFFSET") == str(result["portOffset"])
    assert loaded(box, tree, "PATH").startswith(f"{tree}/node_modules/.bin:")
    warnings = box.ctl(tree, "setup", "--no-install", "--json").json["warnings"]
    assert not [each for each in warnings if "earlier worktreed" in each or "at its top" in each]


def test_setup_commits_nothing_even_in_a_worktree_that_provision_made(box, repo):
    add(box, repo, {"a/go.mod": "", "a/.envrc": "export A=1\n"})
    tree, _ = provision(box, repo, "--no-install", "--no-spec")
    box.git(tree, "reset", "-q", "--hard", "main")
    assert box.ctl(tree, "setup", "--no-install", "--json").json["setupCommit"] is None
    assert box.git(tree, "rev-parse", "HEAD") == box.git(repo, "rev-parse", "HEAD")
    assert_clean(box, tree)


@pytest.mark.parametrize("strict", ["set -e", "set -euo pipefail", "strict_env"])
def test_our_lines_fail_in_no_checkout(box, repo, strict):
    files = {"requirements.txt": "", "api/requirements.txt": ""}
    add(box, repo, {**files, ".envrc": f"{strict}\nexport A=1\n"})
    write(box.home / "config/direnv/direnvrc", f"{strict}\n")
    write(repo / ".env", "not an assignment\nUID=1\nB=two words\n")
    box.run("direnv", "allow", repo)
    tree, result = provision(box, repo, "--no-install")
    box.git(repo, "merge", "-q", result["branch"])
    box.git(box.root, "clone", "-q", repo, "clone")
    for checkout in (tree, repo, box.root / "clone"):
        for folder in (checkout, checkout / "api"):
            box.run("direnv", "allow", folder)
            ran = box.run("direnv", "exec", folder, "sh", "-c", "echo $A")
            assert ran.stdout == "1\n"
            assert all("direnv: loading" in line for line in ran.stderr.splitlines()), ran


def test_a_worktree_made_by_hand_gets_a_free_offset_and_keeps_its_status(box, repo, client):
    trees = {}
    for number in range(101):
        path = box.root / f"w{number}"
        offset = int(box.run("cksum", stdin=str(path)).stdout.split()[0]) % 100
        if offset in trees:
            break
        trees[offset] = path
    first, second = box.worktree(repo, trees[offset].name), box.worktree(repo, path.name)
    box.commit(second)
    box.git(repo, "merge", "-q", second.name)
    leased = box.ctl(second, "setup", "--no-install", "--json").json["portOffset"]
    listed = client.listed(repo)
    assert listed[first.name]["portOffset"] == offset != leased == listed[second.name]["portOffset"]
    assert listed[second.name]["status"] == "MERGED"
    assert loaded(box, second, "WORKTREE_PORT_OFFSET") == str(leased)


def test_undo_updates_the_offset_if_it_was_taken_meanwhile(box, repo, client):
    tree, result = provision(box, repo, "--no-install")
    box.ctl(repo, "remove", tree)
    paths = (box.root / f"w{number}" for number in range(5000))
    taker = next(path for path in paths if default_offset(str(path)) == result["portOffset"])
    box.worktree(repo, taker.name)
    box.ctl(repo, "undo")
    now = client.listed(repo)[tree.name]["portOffset"]
    assert loaded(box, tree, "WORKTREE_PORT_OFFSET") == str(now) != str(result["portOffset"])


def test_new_files_have_the_callers_umask_and_not_the_daemons(box, repo, client):
    add(box, repo, {".worktree.yml": "assets: {copy: [new/folder/.env]}"})
    write(repo / "new/folder/.env")
    box.run("sh", "-c", "umask 027; worktreectl provision x --no-install", cwd=repo)
    (tree,) = (repo / "trees").iterdir()
    assert [os.stat(tree / name).st_mode & 0o777 for name in (".envrc", "new/folder")] == [
        0o640,
        0o750,
    ]


@pytest.mark.parametrize("allowed_in_main", [True, False])
def test_a_new_nested_one_inherits_the_projects_own_and_its_trust(box, repo, allowed_in_main):
    add(box, repo, {".envrc": "export DATABASE=shop\n", "web/package.json": "{}"})
    if allowed_in_main:
        box.run("direnv", "allow", repo)
    tree, _ = provision(box, repo, "--no-install")
    assert loaded(box, tree / "web", "DATABASE") == ("shop" if allowed_in_main else None)
    assert_clean(box, tree)


def test_a_nested_worktree_is_kept_from_loading_the_main_checkouts(box, repo):
    add(box, repo, {".gitignore": ".envrc\n", ".worktree.yml": "environments: []"})
    write(repo / ".envrc", "export LOADED=main\n")
    box.run("direnv", "allow", repo)
    tree, _ = provision(box, repo)
    assert loaded(box, tree, "LOADED") == ""
    assert_clean(box, tree)


def test_provision_still_commits_what_an_earlier_create_had_git_ignore(box, repo):
    box.ctl(repo, "create", "first", "--setup", "--no-install")
    tree, _ = provision(box, repo, "--no-install", "--no-spec")
    assert committed_since_main(box, tree) == {".envrc"}
