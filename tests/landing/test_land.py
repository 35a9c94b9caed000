"""What a landing does to the target, to the target's checkout and to the worktree."""

import os
import signal
import sys

import pytest

from tests.landing.scene import (
    WAYS,
    everything,
    finish,
    land,
    leave_uncommitted_work,
    push_from_elsewhere,
    start_landing,
    status,
    subjects,
    task,
    tip,
)
from tests.support import oracle
from tests.support.lfs import needs_lfs, track_with_lfs
from tests.support.sandbox import write
from tests.support.sessions import Session


def row(box, repo, tree):
    rows = box.ctl(repo, "list", "--json").json["worktrees"]
    return next(each for each in rows if each["path"] == str(tree))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("where", [(), ("--no-daemon",)], ids=["daemon", "in-process"])
def test_the_checked_commit_lands_beside_uncommitted_work(box, repo, way, where):
    tree = task(box, repo, a="a\n", f="changed\n")
    before = box.commit(repo, "on-main")
    merged = box.git(repo, "merge-tree", "main", "w")
    leave_uncommitted_work(box, repo)
    own_work, stash = status(box, repo), box.git(repo, "stash", "create")
    box.git(repo, "stash", "store", stash)
    # git's own update refuses a file whose time alone has changed.
    os.utime(repo / "f", (1, 1))
    box.git(repo, "config", "worktreed.check", f"git rev-parse HEAD > {box.root}/checked")

    result = land(box, repo, "w", *WAYS[way], *where)

    after = (box.root / "checked").read_text().strip()
    (landed,) = result["landed"]
    expected = {"id": "w", "branch": "w", "into": "main", "before": before, "after": after}
    assert landed == {**landed, **expected, "checked": True, "removed": True, "commits": 2}
    assert (result["kept"], result["undo"], result["warnings"]) == ([], "@1", [])
    assert (tip(box, repo), tip(box, repo, "main^{tree}")) == (after, merged)
    new_commits = {"rebase": 2, "squash": 1, "merge": 3}[way]
    assert len(subjects(box, repo, f"{before}..main")) == new_commits
    assert ((repo / "f").read_text(), status(box, repo)) == ("changed\n", own_work)
    assert box.git(repo, "show", ":staged") == "staged"
    assert box.git(repo, "stash", "list", "--format=%H") == stash
    assert (tree.exists(), tip(box, repo, "w")) == (False, "")
    assert oracle.worktrees(box, repo) == [(str(repo), after, "main")]


def test_from_inside_a_worktree_it_lands_that_one_and_says_that_no_check_ran(box, repo):
    tree = task(box, repo)
    before, head = tip(box, repo), tip(box, repo, "w")
    ran = box.ctl(tree, "land")
    assert ran.stdout == (
        f"Landed w on main: 1 commit ({before[:7]}..{head[:7]}, no check ran)\n"
        "  the worktree is in the trash\n"
    )
    assert "worktreed.check" in ran.stderr
    assert ran.stderr.endswith("hint: to take it back: worktreectl undo @1\n")
    assert (ran.status, tip(box, repo), tree.exists()) == (0, head, False)


@pytest.mark.parametrize("way", WAYS)
def test_an_agent_keeps_its_worktree_carries_on_and_lands_again(box, repo, way):
    tree = task(box, repo, f="two\n")
    box.commit(repo, "on-main")
    session = Session(box, tree)
    session.prompt()
    for content in ("two\n", "three\n"):
        if content != "two\n":
            box.commit(tree, "f", content)
            assert row(box, repo, tree)["base"]["ahead"] == 1
        ran = session.host.ctl("land", "--json", *WAYS[way])
        (landed,) = ran.json["landed"]
        assert (landed["commits"], landed["removed"]) == (1, False)
        assert "agent" in landed["staysBecause"]
        assert tip(box, repo, "w") == tip(box, repo) == landed["after"]
        assert ((repo / "f").read_text(), (tree / "on-main").exists()) == (content, True)
        assert (status(box, tree), row(box, repo, tree)["status"]) == ("", "MERGED")


def test_a_worktree_that_a_process_is_in_stays_on_the_landed_commit(box, repo):
    tree = task(box, repo)
    box.commit(repo, "on-main")
    box.stand_in(tree, "server")
    (landed,) = land(box, repo, "w")["landed"]
    assert "in use by" in landed["staysBecause"]
    assert tip(box, tree, "HEAD") == tip(box, repo)


