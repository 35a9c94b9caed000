"""Each refusal of `land` names its cause and changes nothing, even if it arises in the check."""

import shutil

import pytest

from tests.landing.scene import (
    everything,
    finish,
    land,
    refused,
    start_landing,
    status,
    task,
    tip,
)
from tests.lifecycle.test_faults import wait_for_orphaned_gits
from tests.support.sandbox import GIT, script, spy_on_git, write
from tests.support.sessions import Session


def pause_cherry_pick(box, tree):
    box.git(tree, "commit", "-q", "--allow-empty", "-m", "empty")
    empty = tip(box, tree, "HEAD")
    box.git(tree, "reset", "-q", "HEAD~")
    assert box.run("git", "cherry-pick", empty, cwd=tree, check=False).status


def stage(box, tree, name):
    write(tree / name, "mine\n")
    box.git(tree, "add", name)


def hide_edit(box, tree, flag):
    box.git(tree, "update-index", flag, "f")
    write(tree / "f", "mine\n")


def start_session(box, tree, *, waits=False):
    session = Session(box, tree)
    session.prompt()
    if waits:
        session.ask_permission()


SOURCE_FAULTS = {
    "edited": ("WORKTREE_DIRTY", "(f)", lambda box, tree: write(tree / "f", "mine\n")),
    "untracked": ("WORKTREE_DIRTY", "(u)", lambda box, tree: write(tree / "u")),
    "half rebased": (
        "UNSAVED_WORK",
        "paused rebase",
        lambda box, tree: box.git(tree, "rebase", "-q", "-x", "false", "HEAD~", check=False),
    ),
    "working": ("IN_USE", "is working", start_session),
    "waiting": ("IN_USE", "is waiting", lambda box, tree: start_session(box, tree, waits=True)),
}
TARGET_FAULTS = {
    "edited": (" f,", lambda box, repo: write(repo / "f", "mine\n")),
    "staged": (" f,", lambda box, repo: stage(box, repo, "f")),
    "deleted": (" f,", lambda box, repo: (repo / "f").unlink()),
    "assume-unchanged": (" f,", lambda box, repo: hide_edit(box, repo, "--assume-unchanged")),
    "skip-worktree": (" f,", lambda box, repo: hide_edit(box, repo, "--skip-worktree")),
    "untracked": (" new/file,", lambda box, repo: write(repo / "new/file")),
    "ignored": (" .env,", lambda box, repo: write(repo / ".env")),
    "ignored, in a folder that a file replaces": (
        " .env/a.db,",
        lambda box, repo: write(repo / ".env/a.db"),
    ),
    "a link where a folder comes": (" new,", lambda box, repo: (repo / "new").symlink_to(box.home)),
    "paused cherry-pick": ("paused cherry-pick", pause_cherry_pick),
}


@pytest.fixture
def tree(box, repo):
    box.git(repo, "config", "status.showUntrackedFiles", "no")
    box.git(repo, "config", "worktreed.check", f"touch {box.root}/checked")
    return task(box, repo, **{"f": "two\n", "new/file": "theirs\n", ".env": "theirs\n"})


@pytest.mark.parametrize("fault", SOURCE_FAULTS)
def test_a_source_that_is_not_finished_is_refused(box, repo, tree, fault):
    code, cause, arrange = SOURCE_FAULTS[fault]
    arrange(box, tree)
    ran = refused(box, repo, [tree], "w")
    assert (ran.code, cause in ran.stderr, (box.root / "checked").exists()) == (code, True, False)


@pytest.mark.parametrize("fault", TARGET_FAULTS)
@pytest.mark.needs_posix_disk("a link where")
def test_the_targets_own_work_is_never_overwritten(box, repo, tree, fault):
    cause, arrange = TARGET_FAULTS[fault]
    arrange(box, repo)
    for options in ((), ("--no-check",), ("--dry-run",)):
        ran = refused(box, repo, [tree], "w", *options)
        assert (ran.code, cause in ran.stderr) == ("TARGET_DIRTY", True), ran
    assert not (box.root / "checked").exists()


@pytest.mark.parametrize(
    ("side", "fault"),
    [
        ("source", "untracked"),
        ("source", "half rebased"),
        ("source", "working"),
        ("target", "ignored"),
        ("target", "paused cherry-pick"),
    ],
)
def test_every_refusal_is_tested_again_after_the_check(box, repo, tree, side, fault):
    landing = start_landing(box, repo, "w")
    if side == "source":
        code, _, arrange = SOURCE_FAULTS[fault]
        arrange(box, tree)
    else:
        code = "TARGET_DIRTY"
        TARGET_FAULTS[fault][1](box, repo)
    before = everything(box, repo, tree)
    exit_status, _, stderr = finish(*landing)
    assert (exit_status, f"{code}: did not land w" in stderr) == (1, True), stderr
    assert everything(box, repo, tree) == before


