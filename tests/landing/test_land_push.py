"""`land --push`, against a real remote on disk."""

import signal

import pytest

from tests.landing.scene import (
    finish,
    land,
    push_from_elsewhere,
    refused,
    start_landing,
    status,
    task,
    tip,
)
from tests.support.lfs import needs_lfs, track_with_lfs
from tests.support.sandbox import GIT, script, spy_on_git


@pytest.fixture
def clone(box):
    repo, origin = box.clone()
    return repo, origin, task(box, repo)


def test_the_push_goes_through_the_hook_and_names_what_else_it_publishes(box, clone):
    repo, origin, _ = clone
    old, earlier = tip(box, repo), box.commit(repo, "earlier")
    script(repo / "hooks/pre-push", f"cat > {box.root}/pushed")
    box.git(repo, "config", "core.hooksPath", "hooks")
    box.git(repo, "tag", "-a", "-m", "private", "private")
    box.git(repo, "config", "push.followTags", "true")
    named = f"1 earlier commit of main too: {earlier[:7]} change earlier"
    assert named in " ".join(land(box, repo, "w", "--push", "--dry-run")["warnings"])
    assert tip(box, origin) == old
    result = land(box, repo, "w", "--push")
    after = result["landed"][0]["after"]
    assert (tip(box, origin), tip(box, repo), tip(box, repo, "origin/main")) == (after,) * 3
    assert (box.root / "pushed").read_text().split()[1:] == [after, "refs/heads/main", old]
    assert (named in " ".join(result["warnings"]), box.git(origin, "tag")) == (True, "")


@pytest.mark.parametrize("hook", ["pre-receive", "pre-push"])
def test_a_rejected_push_is_no_landing(box, clone, hook):
    repo, origin, tree = clone
    script({"pre-push": repo / ".git"}.get(hook, origin) / "hooks" / hook, "echo not today; exit 1")
    before = tip(box, origin)
    ran = refused(box, repo, [tree], "w", "--push")
    assert (ran.code, "not today" in ran.stderr) == ("PUSH_REJECTED", True)
    assert (tip(box, origin), box.ctl(repo, "undo", "@1").code) == (before, "NOT_FOUND")


def test_a_remote_that_moves_during_the_check_is_not_overwritten(box, clone):
    repo, origin, tree = clone
    before, landing = tip(box, repo), start_landing(box, repo, "w", "--push")
    theirs = push_from_elsewhere(box, origin)
    assert "PUSH_REJECTED" in finish(*landing)[2]
    assert (tip(box, origin), tip(box, repo), tree.exists()) == (theirs, before, True)
    box.git(repo, "config", "worktreed.check", "true")
    land(box, repo, "w", "--push")
    assert tip(box, origin, "main~") == theirs


def test_a_diverged_target_or_a_missing_remote_is_refused(box, clone):
    repo, origin, tree = clone
    push_from_elsewhere(box, origin)
    box.commit(repo, "local")
    assert refused(box, repo, [tree], "w", "--push").code == "TARGET_DIVERGED"
    box.git(repo, "remote", "remove", "origin")
    assert refused(box, repo, [tree], "w", "--push").code == "PUSH_REJECTED"


def test_nothing_is_pushed_that_the_targets_checkout_would_refuse(box, clone):
    repo, origin, tree = clone
    (repo / "w.txt").write_text("mine\n")
    assert refused(box, repo, [tree], "w", "--push").code == "TARGET_DIRTY"
    assert tip(box, origin) == tip(box, repo)


def test_once_pushed_it_has_landed_even_if_the_local_target_cannot_follow(box, clone):
    repo, origin, tree = clone
    commit = f"env -u GIT_DIR git -C {repo} commit -q --allow-empty -m meanwhile"
    script(origin / "hooks/post-receive", f"echo >> {box.root}/pushes; {commit}")
    result = land(box, repo, "w", "--push")
    (landed,) = result["landed"]
    assert (tip(box, origin), landed["pushed"], tree.exists()) == (landed["after"], True, False)
    assert "the local main could not follow" in " ".join(result["warnings"])
    assert (box.git(repo, "log", "-1", "--format=%s"), status(box, repo)) == ("meanwhile", "")
    assert (box.root / "pushes").read_text() == "\n"


def test_a_push_that_arrives_but_reports_a_failure_has_landed(box, clone):
    repo, origin, _ = clone
    spy_on_git(box, f'case "$*" in *" push "*) {GIT} "$@"; exit 1;; esac')
    assert (
        land(box, repo, "w", "--push")["landed"][0]["after"] == tip(box, origin) == tip(box, repo)
    )


def test_a_push_that_is_stopped_says_that_it_may_have_arrived(box, clone):
    (repo, origin, _tree), gate = clone, box.gate()
    script(origin / "hooks/post-receive", gate.shell)
    process = box.popen("worktreectl", "land", "w", "--push", "--no-daemon", cwd=repo, text=True)
    gate.wait()
    process.send_signal(signal.SIGINT)
    assert "may have arrived" in process.communicate(timeout=60)[1]
    assert tip(box, origin) == tip(box, repo, "w")
    assert box.ctl(repo, "land", "w", "--push").code == "NOTHING_TO_LAND"


def test_a_target_that_tracks_another_name_is_not_published_under_its_own(box, clone):
    repo, origin, tree = clone
    box.git(repo, "branch", "-q", "--track", "mine", "origin/main")
    ran = refused(box, repo, [tree], "w", "--into", "mine", "--push")
    assert (ran.code, tip(box, origin, "mine")) == ("PUSH_REJECTED", "")
    box.git(repo, "config", "push.default", "current")
    after = land(box, repo, "w", "--into", "mine", "--push")["landed"][0]["after"]
    assert tip(box, origin, "mine") == after


def test_a_bare_clone_pushes_and_learns_where_the_remote_is(box, repo):
    origin, bare = box.root / "origin.git", box.root / "app.git"
    box.git(box.root, "clone", "-q", "--bare", repo, origin)
    box.git(box.root, "clone", "-q", "--bare", origin, bare)
    land(box, task(box, bare), "--push")
    assert tip(box, origin) == tip(box, bare) == tip(box, bare, "origin/main") != tip(box, repo)


@needs_lfs
def test_large_files_are_pushed_too(box, clone):
    repo, origin, tree = clone
    track_with_lfs(box, tree)
    box.git(repo, "remote", "set-url", "origin", f"file://{origin}")
    land(box, repo, "w", "--push")
    box.git(box.root, "clone", "-q", f"file://{origin}", "fresh")
    assert (box.root / "fresh/big.bin").read_text() == "first version\n"