def test_a_commit_made_during_the_check_stays_in_the_worktree_and_lands_later(box, repo):
    tree = task(box, repo, f="two\n")
    box.commit(repo, "on-main")
    landing = start_landing(box, repo, "w", "--squash")
    later = box.commit(tree, "f", "three\n")
    code, stdout, _ = finish(*landing)
    assert (code, "stays: it has changed" in stdout) == (0, True)
    assert ((repo / "f").read_text(), tip(box, tree, "HEAD")) == ("two\n", later)
    box.git(repo, "config", "worktreed.check", "true")
    assert land(box, repo, "w", "--squash")["landed"][0]["commits"] == 1
    assert (repo / "f").read_text() == "three\n"


def test_a_file_written_just_before_the_removal_keeps_the_worktree(box, repo):
    tree = task(box, repo)
    box.git(repo, "config", "worktreed.preRemove", "echo late > late")
    (landed,) = land(box, repo, "w")["landed"]
    assert (landed["removed"], (tree / "late").read_text()) == (False, "late\n")
    assert tip(box, repo, "w") == tip(box, repo)


@pytest.mark.parametrize("moves", ["the target", "the source"])
def test_it_starts_again_if_what_was_checked_is_out_of_date(box, repo, moves):
    tree = task(box, repo, f="two\n")
    process, gate = start_landing(box, repo, "w")
    if moves == "the target":
        box.commit(repo, "persons")
    else:
        write(tree / "f", "amended\n")
        box.git(tree, "commit", "-qa", "--amend", "--no-edit")
    expected = box.git(repo, "merge-tree", "main", "w")
    gate.open()
    gate.wait()
    code, _, stderr = finish(process, gate)
    assert (code, "starting again" in stderr) == (0, True)
    assert (tip(box, repo, "main^{tree}"), status(box, repo)) == (expected, "")


def test_a_landing_that_is_stopped_too_late_says_so_with_its_name(box, repo):
    tree, gate = task(box, repo), box.gate()
    box.git(repo, "config", "worktreed.preRemove", gate.shell)
    process = box.popen("worktreectl", "land", "w", "--no-daemon", cwd=repo, text=True)
    gate.wait()
    process.send_signal(signal.SIGINT)
    said = "w had already landed on main; to take it back: worktreectl undo @1"
    assert said in process.communicate(timeout=60)[1]
    assert (tip(box, repo), tree.exists()) == (tip(box, repo, "w"), True)


def test_a_treeless_clone_fetches_what_its_checkout_needs(box, repo):
    box.git(repo, "config", "uploadpack.allowFilter", "true")
    box.git(box.root, "clone", "-q", "--filter=tree:0", f"file://{repo}", clone := box.root / "c")
    task(box, clone)
    box.commit(repo, "folder/theirs")
    land(box, clone, "w")
    assert ((clone / "folder/theirs").exists(), (clone / "w.txt").exists()) == (True, True)
    assert status(box, clone) == ""


def test_quick_checks_never_run_the_cached_code_of_the_landing_before(box, repo):
    names = [task(box, repo, f"w{n}", **{"m.py": f"value = {n}\n"}).name for n in range(4)]
    record = f'{sys.executable} -S -c "import m; print(m.value)" >> {box.root}/seen; false'
    write(repo / ".git/info/exclude", "__pycache__\n")
    box.git(repo, "config", "worktreed.check", record)
    assert box.ctl(repo, "land", *names).code == "CHECK_FAILED"
    assert (box.root / "seen").read_text().split() == ["0", "1", "2", "3"]


def test_a_target_that_never_holds_still_is_given_up(box, repo):
    tree = task(box, repo)
    before = everything(box, tree)
    box.git(repo, "config", "worktreed.check", f"git -C {repo} commit -q --allow-empty -m again")
    ran = box.ctl(repo, "land", "w")
    assert (ran.code, subjects(box, repo)) == ("IN_USE", ["again"] * 10 + ["first"])
    assert everything(box, tree) == before


def test_several_land_in_order_and_a_refusal_stops_no_other(box, repo):
    task(box, repo, "a", f="a\n")
    conflicting = task(box, repo, "b", f="b\n")
    task(box, repo, "c")
    before = everything(box, conflicting)
    ran = box.ctl(repo, "land", "c", "a", "nope", "b", "a", "--json")
    assert [each["id"] for each in ran.json["landed"]] == ["c", "a"]
    kept = [(each["id"], each["code"]) for each in ran.json["kept"]]
    assert (ran.status, kept) == (1, [("nope", "NOT_FOUND"), ("b", "MERGE_CONFLICT")])
    assert subjects(box, repo) == ["change f", "change c.txt", "first"]
    assert everything(box, conflicting) == before