def test_a_source_that_switches_branch_during_the_check_is_refused(box, repo, tree):
    before, landing = tip(box, repo), start_landing(box, repo, "w")
    box.git(tree, "switch", "-qc", "other")
    assert "IN_USE: did not land w: it has switched from w to other" in finish(*landing)[2]
    assert tip(box, repo) == before


def test_a_submodule_with_work_in_it_is_not_replaced_by_a_file(box, repo):
    module = box.submodule(repo)
    tree = box.worktree(repo)
    box.git(tree, "rm", "-q", "sub")
    box.commit(tree, "sub", "a file\n")
    write(module / "mine")
    assert "sub/mine" in refused(box, repo, [tree], "w").stderr


def test_a_session_that_is_done_or_is_in_the_target_stops_nothing(box, repo, tree):
    start_session(box, repo)
    done = Session(box, tree)
    done.prompt()
    done.finish_turn()
    (landed,) = land(box, repo, "w")["landed"]
    assert (landed["removed"], "claude" in landed["staysBecause"]) == (False, True)


def test_work_that_the_target_has_already_is_nothing_to_land(box, repo):
    fresh, squashed = box.worktree(repo, "fresh"), task(box, repo, "squashed", a="a\n", b="b\n")
    box.git(repo, "merge", "-q", "--squash", "squashed")
    box.git(repo, "commit", "-qm", "squashed by hand")
    for args in (["fresh"], ["squashed"], ["squashed", "--merge"], ["squashed", "--squash"], []):
        assert refused(box, repo, [fresh, squashed], *args).code == "NOTHING_TO_LAND"


def test_a_conflict_names_its_files_and_leaves_the_queue_usable(box, repo, tree):
    box.commit(repo, "f", "main's\n")
    ran = refused(box, repo, [tree], "w")
    assert (ran.code, " f" in ran.stderr.split("\n")[0]) == ("MERGE_CONFLICT", True)
    assert ran.stderr.endswith(f"git -C {tree} rebase main\n")
    task(box, repo, "next")
    assert land(box, repo, "next")["landed"][0]["checked"]


def test_two_that_pass_alone_and_fail_together_do_not_both_land(box, repo):
    task(box, repo, "a")
    second = task(box, repo, "b")
    check = "if [ -f a.txt -a -f b.txt ]; then echo both are here; exit 3; fi"
    box.git(repo, "config", "worktreed.check", check)
    before = everything(box, second)
    ran = box.ctl(repo, "land", "a", "b")
    assert (ran.status, ran.code, "both are here\n" in ran.stderr) == (1, "CHECK_FAILED", True)
    assert ((repo / "a.txt").exists(), (repo / "b.txt").exists()) == (True, False)
    assert everything(box, second) == before


def test_only_a_person_may_skip_the_check(box, repo, tree):
    box.git(repo, "config", "worktreed.check", "false")
    before = tip(box, repo)
    assert box.stand_in(tree).ctl("land", "--no-check").code == "NOT_TRUSTED"
    detached = box.ctl(repo, "land", "w", "--no-check", env={"CLAUDECODE": "1"})
    assert (detached.code, tip(box, repo)) == ("NOT_TRUSTED", before)
    assert land(box, repo, "w", "--no-check")["landed"][0]["checked"] is False


def test_the_check_does_not_run_a_forks_code_before_a_person_has_allowed_it(box, repo, tree):
    box.git(repo, "config", "branch.w.worktreedFork", "refs/pull/1/head")
    assert refused(box, repo, [tree], "w").code == "NOT_TRUSTED"
    assert not (box.root / "checked").exists()
    assert box.ctl(repo, "setup", "w").status == 0
    assert land(box, repo, "w")["landed"][0]["checked"]


@pytest.mark.parametrize("args", [("-m", "text"), ("--squash", "-m", " "), ("--squash", "--merge")])
def test_options_that_make_no_sense_are_a_usage_error(box, repo, tree, args):
    before = tip(box, repo)
    assert (box.ctl(repo, "land", "w", *args).status, tip(box, repo)) == (2, before)


def test_a_target_whose_checkout_is_missing_is_not_moved_behind_its_back(box, repo, tree):
    shutil.rmtree(box.worktree(repo, "release"))
    assert "missing" in refused(box, repo, [tree], "w", "--into", "release").stderr


def test_another_gits_lock_is_waited_for_and_never_removed(box, repo, tree):
    lock = write(repo / ".git/index.lock", "")
    process = box.popen("worktreectl", "land", "w", "--no-daemon", cwd=repo, text=True)
    assert any(line.startswith("Waiting for another git") for line in process.stderr)
    lock.unlink()
    assert (process.wait(60), (repo / "f").read_text()) == (0, "two\n")


