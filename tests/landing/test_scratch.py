"""The scratch worktree holds exactly the commit that is checked, and shows up nowhere else."""

import os
import shutil

import pytest

from tests.landing.checked import Checked
from tests.provision.projects import add, needs
from tests.support.doctor import findings
from tests.support.lfs import needs_lfs, track_with_lfs
from tests.support.sandbox import spy_on_git, write
from tests.support.users import without_privileges

# This prints HEAD, and then any way in which the files or git's state differ from a fresh checkout.
DESCRIBE = """
git rev-parse HEAD; git symbolic-ref -q HEAD || true
git ls-files -v | grep -v ^H || true
git status --porcelain; LC_ALL=C git status | grep -E 'in progress|You are' || true
expected=$(mktemp -d); git archive HEAD | tar -xC "$expected"
test ! -e d/.git; test ! -L d
diff -r -x .git -x '*.db' "$expected" .
"""


@pytest.fixture
def checked(box, repo):
    add(box, repo, {"d/a": "a\n", "d/b": "b\n"})
    return Checked(box, repo)


def assert_exact(checked):
    assert checked.land(DESCRIBE) == checked.main


def test_it_is_private_and_invisible(box, repo, checked):
    listed = box.git(repo, "worktree", "list", "--porcelain").count("worktree ")
    write(box.home / "work.gitconfig", "[custom]\nvalue = from an include\n")
    box.git(repo, "config", "--global", f"includeIf.gitdir:{repo}/.path", "~/work.gitconfig")
    assert checked.land("git config custom.value; echo dirty > f") == "from an include"
    assert checked.scratch.parent.stat().st_mode & 0o077 == 0
    assert box.git(repo, "worktree", "list", "--porcelain").count("worktree ") == listed
    for command in (["list"], ["status"], ["overlap"], ["cleanup", "--dry-run"], ["repos"]):
        ran = box.ctl(repo, *command, "--json")
        assert ran.status == 0
        assert checked.scratch.name not in ran.stdout
    assert checked.scratch.name not in box.ctl(repo, "daemon", "status", "--json").stdout
    (finding,) = findings(box.ctl(repo, "doctor", "--json"), "check")
    assert str(checked.scratch.parent) in finding["detail"]
    box.git(repo, "fsck", "--no-dangling")


def test_what_a_check_does_is_undone_and_only_ignored_files_stay(box, repo, checked):
    checked.land("touch built.db")
    for mischief in (
        "echo two > f; rm d/a; mkdir -p new/deep; touch new/deep/x; git init -q nested",
        "git init -q d",
        "git update-index --skip-worktree f; git update-index --assume-unchanged d/a\n"
        "echo two > f; echo x > d/a",
        "git sparse-checkout set nothing",
        f"rm -r d; ln -s {repo}/d d",
        "git switch -qc side; echo x > new; git add new; git commit -qm side",
    ):
        checked.land(mischief)
        assert_exact(checked)
        assert (checked.scratch / "built.db").exists(), mischief
    assert box.git(repo, "log", "-1", "--format=%s", "side") == "side"
    assert box.git(repo, "status", "--porcelain") == ""


def test_any_damage_is_repaired(box, repo, checked):
    def corrupt_indexes():
        for index in checked.admin.glob("*index"):
            write(index, "rubbish")

    def prune_its_commit():
        checked.set_check("false")
        box.commit(repo, "moved-on")
        box.commit(checked.tree, "only-here")
        assert checked.try_to_land().code == "CHECK_FAILED"
        box.git(checked.tree, "reset", "-q", "--hard", "main")
        box.git(repo, "reflog", "expire", "--expire=now", "--all")
        box.git(repo, "gc", "-q", "--prune=now")

    assert_exact(checked)
    for damage in (
        lambda: shutil.rmtree(box.state / "checks"),
        lambda: shutil.rmtree(checked.scratch),
        lambda: shutil.rmtree(checked.admin),
        lambda: (checked.scratch / ".git").unlink(),
        lambda: write(checked.scratch.parent / "scratch.json", "{"),
        lambda: write(checked.admin / "index.lock"),
        lambda: box.git(checked.scratch, "bisect", "start"),
        lambda: box.run("sh", "-c", "mv d ../d; ln -s ../d d", cwd=checked.scratch),
        corrupt_indexes,
        prune_its_commit,
    ):
        damage()
        assert_exact(checked)
        assert [checked.admin] == list(checked.admin.parent.iterdir())


def test_folders_that_a_check_made_read_only_do_not_stop_the_next(box, checked):
    def land(command):
        checked.set_check(command)
        box.commit(checked.tree, "work")
        argv = without_privileges("worktreectl", "land", "--keep", "--no-daemon")
        box.run(*argv, cwd=checked.tree)

    land("mkdir -p out/deep; touch out/deep/x; chmod 500 out/deep; mkdir -m 0 hidden")
    land("test ! -e out && test ! -e hidden && chmod 500 d")
    land("touch d/new && rm d/new && chmod 500 d")
    box.git(checked.tree, "rm", "-q", "d/a")
    land("test ! -e d/a && git diff --quiet HEAD")


