"""Worktrees of repositories that keep keys or settings for each checkout."""

import shutil

import pytest

from tests.lifecycle.test_create import ROOT, create
from tests.provision.projects import needs
from tests.support.sandbox import spy_on_git, write


@pytest.fixture
def encrypted(box, repo):
    """An unlocked repository with two keys, which are exported beside it."""
    attributes = "secret filter=git-crypt diff=git-crypt\nother filter=git-crypt-team\n"
    for key in ("default", "team"):
        named = ["-k", key] if key != "default" else []
        box.run("git-crypt", "init", *named, cwd=repo)
        box.run("git-crypt", "export-key", *named, box.root / key, cwd=repo)
    box.commit(repo, ".gitattributes", attributes)
    box.commit(repo, "secret", "password\n")
    box.commit(repo, "other", "token\n")
    return repo


def assert_decrypted(box, tree):
    assert (tree / "other").read_text() == "token\n"
    assert box.git(tree, "status", "--porcelain") == ""
    box.commit(tree, "secret")
    assert (tree / "secret").read_text().startswith("password\n")
    assert box.git(tree, "cat-file", "blob", "HEAD:secret").startswith("\0GITCRYPT")


def keys_in(folder):
    return [path for path in folder.rglob("git-crypt/keys/*") if path.exists()]


@needs("git-crypt")
@pytest.mark.needs_posix_disk
def test_an_unlocked_repository_gives_a_decrypted_worktree_that_survives_the_trash(box, encrypted):
    tree, said = create(box, encrypted, "t")
    assert "warning" not in said
    assert_decrypted(box, tree)
    write(tree / "other", "edited\n")
    assert box.ctl(encrypted, "diff", "t", "--name-only").stdout.split() == ["other", "secret"]
    assert box.ctl(encrypted, "remove", "t").code == "WORKTREE_DIRTY"
    box.git(tree, "restore", "other")
    assert box.ctl(encrypted, "remove", "t").status == 0
    assert keys_in(encrypted / ".git/worktreed") == []
    assert "warning" not in box.ctl(encrypted, "undo").stderr
    assert_decrypted(box, tree)


@needs("git-crypt")
@pytest.mark.needs_posix_disk
def test_nothing_that_happens_to_a_worktree_deletes_the_main_checkouts_keys(box, encrypted):
    tree, _ = create(box, encrypted, "t")
    box.run("git-crypt", "lock", "--all", cwd=tree)
    box.ctl(encrypted, "remove", "t", "--force")
    box.ctl(encrypted, "trash", "empty")
    assert sorted(path.name for path in keys_in(encrypted / ".git")) == ["default", "team"]


@needs("git-crypt")
@pytest.mark.needs_posix_disk
def test_undo_follows_a_lock_or_an_unlock_that_happened_meanwhile(box, encrypted):
    create(box, encrypted, "open")
    box.ctl(encrypted, "remove", "open")
    box.run("git-crypt", "lock", "--all", cwd=encrypted)
    assert keys_in(encrypted / ".git") == []
    assert "a commit there would not encrypt them" in box.ctl(encrypted, "undo").stderr
    closed, _ = create(box, encrypted, "closed")
    assert (closed / "secret").read_bytes().startswith(b"\0GITCRYPT")
    box.ctl(encrypted, "remove", "closed")
    box.run("git-crypt", "unlock", box.root / "default", box.root / "team", cwd=encrypted)
    assert_decrypted(box, encrypted / ROOT / "open")
    box.ctl(encrypted, "undo", "closed")
    for name in ("secret", "other"):
        (closed / name).unlink()
    box.git(closed, "restore", ".")
    assert_decrypted(box, closed)


@needs("git-crypt")
def test_keys_that_only_a_linked_worktree_has_outlast_that_worktree(box, encrypted):
    bare, first = box.root / "bare.git", box.root / "first"
    box.git(box.root, "clone", "-q", "--bare", encrypted, bare)
    box.git(bare, "worktree", "add", "-q", first)
    box.run("git-crypt", "unlock", box.root / "default", box.root / "team", cwd=first)
    tree, _ = create(box, first, "t")
    box.git(bare, "worktree", "remove", first)
    assert_decrypted(box, tree)


@pytest.fixture(params=["submodule", "bare"])
def project(box, repo, request):
    """A repository whose shared config has a setting that is true only of its main checkout."""
    if request.param == "submodule":
        return box.submodule(repo)
    box.git(box.root, "clone", "-q", "--bare", repo, "bare.git")
    return box.root / "bare.git"


def assert_usable(box, tree):
    assert box.git(tree, "rev-parse", "--show-toplevel") == str(tree)
    assert box.git(tree, "status", "--porcelain") == ""
    box.commit(tree)


def test_a_worktree_does_not_get_the_settings_of_the_main_checkout(box, project, client):
    box.git(project, "config", "extensions.worktreeConfig", "true")
    shared = box.git(project, "config", "--local", "--list")
    tree, _ = create(box, project, "t")
    assert_usable(box, tree)
    assert box.git(project, "config", "--local", "--list") == shared
    assert create(box, tree, "u")[0] == project / ROOT / "u"
    assert client.call("path", path=tree)["path"] == str(project)
    assert box.ctl(project, "remove", "t").status == box.ctl(project, "undo").status == 0
    assert_usable(box, tree)
    shutil.rmtree(project / ".claude")
    assert box.ctl(project, "remove", "t").status == 0


def test_undo_adapts_a_worktree_to_settings_that_changed_meanwhile(box, project):
    tree, _ = create(box, project, "t")
    box.ctl(project, "remove", "t")
    box.git(project, "config", "extensions.worktreeConfig", "true")
    assert box.ctl(project, "undo").status == 0
    assert_usable(box, tree)


def test_a_worktree_that_git_cannot_use_is_not_reported_as_created(box, project):
    box.git(project, "config", "extensions.worktreeConfig", "true")
    spy_on_git(box, 'case "$*" in *config.worktree*) exit 0;; esac')
    ran = box.ctl(project, "create", "t")
    assert (ran.code, ran.stdout) == ("GIT_ADD_FAILED", "")
    assert not (project / ".claude").exists()
    assert box.git(project, "branch", "--list", "t") == ""


def test_a_sparse_submodule_is_found_from_its_worktrees(box, repo):
    project = box.submodule(repo)
    box.git(project, "sparse-checkout", "set", "folder")
    box.git(project, "config", "--worktree", "user.email", "own@example.com")
    tree, _ = create(box, project, "t")
    assert box.git(tree, "config", "user.email") == "own@example.com"
    assert create(box, tree, "u")[0] == project / ROOT / "u"