def test_no_commit_falls_between_the_files_and_the_ref(box, repo, tree):
    gate = box.gate()
    hook = f'[ "$1" = committed ] && grep -q refs/heads/main && {{ {gate.shell}; }}; exit 0'
    script(repo / ".git/hooks/reference-transaction", hook)
    process = box.popen("worktreectl", "land", "w", "--keep", "--no-daemon", cwd=repo, text=True)
    gate.wait()
    tried = box.run("git", "commit", "--allow-empty", "-m", "mine", cwd=repo, check=False)
    assert (tried.status, "index.lock" in tried.stderr) == (128, True)
    # `git commit` reads these two before it takes the lock, so it may commit what they hold now.
    assert box.git(repo, "diff-index", "--cached", "HEAD") == ""
    assert (finish(process, gate)[0], status(box, repo)) == (0, "")


def test_a_commit_that_wins_the_race_for_the_ref_is_built_on(box, repo, tree):
    racing = box.git(repo, "commit-tree", "-p", "main", "-m", "racing", "main^{tree}")
    once = box.root / "raced"
    move = f"{GIT} -C {repo} update-ref refs/heads/main {racing}"
    spy_on_git(box, f'case "$*" in *update-ref*" land "*) mkdir {once} 2>&- && {move};; esac')
    assert land(box, repo, "w")["landed"][0]["before"] == racing
    assert (status(box, repo), (repo / "new/file").exists()) == ("", True)


@pytest.mark.parametrize("dies", ["git", "both", "both, and the lock is deleted"])
def test_a_death_between_the_index_and_the_ref_puts_all_back(box, repo, tree, dies):
    stage(box, repo, "staged")
    before, witness = (tip(box, repo), status(box, repo)), box.root / "index-then"
    # git gets every command but the last, which is sent once the index has been replaced.
    last = f"read -r line; {GIT} -C {repo} diff-index --cached --name-only HEAD > {witness}"
    relay = f'(for n in 1 2 3; do read -r line; echo "$line"; done; {last}) | {GIT} "$@"'
    death = "exit 1" if dies == "git" else "kill -9 $PPID; exit 1"
    body = f'case "$*" in *update-ref*" land "*) {relay}; {death};; esac; exec {GIT} "$@"'
    env = {"PATH": f"{script(box.root / 'dying/git', body).parent}:{box.env['PATH']}"}
    ran = box.run("worktreectl", "--no-daemon", "land", "w", cwd=repo, env=env, check=False)
    assert (ran.status != 0, witness.read_text()) == (True, ".env\nf\nnew/file\nstaged\n"), ran
    if "deleted" in dies:
        (repo / ".git/index.lock").unlink()
    if dies != "git":
        wait_for_orphaned_gits(box)
        assert "was undone" in box.ctl(repo, "--no-daemon", "land", "none").stderr
    assert (tip(box, repo), status(box, repo)) == before
    land(box, repo, "w")
    assert (status(box, repo), (repo / "f").read_text()) == (before[1], "two\n")


def test_a_ref_that_cannot_move_leaves_the_files_as_they_were(box, repo, tree):
    script(
        repo / ".git/hooks/reference-transaction", '[ "$1" != prepared ] || ! grep -q heads/main'
    )
    before = tip(box, repo)
    assert box.ctl(repo, "land", "w").status == 2
    assert (tip(box, repo), status(box, repo), (repo / "new").exists()) == (before, "", False)
    assert box.ctl(repo, "undo", "@1").code == "NOT_FOUND"


def test_unresolved_conflicts_in_the_target_are_named(box, repo, tree):
    box.commit(repo, "g", "one\n")
    write(repo / "g", "stashed\n")
    box.git(repo, "stash", "-q")
    box.commit(repo, "g", "two\n")
    box.git(repo, "stash", "pop", check=False)
    ran = refused(box, repo, [tree], "w")
    assert (ran.code, "unresolved conflicts" in ran.stderr) == ("TARGET_DIRTY", True)


def test_a_landing_repairs_what_a_killed_one_left_once_its_git_has_ended(box, repo, tree):
    gate, hook = box.gate(), repo / ".git/hooks/reference-transaction"
    script(hook, f'[ "$1" = prepared ] && grep -q heads/main && {{ rm "$0"; {gate.shell}; }}; :')
    task(box, repo, "next")
    killed = box.popen("worktreectl", "land", "w", "--no-daemon", cwd=repo)
    gate.wait()
    killed.kill()
    killed.wait()
    process = box.popen("worktreectl", "land", "next", "--no-daemon", cwd=repo, text=True)
    assert any(line.startswith("Waiting for another git") for line in process.stderr)
    assert finish(process, gate)[0] == 0
    assert (box.git(repo, "ls-files"), status(box, repo)) == (".gitignore\nf\nnext.txt", "")
