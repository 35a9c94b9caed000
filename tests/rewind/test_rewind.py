"""What a rewind does to the files and the index, and what it leaves alone."""

import os
import shutil

import pytest

from tests.rewind.turns import Scene, files_in
from tests.support.disks import disk_that_ignores_case
from tests.support.lfs import needs_lfs, track_with_lfs
from tests.support.oracle import contents
from tests.support.sandbox import write
from tests.support.users import without_privileges


@pytest.mark.parametrize("options", [(), ("--no-daemon",)])
def test_it_undoes_edits_deletions_and_new_files_and_prints_the_way_back(box, repo, scene, options):
    box.commit(repo, "src/gone")
    write(repo / "notes", "a person's, and uncommitted\n")
    start = scene.turn("echo wrecked > f; rm -r src notes; mkdir -p new/deep; echo x > new/deep/x")
    later = files_in(repo)
    ran = scene.ctl(*options, "rewind")
    assert ran.stdout.splitlines() == [
        "Rewound repo to the start of turn 1",
        "  restored f",
        "  restored notes",
        "  restored src/gone",
        "  deleted  new/deep/x",
    ]
    assert (ran.status, files_in(repo), (repo / "new").exists()) == (0, start, False)
    assert ran.stderr == "hint: to take it back: worktreectl rewind repo --to 2\n"
    scene.follow_hint(ran)
    assert files_in(repo) == later


def test_a_turn_is_marked_without_the_daemon(box, repo):
    box.env["WORKTREED_NO_DAEMON"] = "1"
    write(repo / "notes")
    scene = Scene(box, repo)
    start = scene.turn("rm notes f")
    scene.rewind()
    assert (files_in(repo), box.socket.exists()) == (start, False)


def test_a_second_rewind_changes_nothing_more(repo, scene):
    scene.turn("echo first > f")
    start = scene.turn("echo second > f")
    scene.rewind()
    ran = scene.ctl("rewind")
    assert ran.stdout == "Nothing to rewind in repo since the start of turn 2\n"
    assert (files_in(repo), len(scene.turns())) == (start, 3)


def test_a_worktree_is_named_from_elsewhere_and_no_other_changes(box, repo):
    scene = Scene(box, tree := box.worktree(repo, "login", "fix/login"))
    write(repo / "f", "a person's\n")
    start = scene.turn("rm f")
    assert "did you mean" in box.ctl(repo, "rewind", "logi").stderr
    assert box.ctl(repo, "rewind", "fix/login").status == 0
    assert (files_in(tree), (repo / "f").read_text()) == (start, "a person's\n")


def test_a_dry_run_and_a_list_write_nothing(box, repo, scene):
    scene.turn("echo wrecked > f; echo new > g; git add g")
    before = contents(repo, times=True)
    ran = scene.ctl("rewind", "--dry-run")
    assert ran.stdout == "Would rewind repo to the start of turn 1\n  restored f\n  deleted  g\n"
    assert (ran.stderr, len(scene.turns()), contents(repo, times=True)) == ("", 1, before)


def test_only_the_rewound_paths_leave_the_index_and_their_staged_versions_are_saved(repo, scene):
    scene.sh("echo mine > staged; git add staged")
    scene.turn("echo 'only staged' > f; git add f; echo later > f; echo n > n; git add -N n")
    scene.rewind()
    assert scene.status() == ["A  staged"]
    listed = scene.ctl("rescue", "list", "--json", "f").json["snapshots"]
    staged = next(each["id"] for each in listed if each["reason"].startswith("staged"))
    assert scene.ctl("rescue", "show", "--at", str(staged), "f").stdout == "only staged\n"


def test_a_staged_version_that_is_too_large_to_save_stays_staged(box, repo, scene):
    box.git(repo, "config", "worktreed.snapshotFileSize", "1k")
    scene.turn("seq 1000 > f; git add f; echo small > f")
    assert "staged f could not be saved" in scene.rewind()["warnings"][0]
    assert (scene.status(), box.git(repo, "show", ":f").split()[-1]) == (["MM f"], "1000")


