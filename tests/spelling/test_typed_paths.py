"""A checkout or a file has one identity, in whichever letter case its path is typed."""

from tests.support import oracle
from tests.support.sandbox import write
from tests.support.sessions import Session, listed
from tests.support.snapshots import saved


def rows(box, repo):
    return {row["path"]: row for row in box.ctl(repo, "list", "--json").json["worktrees"]}


def test_a_repository_is_registered_once_under_its_own_spelling(box, disk, repo):
    (repo / "sub").mkdir()
    for typed, *options in (("REPO", "--no-daemon"), ("Repo/SUB",)):
        assert box.ctl(disk, "register", typed, *options).status == 0
    assert [each["path"] for each in box.ctl(disk, "repos", "--json").json["repos"]] == [str(repo)]


def test_the_socket_answers_for_a_path_in_another_case(box, disk, repo, client):
    tree = box.worktree(repo)
    write(tree / "new")
    assert client.call("context", path=disk / "W")["worktreePath"] == str(tree)
    assert client.call("precheck", path=disk / "W") == oracle.precheck(box, tree)
    found = client.call("list", path=disk / "W")["worktrees"]
    assert [(row["path"], row["current"]) for row in found] == [
        (str(repo), False),
        (str(tree), True),
    ]
    watched = client.call("daemon.settle")["repos"]
    assert [each["gitDir"] for each in watched] == [f"{repo}/.git"]


def test_a_worktree_that_git_recorded_in_another_case_is_read_removed_and_restored(box, disk, repo):
    (disk / "trees").mkdir()
    box.git(disk / "REPO", "worktree", "add", "-q", disk / "TREES/w")
    write((tree := disk / "trees/w") / "new")
    assert rows(box, repo)[str(tree)]["dirtyCount"] == 1
    assert box.ctl(repo, "remove", "../Trees/W").code == "WORKTREE_DIRTY"
    assert box.ctl(repo, "remove", "../Trees/W", "--force").status == 0
    assert not tree.exists()
    assert box.ctl(repo, "undo", "../TREES/W").status == 0
    assert box.git(tree, "status", "--porcelain") == "?? new"


def test_a_worktree_whose_folder_changed_case_is_still_that_worktree(box, disk, repo):
    renamed = box.worktree(repo).rename(disk / "W")
    write(renamed / "new")
    assert rows(box, repo)[str(renamed)]["dirtyCount"] == 1


def test_a_checkout_has_one_path_in_either_form_of_an_accent(box, disk, client):
    repo = box.repo("cafe\u0301")
    for typed in ("caf\u00e9", "CAF\u00c9"):
        assert client.call("context", path=disk / typed)["mainRepoPath"] == str(repo)


def test_a_root_set_in_another_case_gives_the_folders_own_spelling(box, disk, repo):
    (disk / "trees").mkdir()
    box.git(repo, "config", "worktreed.root", "../TREES")
    assert box.ctl(repo, "create", "t").stdout == f"{disk}/trees/t\n"
    assert box.ctl(repo, "list", "--json").json["leftovers"] == []


def test_a_session_whose_events_have_another_case_is_in_the_checkout_and_owns_its_edits(
    box, disk, repo
):
    box.stand_in(repo, "aider")
    me = Session(box, disk / "REPO", box.stand_in(repo))
    me.edit(disk / "Repo/F", "one", "two")
    assert me.id in [agent["session"] for agent in listed(box, repo)["repo"]]
    assert me.asks("git reset --hard", repo) == "none"


def test_the_guard_protects_work_however_a_command_spells_its_path(box, disk, repo):
    box.commit(repo, "sub/file")
    box.stand_in(repo, "aider")
    write(repo / "sub/file", "theirs\n")
    me = Session(box, repo)
    harmful = [
        "rm SUB/FILE",
        f"rm -rf {disk}/REPO/Sub",
        "rm -rf ../REPO",
        "rm -rf .GIT",
        "echo > Sub/File",
        "cd SUB && git checkout .",
        f"git -C {disk}/REPO reset --hard",
        f"git checkout -- {disk}/REPO/sub/file",
        "worktreectl create t --carry --only SUB/FILE",
    ]
    assert [command for command in harmful if me.asks(command) != "deny"] == []
    assert me.asks("rm F") == "none"


def test_rescue_finds_a_file_typed_in_another_case(box, disk, repo):
    write(repo / "sub/Notes", "work\n")
    box.stand_in(repo).ctl("rescue", "list")
    assert saved(box, disk / "REPO/SUB/notes") == "work\n"
    box.git(repo, "clean", "-fd")
    assert box.ctl(disk, "-C", "REPO", "rescue", "restore", "SUB/NOTES").status == 0
    assert box.git(repo, "status", "--porcelain", "-uall") == "?? sub/Notes"


def test_snapshots_follow_a_repository_whose_folder_changed_case_and_not_its_copy(box, disk, repo):
    write(repo / "notes", "work\n")
    box.stand_in(repo).ctl("rescue", "list")
    box.git(repo, "clean", "-f")
    box.run("cp", "-r", "--preserve=timestamps", repo, disk / "backup")
    renamed = repo.rename(disk / "Repo")
    assert "notes" not in box.ctl(disk / "backup", "rescue", "list").stdout
    assert saved(box, renamed / "notes") == "work\n"


def test_a_carry_selects_a_path_typed_in_another_case(box, disk, repo):
    write(repo / "sub/new")
    write(repo / "stays")
    ran = box.ctl(disk, "-C", "REPO", "create", "t", "--carry", "--only", "SUB")
    assert box.git(ran.stdout.strip(), "status", "--porcelain") == "?? sub/", ran
    assert box.git(repo, "status", "--porcelain") == "?? stays"


def test_the_self_test_tries_a_path_in_another_case(box, disk):
    words = "doctor", "--self-test", "--edits", "1", "--seed", "1", "--json"
    report = box.run("worktreectl", *words, env={"TMPDIR": disk}, check=False).json
    steps = {step["name"]: step for step in report["steps"]}
    assert report["fileSystem"].endswith("ignores case, ignores Unicode form")
    assert steps["case"]["detail"] == "a path in another letter case names the same worktree"
    # The cache trusts no FUSE disk.
    assert [name for name, step in steps.items() if step["status"] != "ok"] == ["cache"]