@pytest.mark.parametrize("way", WAYS)
def test_a_child_lands_on_its_parent_and_after_that_on_the_parents_target(box, repo, way):
    parent = task(box, repo, "parent", f="parent\n")
    task(box, repo, "early", start="parent")
    task(box, repo, "late", start="parent", f="parent\nlate\n")
    box.commit(repo, "on-main")
    assert land(box, repo, "early")["landed"][0]["into"] == "parent"
    assert ((parent / "early.txt").exists(), status(box, parent)) == (True, "")
    landed = land(box, repo, "parent", "late", *WAYS[way])["landed"]
    assert [(each["into"], each["commits"]) for each in landed] == [("main", 2), ("main", 1)]
    assert (repo / "f").read_text() == "parent\nlate\n"


def test_into_another_branch_only_the_worktrees_own_commits_land(box, repo):
    box.git(repo, "branch", "release")
    main = box.commit(repo, "not-for-release")
    task(box, repo)
    (landed,) = land(box, repo, "w", "--into", "release")["landed"]
    assert subjects(box, repo, "release") == ["change w.txt", "first"]
    assert (landed["removed"], tip(box, repo, "w"), tip(box, repo)) == (True, "", main)
    assert "release" in box.ctl(task(box, repo, "x"), "land", "--into", "relaese").stderr


def test_a_detached_worktree_and_the_main_checkout_can_land(box, repo):
    box.git(repo, "worktree", "add", "-q", "--detach", detached := box.root / "detached")
    box.commit(detached, "d")
    box.git(repo, "switch", "-qc", "topic")
    box.commit(repo, "t")
    first, second = land(box, repo, str(repo), "detached")["landed"]
    assert (first["staysBecause"], second["branch"]) == ("it is the main checkout", None)
    assert (subjects(box, repo), second["removed"]) == (["change d", "change t", "first"], True)
    assert (box.git(repo, "branch", "--show-current"), status(box, repo)) == ("topic", "")


def test_a_lagging_target_is_built_on_its_upstream_whose_commits_are_not_squashed_in(box):
    repo, origin = box.clone()
    theirs = push_from_elsewhere(box, origin)
    box.git(repo, "fetch", "-q")
    task(box, repo, start="origin/main")
    newest = push_from_elsewhere(box, origin, "newest")
    before = tip(box, repo)
    (landed,) = land(box, repo, "w", "--squash")["landed"]
    assert (landed["before"], tip(box, repo, "main~"), tip(box, repo, "main~2")) == (
        before, newest, theirs,
    )  # fmt: skip
    assert box.git(repo, "show", "--format=", "--name-only") == "w.txt"
    assert ((repo / "newest").exists(), status(box, repo), tip(box, origin)) == (True, "", newest)


def test_a_diverged_target_is_built_on_with_a_warning(box):
    repo, origin = box.clone()
    push_from_elsewhere(box, origin)
    box.git(repo, "fetch", "-q")
    task(box, repo, start="origin/main")
    box.commit(repo, "local")
    assert "have diverged" in " ".join(land(box, repo, "w")["warnings"])
    assert subjects(box, repo) == ["change w.txt", "change local", "first"]


def test_a_target_that_only_the_remote_has_is_made_locally(box):
    repo, origin = box.clone()
    box.git(origin, "branch", "develop")
    box.git(repo, "fetch", "-q")
    task(box, repo, start="origin/develop")
    assert land(box, repo, "w")["landed"][0]["into"] == "develop"
    assert subjects(box, repo, "develop@{upstream}..develop") == ["change w.txt"]


def test_in_a_bare_layout_a_base_branchs_worktree_is_never_removed_or_rewritten(box, repo):
    bare = box.root / "app/.bare"
    box.git(box.root, "clone", "-q", "--bare", repo, bare)
    box.git(bare, "worktree", "add", "-q", main := box.root / "app/main", "main")
    task(box, bare, "app/w", x="x\n")
    box.git(bare, "config", "worktreed.check", "test -f x")
    assert land(box, main, "w")["landed"][0]["removed"]
    assert ((main / "x").exists(), status(box, main)) == (True, "")
    assert box.ctl(main, "land").code == "NOTHING_TO_LAND"
    assert box.ctl(bare, "land").code == "NOT_FOUND"
    develop = box.worktree(bare, "app/develop", start="main")
    head = box.commit(develop, "d")
    box.commit(main, "hotfix")
    (landed,) = land(box, develop, "--into", "main")["landed"]
    assert (landed["removed"], tip(box, develop, "HEAD")) == (False, head)
    assert (main / "d").exists()