def test_a_staged_rename_is_undone(repo, scene):
    start = scene.turn("git mv f g")
    scene.rewind()
    assert (files_in(repo), scene.status()) == (start, [])


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("echo 2 > f; git commit -qam a; echo 3 > g; git add g; git commit -qm b", "2 commits"),
        ("echo 2 > f; git commit -qa --amend -m again", "1 commit"),
        ("git reset -q --hard HEAD~", "HEAD has moved"),
        ("echo 2 > f; git commit -qam a; git branch -m renamed", "1 commit"),
    ],
)
def test_head_stays_and_the_rewind_says_so(box, repo, scene, command, said):
    box.commit(repo, "second")
    start = scene.turn(command)
    head, later = box.git(repo, "rev-parse", "HEAD"), files_in(repo)
    ran = scene.ctl("rewind")
    assert (files_in(repo), box.git(repo, "rev-parse", "HEAD")) == (start, head)
    assert said in ran.stderr
    scene.follow_hint(ran)
    assert (files_in(repo), scene.status()) == (later, [])


def test_it_works_before_the_first_commit(box):
    box.git(box.root, "init", "-q", "new")
    write((tree := box.root / "new") / "draft")
    scene = Scene(box, tree)
    start = scene.turn("rm draft; echo x > x; git add x")
    scene.rewind()
    assert (files_in(tree), scene.status()) == (start, ["?? draft"])
    scene.turn("rm draft; echo x > x; git add x; git commit -qm first")
    scene.rewind()
    assert files_in(tree) == start


@pytest.mark.parametrize(
    ("before", "during"),
    [
        ("seq 1000 > big", "echo small > big"),
        ("seq 1000 > big", "seq 2000 > big"),
        ("echo small > big", "seq 1000 > big"),
        ("true", "seq 1000 > big"),
        ("true", "seq 1000 > big; git add big; git commit -qm big"),
    ],
)
def test_a_file_that_was_too_big_to_save_is_left_alone_and_named(box, repo, scene, before, during):
    box.git(repo, "config", "worktreed.snapshotFileSize", "1k")
    scene.sh(before)
    scene.turn(f"{during}; echo wrecked > f")
    big = (repo / "big").read_bytes()
    ran = scene.ctl("rewind")
    assert ran.stdout.endswith("Left alone:\n  big: over worktreed.snapshotFileSize\n")
    assert ((repo / "big").read_bytes(), (repo / "f").read_text()) == (big, "one\n")


def test_a_large_committed_file_comes_back_from_git(box, repo, scene):
    box.git(repo, "config", "worktreed.snapshotFileSize", "1k")
    box.commit(repo, "big", "x" * 5000)
    start = scene.turn("echo small > big")
    assert (scene.left_alone(), files_in(repo)) == ({}, start)


def test_a_file_is_not_deleted_to_make_room_unless_it_is_saved(box, repo, scene):
    box.git(repo, "config", "worktreed.snapshotFileSize", "1k")
    box.commit(repo, "d/inside")
    scene.turn("rm -r f d; mkdir f; echo secret > f/.env; echo x > f/x; seq 1000 > d")
    left = scene.left_alone()
    assert left["f"] == "f/.env is in the way, and could not be saved"
    assert left["d/inside"] == "d is in the way, and could not be saved"
    assert (os.listdir(repo / "f"), (repo / "d").stat().st_size) == ([".env"], 3893)


def test_a_version_that_has_left_the_store_is_named(repo, scene):
    write(repo / "secret", "first\n")
    scene.turn("echo second > secret; rm f")
    assert scene.ctl("rescue", "forget", "secret").status == 0
    assert "has left the snapshot store" in scene.left_alone()["secret"]
    assert ((repo / "secret").read_text(), (repo / "f").exists()) == ("second\n", True)


@pytest.mark.parametrize(
    "stop_ignoring",
    ["rm .gitignore cache/.gitignore; : > .git/info/exclude", "git add -f .env data cache own"],
)
def test_a_file_that_was_ignored_then_is_left_alone(repo, scene, stop_ignoring):
    scene.turn("true")
    # These come after a prompt, so that a list of ignored paths that was kept from it is outdated.
    scene.sh("mkdir cache data; echo '*' > cache/.gitignore; echo own >> .git/info/exclude")
    scene.turn("true")
    scene.sh("for each in .env data/rows cache/item own; do echo precious > $each; done")
    scene.turn(f"echo changed > .env; {stop_ignoring}")
    assert {".env", "data/rows", "cache/item", "own"} <= scene.left_alone().keys()
    assert [(repo / each).read_text() for each in (".env", "data/rows", "cache/item", "own")] == [
        "changed\n", "precious\n", "precious\n", "precious\n",
    ]  # fmt: skip