def test_a_copy_gets_its_own_and_that_of_a_repository_that_is_gone_is_deleted(box, repo, checked):
    checked.land("touch built.db")
    first = checked.scratch
    box.git(repo, "worktree", "remove", checked.tree)
    shutil.copytree(repo, copy := box.root / "copy", symlinks=True)
    other = Checked(box, copy, box.worktree(copy, "other"))
    assert_exact(other)
    assert other.land("git rev-parse --git-common-dir") == f"{copy}/.git"
    assert box.git(first, "rev-parse", "--git-common-dir") == f"{repo}/.git"
    assert (first / "built.db").exists()

    repo.rename(moved := box.root / "moved")
    assert_exact(Checked(box, moved, box.worktree(moved, "third")))
    assert not first.parent.exists()
    (unused,) = box.state.glob("checks/moved-*")
    os.utime(unused, (0, 0))
    other.land("true")
    assert not unused.exists()


def test_a_state_directory_behind_a_link_works(box, checked):
    (box.root / "elsewhere").mkdir()
    (box.home / "state").symlink_to(box.root / "elsewhere")
    assert_exact(checked)
    (checked.scratch / ".git").unlink()
    assert_exact(checked)


def test_it_is_whole_when_the_checkouts_are_sparse(box, repo, checked):
    for checkout in (repo, checked.tree):
        box.git(checkout, "sparse-checkout", "set", "--sparse-index", "nothing")
    assert_exact(checked)
    assert_exact(checked)
    assert not (repo / "d").exists()


def test_unchanged_files_follow_new_attributes(box, checked):
    checked.land("true")
    box.commit(checked.tree, ".gitattributes", "d/a eol=crlf\n")
    assert checked.land("wc -c < d/a") == "3"


@needs_lfs
def test_it_has_the_content_of_lfs_files(box, repo):
    track_with_lfs(box, repo)
    checked = Checked(box, repo)
    assert checked.land("cat big.bin") == "first version"
    box.commit(checked.tree, "big.bin", "second version\n")
    checked.land("cat big.bin")
    assert checked.seen.read_text() == "second version\n"


@needs("git-crypt")
@pytest.mark.needs_posix_disk
def test_it_is_decrypted(box, repo):
    box.run("git-crypt", "init", cwd=repo)
    box.commit(repo, ".gitattributes", "secret filter=git-crypt diff=git-crypt\n")
    box.commit(repo, "secret", "password\n")
    tree = box.root / box.ctl(repo, "create", "w", "--json").json["path"]
    assert Checked(box, repo, tree).land("cat secret; git status --porcelain") == "password"


def test_submodules_are_at_their_commits_wherever_those_are(box, repo):
    library = box.repo("library")
    box.submodule(library, "inner")
    box.git(repo, "submodule", "add", "-q", library, "sub")
    box.git(repo, "submodule", "update", "-q", "--init", "--recursive")
    box.git(repo, "commit", "-qm", "add a submodule")
    checked = Checked(box, repo)
    configs = {file: file.read_text() for file in (repo / ".git/modules").rglob("config")}
    show = "cat sub/f sub/inner/f; git status --porcelain"
    mischief = "git submodule -q update --init; echo x > sub/f; touch sub/inner/new"
    assert checked.land(f"{show}; {mischief}") == "one\none"
    assert configs == {file: file.read_text() for file in configs}

    only_remote = box.commit(library, "f", "remote\n")
    box.git(checked.tree, "update-index", "--cacheinfo", f"160000,{only_remote},sub")
    assert checked.land(show) == "remote\none"

    box.git(checked.tree, "submodule", "update", "-q", "--init")
    box.commit(checked.tree / "sub", "f", "only here\n")
    box.git(checked.tree, "add", "sub")
    assert checked.land(show) == "only here\none"

    box.git(checked.tree, "submodule", "deinit", "-q", "-f", "sub")
    box.git(checked.tree, "update-index", "--cacheinfo", f"160000,{'1' * len(only_remote)},sub")
    refused = checked.try_to_land()
    assert refused.code == "SETUP_FAILED"
    assert "of the submodule sub" in refused.stderr


def test_a_submodule_that_nobody_has_initialised_is_named(box, repo):
    box.submodule(repo)
    box.git(repo, "submodule", "deinit", "-q", "sub")
    checked = Checked(box, repo)
    assert checked.land("ls -A sub") == ""
    assert "the check ran without the submodule sub" in checked.warnings[0]


def test_with_nothing_to_set_up_git_runs_only_three_times_there(box, checked):
    calls = spy_on_git(box)
    checked.land("true")
    write(calls, "")
    checked.land("true")
    there = [line for line in calls.read_text().splitlines() if checked.scratch.name in line]
    has_reftable = (checked.admin / "reftable").exists()
    assert len(there) == 3 + has_reftable, there
    assert "--ignored=matching" not in calls.read_text()