def test_a_sparse_target_stays_sparse_and_the_check_sees_every_file(box, repo):
    box.commit(repo, "in/a")
    box.commit(repo, "out/a")
    tree = task(box, repo)
    for name in ("in/a", "out/a", "out/b"):
        box.commit(tree, name, "landed\n")
    box.git(repo, "sparse-checkout", "set", "in")
    box.git(repo, "config", "worktreed.check", "grep -q landed out/b")
    land(box, repo, "w")
    assert ((repo / "in/a").read_text(), (repo / "out").exists()) == ("landed\n", False)
    assert (status(box, repo), box.git(repo, "show", ":out/b")) == ("", "landed")


@needs_lfs
def test_large_files_arrive_with_their_content(box, repo):
    big = track_with_lfs(box, repo)
    tree = task(box, repo)
    box.commit(tree, "big.bin", "second version\n")
    box.commit(repo, "on-main")
    box.git(repo, "config", "worktreed.check", "grep -q second big.bin")
    land(box, repo, "w")
    assert (big.read_text(), status(box, repo)) == ("second version\n", "")
    assert box.git(repo, "show", "main:big.bin").startswith("version https://git-lfs")


def test_a_submodule_follows_to_a_commit_that_only_the_worktree_had(box, repo):
    module = box.submodule(repo)
    tree = task(box, repo)
    box.git(tree, "submodule", "update", "-q", "--init")
    commit = box.commit(tree / "sub", "new", "in the submodule\n")
    box.git(tree, "commit", "-qam", "move the submodule")
    box.commit(repo, "on-main")
    box.git(repo, "config", "worktreed.check", "test -f sub/new")
    land(box, repo, "w")
    assert (tip(box, module, "HEAD"), status(box, repo)) == (commit, "")


def test_a_submodule_that_cannot_follow_keeps_its_work_and_is_named(box, repo):
    module = box.submodule(repo)
    tree = task(box, repo)
    box.git(tree, "submodule", "update", "-q", "--init")
    box.commit(tree / "sub", ".env", "theirs\n")
    box.git(tree, "commit", "-qam", "move the submodule")
    write(module / ".env", "mine\n")
    warnings = " ".join(land(box, repo, "w", "--keep")["warnings"])
    assert f"the submodule {module} is not on its new commit" in warnings
    assert (module / ".env").read_text() == "mine\n"


@pytest.mark.needs_posix_disk
def test_odd_names_and_changes_of_kind_land_as_git_would_check_them_out(box, repo):
    odd = ["-dash", "new\nline", "caf\udce9", "*", ":(top)x", "it's"]
    for name in ("was-file", "was-folder/inner", "becomes-link", "tool"):
        box.commit(repo, name)
    tree = box.worktree(repo)
    box.git(tree, "rm", "-rq", "was-file", "was-folder", "becomes-link")
    for name in (*odd, "was-file/inner", "was-folder"):
        write(tree / name)
    (tree / "becomes-link").symlink_to("f")
    (tree / "tool").chmod(0o755)
    box.git(tree, "add", "--all")
    box.git(tree, "commit", "-qm", "odd")
    box.commit(repo, "on-main")
    land(box, repo, "w", "--keep")

    def files(root):
        return {p: each for p, each in oracle.contents(root).items() if p.split("/")[0] != ".git"}

    assert (files(repo), status(box, repo)) == (files(tree), "")


def test_a_dry_run_changes_nothing_and_names_who_would_then_conflict(box, repo):
    parent = task(box, repo, "parent", f="parent\n")
    child = task(box, repo, "child", start="parent", f="parent\nchild\n")
    committed, uncommitted = task(box, repo, "committed", f="x\n"), task(box, repo, "uncommitted")
    write(uncommitted / "f", "y\n")
    trees = repo, parent, child, committed, uncommitted, task(box, repo, "unrelated")
    box.commit(repo, "on-main")
    box.git(repo, "config", "worktreed.check", f"touch {box.root}/ran")
    before = everything(box, *trees)
    ran = box.ctl(repo, "land", "parent", "child", "committed", "--squash", "--dry-run")
    conflicts = "  committed would then conflict, in f\n  uncommitted would then conflict, in f\n"
    assert ran.stdout == (
        f"Would land parent on main: 1 commit\n{conflicts}"
        f"Would land child on main: 1 commit\n{conflicts}"
    )
    assert (ran.status, ran.code, "undo" in ran.stderr) == (1, "MERGE_CONFLICT", False)
    assert (everything(box, *trees), (box.root / "ran").exists()) == (before, False)


def test_a_long_message_is_kept_whole(box, repo):
    task(box, repo)
    land(box, repo, "w", "--squash", "-m", message := "Subject\n\n" + "a line\n" * 2000)
    assert box.git(repo, "log", "-1", "--format=%B") == message