def test_a_file_that_is_ignored_now_is_left_alone_in_both_directions(repo, scene):
    write(repo / "log", "first\n")
    scene.turn(
        "printf 'log\\nbuild/\\n' >> .gitignore; echo 2 > log; mkdir build; echo x > build/x"
    )
    later = files_in(repo)
    ran = scene.ctl("rewind")
    assert ((repo / "log").read_text(), scene.status()) == ("2\n", ["?? build/x", "?? log"])
    assert scene.rewind()["savedAs"] is None
    scene.follow_hint(ran)
    assert files_in(repo) == later


def test_the_ignored_files_that_the_turn_deleted_are_named(client, repo, scene):
    scene.sh("printf 'data/\\n*.o\\n' >> .gitignore; mkdir data old; touch .env a.o b.o data/rows")
    scene.sh("touch old/c.o old/c")
    client.call("daemon.settle")
    scene.turn("rm a.o; mv old ..")
    scene.turn("rm -r data f; mv .env env")
    assert scene.rewind()["warnings"] == [
        "ignored files are not saved, so these stay deleted: .env, data/"
    ]


def test_editors_files_that_came_or_went_are_named(client, repo, scene):
    scene.sh("touch .f.swp old~")
    client.call("daemon.settle")
    scene.turn("touch early~")
    scene.turn("rm old~; mkdir new; touch new/4913")
    assert scene.left_alone().keys() == {"old~", "new/4913"}
    assert (repo / "new/4913").exists()


def test_a_full_store_gives_up_older_versions_before_those_of_the_turn(box, repo, scene):
    def write_and_save(*names):
        for name in names:
            (repo / name).write_bytes(os.urandom(100))
        assert scene.ctl("rescue", "list").status == 0

    # The store has room for 25 versions, as each takes one disk block.
    box.git(repo, "config", "worktreed.snapshotTotalSize", "100k")
    write_and_save(*"ABCDEGHIJKLM")
    write_and_save(*"ABCDEGHIJKLM", "notes")
    start = scene.turn("true")
    write_and_save("notes")
    write_and_save("notes")
    assert (scene.left_alone(), files_in(repo)) == ({}, start)


def test_nested_repositories_submodules_and_worktrees_are_left_alone(box, repo, scene):
    box.submodule(repo)
    scene.turn(
        "echo edited > sub/f; git init -q inner; echo x > inner/x; git worktree add -q w; rm f"
    )
    assert scene.left_alone() == dict.fromkeys(["inner/", "sub/"], "a repository of its own")
    assert [(repo / each).read_text() for each in ("sub/f", "inner/x", "w/f", "f")] == [
        "edited\n", "x\n", "one\n", "one\n",
    ]  # fmt: skip


@pytest.mark.needs_posix_disk
def test_nothing_is_written_or_deleted_through_a_link(box, repo, scene):
    box.commit(repo, "d/inside")
    write(box.root / "outside/inside", "not ours\n")
    write(box.root / "outside/other", "not ours\n")
    outside, start = contents(box.root / "outside"), scene.turn("rm -r d; ln -s ../outside d")
    later, ran = files_in(repo), scene.ctl("rewind")
    assert (files_in(repo), contents(box.root / "outside")) == (start, outside)
    scene.follow_hint(ran)
    assert (files_in(repo), contents(box.root / "outside")) == (later, outside)


@pytest.mark.needs_posix_disk
def test_a_folder_comes_back_in_place_of_a_link_that_leads_to_itself(box, repo, scene):
    box.commit(repo, "d/inside")
    start = scene.turn("rm -r d; ln -s d d")
    scene.rewind()
    assert files_in(repo) == start


@pytest.mark.parametrize("mark", ["assume-unchanged", "skip-worktree"])
def test_edits_that_git_assumes_away_are_rewound(box, repo, scene, mark):
    box.commit(repo, "g")
    box.commit(repo, "h")
    scene.sh(f"git update-index --{mark} f g h; echo local | tee f h")
    start = scene.turn("echo wrecked > f; rm g h")
    scene.rewind()
    assert (files_in(repo), scene.status()) == (start, [])


def test_a_sparse_checkout_gains_no_files(box, repo, scene):
    box.commit(repo, "in/a")
    box.commit(repo, "out/b")
    box.git(repo, "sparse-checkout", "set", "--sparse-index", "in")
    start = scene.turn("git reset -q --hard HEAD~; rm in/a")
    box.git(repo, "reset", "-q", "--soft", "ORIG_HEAD")
    box.git(repo, "reset", "-q")
    scene.rewind()
    assert (files_in(repo), scene.status()) == (start, [])


def test_committed_files_come_back_as_git_writes_them(box, repo, scene):
    box.commit(repo, ".gitattributes", "*.bat eol=crlf\n")
    box.commit(repo, "run.bat", "a\r\nb\r\n")
    box.commit(repo, "key", "private\n")
    (repo / "key").chmod(0o600)
    start = scene.turn("echo '*.bat eol=lf' > .gitattributes; rm run.bat; echo wrecked > key")
    scene.rewind()
    assert (files_in(repo), scene.status()) == (start, [])


@needs_lfs
def test_an_lfs_file_comes_back_with_its_content(box, repo, scene):
    track_with_lfs(box, repo)
    start = scene.turn("rm big.bin")
    scene.rewind()
    assert (files_in(repo), scene.status()) == (start, [])


@pytest.mark.needs_posix_disk
def test_any_name_is_rewound_and_shown_as_text(repo, scene):
    names = ["-dash", "a b\nc", ":(top)*", "\x1b[2Jé", os.fsdecode(b"\xff")]
    for name in names:
        write(repo / name)
    start = scene.turn(
        "git add .; git commit -qm all; find . -maxdepth 1 -type f -delete; git add ."
    )
    ran = scene.ctl("rewind")
    assert (files_in(repo), scene.status(), "\x1b" in ran.stdout) == (start, [], False)


def test_a_rename_of_only_the_letter_case_is_undone_where_case_is_ignored(box):
    tree = box.repo(disk_that_ignores_case(box) / "repo")
    scene = Scene(box, tree)
    scene.turn("git mv f F")
    scene.rewind()
    assert (sorted(os.listdir(tree)), scene.status()) == ([".git", ".gitignore", "f"], [])


@pytest.mark.needs_posix_disk
def test_a_file_that_cannot_be_written_fails_the_rewind_but_not_the_other_files(box, repo, scene):
    box.commit(repo, "locked/a")
    start = scene.turn("echo wrecked | tee f locked/a; chmod 555 locked")
    ran = box.run(
        *without_privileges("worktreectl", "--no-daemon", "rewind"), cwd=repo, check=False
    )
    assert (ran.status, (repo / "f").read_text()) == (1, "one\n")
    assert "RESTORE_FAILED: 1 file could not be rewound\n  locked/a: " in ran.stderr
    (repo / "locked").chmod(0o755)
    scene.rewind()
    assert files_in(repo) == start


def test_what_a_rewind_removes_is_not_reported_as_lost_work(client, repo, scene):
    scene.turn("echo wrecked > f; echo new > g")
    client.call("daemon.settle")
    scene.rewind()
    client.call("daemon.settle")
    assert client.call("rescue.list", path=repo)["lost"] == []


def test_the_session_is_told_once_at_its_next_event(scene):
    scene.turn("rm f")
    scene.rewind()
    told = scene.session.send("UserPromptSubmit", prompt="again")
    assert "`worktreectl rewind` put the files" in told
    assert r"It changed \"f\"." in told
    assert scene.session.send("UserPromptSubmit", prompt="and again") == ""


def test_turns_follow_a_moved_checkout_but_not_a_copy_or_a_successor(box, repo):
    scene = Scene(box, tree := box.worktree(repo))
    start = scene.turn("rm f")
    scene.session.host.kill()
    box.git(repo, "worktree", "move", tree, moved := box.root / "moved")
    assert (box.ctl(moved, "rewind").status, files_in(moved)) == (0, start)
    box.git(repo, "worktree", "remove", "--force", moved)
    assert "no turn has been marked" in box.ctl(box.worktree(repo, "w", "next"), "rewind").stderr
    Scene(box, repo).turn("rm f")
    shutil.copytree(repo, box.root / "copy", ignore=shutil.ignore_patterns("fsmonitor--*"))
    assert "no turn has been marked" in box.ctl(box.root / "copy", "rewind").stderr
