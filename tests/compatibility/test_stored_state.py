"""What a release stored opens whole."""

import itertools
import shutil
import signal
from pathlib import Path

import pytest

from tests.compatibility.releases import differences, switch_to_current_code
from tests.lifecycle.states import a_bit_of_everything, collect_garbage, pause_rebase, picture
from tests.lifecycle.test_faults import journal, wait_for_orphaned_gits
from tests.support import sessions
from tests.support.hooks import ask, event, send
from tests.support.sandbox import write


def stop(daemon):
    daemon.terminate()
    assert daemon.wait() == 0


def create(box, release, repo, *words):
    return Path(release.ctl(box, repo, "create", *words).stdout.strip())


def test_the_trash_restores_files_index_branch_and_paused_rebase(box, repo, release):
    daemon = release.start_daemon(box)
    dirty, paused = (create(box, release, repo, name, "--owner", "me") for name in "ab")
    a_bit_of_everything(box, dirty)
    box.git(dirty, "branch", "-u", "main")
    pause_rebase(box, paused)
    before = [picture(box, dirty), picture(box, paused)]
    release.ctl(box, repo, "remove", "--force", "--delete-branch", "a", "b")
    listed = release.ctl(box, repo, "trash", "list", "--json").json
    stop(daemon)
    collect_garbage(box, repo)

    assert len(listed["entries"]) == 2
    assert list(differences(listed, box.ctl(repo, "trash", "list", "--json").json)) == []
    assert box.ctl(repo, "undo").status == 0
    assert [picture(box, dirty), picture(box, paused)] == before
    assert box.connect().listed(repo)["a"]["owner"] == "me"


@pytest.mark.parametrize("then", ["undo", "trash empty"])
def test_files_held_on_another_file_system_are_restored_or_deleted(box, repo, release, then):
    tree = box.other_file_system() / "w"
    box.git(repo, "worktree", "add", "-q", tree)
    a_bit_of_everything(box, tree)
    before = picture(box, tree)
    release.ctl(box, repo, "--no-daemon", "remove", "--force", "w")
    assert [path.name for path in tree.parent.iterdir()] == [".worktreed-trash"]

    ran = box.ctl(repo, *then.split())
    assert (ran.status, ran.stderr) == (0, "")
    assert list(tree.parent.iterdir()) == ([tree] if then == "undo" else [])
    assert then != "undo" or picture(box, tree) == before


def test_a_file_that_its_ignore_line_hides_keeps_its_worktree(box, repo, release):
    write(box.root / "repo-assets/models/weights")
    own_file = write(box.worktree(repo, "a") / "models/user.py")
    create(box, release, repo, "b", "--setup", "--no-install", "--no-daemon")
    lines = (repo / ".git/info/exclude").read_text()
    assert box.git(box.root / "a", "status", "--porcelain") == ""

    ran = box.ctl(repo, "remove", "a")
    assert (ran.status, "models/user.py" in ran.stderr) == (1, True), ran
    assert own_file.exists()
    # Its lines have no mark, so they cannot be told from the user's own.
    assert box.ctl(repo, "remove", "b").status == 0
    assert (repo / ".git/info/exclude").read_text() == lines


def test_owners_leases_and_the_registry_are_kept(box, repo, release):
    daemon = release.start_daemon(box)
    for name in "abc":
        create(box, release, repo, name, "--owner", f"owner-{name}")
    release.ctl(box, box.repo("pinned"), "register")
    listed, repos = (release.ctl(box, repo, word, "--json").json for word in ("list", "repos"))
    stop(daemon)

    assert sorted(each["pinned"] for each in repos["repos"]) == [False, True]
    assert list(differences(repos, box.ctl(repo, "repos", "--json").json)) == []
    assert list(differences(listed, box.ctl(repo, "list", "--json").json, {"ageSeconds"})) == []
    assert box.ctl(repo, "remove", "a", "--owner", "owner-b").code == "NOT_OWNER"


def test_a_claim_and_its_baseline_still_count(box, repo, release):
    daemon = release.start_daemon(box)
    tree = box.worktree(repo)
    write(tree / "f", "edited before the claim\n")
    agent = release.stand_in(box, tree)
    assert agent.ctl("claim").status == 0
    stop(daemon)
    switch_to_current_code(box, agent)

    assert agent.ctl("verdict").verdict == "clear"
    write(tree / "new", "written by someone else\n")
    assert agent.ctl("verdict").verdict == "drift_detected"
    agent.move_to(box.root)
    assert f"claimed by pid {agent.pid}" in box.ctl(repo, "remove", "w").stderr
    assert agent.ctl("-C", tree, "release", "--json").json["released"] is True


def test_snapshots_and_sessions_are_kept(box, repo, release):
    daemon = release.start_daemon(box)
    agent = release.stand_in(box, box.root)
    assert send(box, agent, event("SessionStart", repo)).status == 0
    for content in ("first\n", "second\n"):
        write(repo / "f", content)
        write(repo / "notes", content).chmod(0o755)
        ask(box, agent, "git reset --hard && git clean -fd", repo)
    box.git(repo, "reset", "--hard")
    (repo / "notes").unlink()
    listed = release.ctl(box, repo, "rescue", "list", "--json").json
    stop(daemon)

    assert (len(listed["snapshots"]), len(listed["lost"])) == (2, 2)
    assert list(differences(listed, box.ctl(repo, "rescue", "list", "--json").json)) == []
    oldest = str(listed["snapshots"][-1]["id"])
    assert box.ctl(repo, "rescue", "show", "--at", oldest, "f").stdout == "first\n"
    assert box.ctl(repo, "rescue", "restore", "--lost").status == 0
    assert [(repo / name).read_text() for name in ("f", "notes")] == ["second\n"] * 2
    assert (repo / "notes").stat().st_mode & 0o777 == 0o755
    switch_to_current_code(box, agent)
    assert "another session" in ask(box, agent, "git stash", repo, session="s2")[1]


def test_a_stored_session_is_unknown_until_its_next_prompt(box, repo, release):
    def states():
        return [(each["session"], each["state"]) for each in sessions.listed(box, repo)[repo.name]]

    daemon = release.start_daemon(box)
    agent = release.stand_in(box, repo)
    assert send(box, agent, event("SessionStart", repo)).status == 0
    stop(daemon)
    assert states() == [("s1", "unknown")]
    switch_to_current_code(box, agent)
    assert send(box, agent, event("UserPromptSubmit", repo, prompt="do it")).status == 0
    assert states() == [("s1", "working")]


def test_setup_still_knows_which_assets_were_edited(box, repo, release):
    box.commit(repo, ".worktree.yml", "assets:\n  copy: [.env, local.db]\n")
    for name in (".env", "local.db"):
        write(repo / name, "first\n")
    tree = create(box, release, repo, "t", "--setup", "--no-daemon")
    write(tree / ".env", "edited here\n")
    for name in (".env", "local.db"):
        write(repo / name, "second, and longer\n")

    assets = box.ctl(tree, "setup", "--json").json["assets"]
    assert {each["path"]: each["action"] for each in assets} == {
        ".env": "kept",
        "local.db": "copied",
    }
    assert (tree / ".env").read_text() == "edited here\n"


@pytest.mark.parametrize("agent", ["claude", "codex", "gemini", "cursor"])
def test_uninstall_puts_back_the_settings_that_install_found(box, repo, release, agent):
    name = "settings.json" if agent in ("claude", "gemini") else "hooks.json"
    theirs = '{"model":"é",   "hooks": {"Stop": []}}'
    settings = write(box.home / f".{agent}" / name, theirs)
    release.ctl(box, repo, "install", agent)
    assert "worktreectl" in settings.read_text()

    assert box.ctl(repo, "uninstall", agent).status == 0
    assert settings.read_text() == theirs


def interrupt(box, release, repo, reached, *words):
    """Kill the release's command at the first step by which `reached()` holds."""
    driver = release.python, "-c", "from tests.lifecycle.fault_at import main; main()"
    box.run("cp", "-a", repo, box.root / "pristine")
    for step in itertools.count(1):
        ran = box.run(*driver, "kill", str(step), repo, *words, cwd=repo, check=False)
        assert ran.status == -signal.SIGKILL, ran
        wait_for_orphaned_gits(box)
        if reached():
            assert len(journal(repo)) == 1
            return
        shutil.rmtree(repo)
        box.run("cp", "-a", box.root / "pristine", repo)


def test_an_interrupted_create_is_undone(box, repo, release):
    interrupt(box, release, repo, lambda: box.git(repo, "branch", "--list", "t"), "create", "t")
    assert "the interrupted creation of t was undone" in box.ctl(repo, "create", "u").stderr
    assert (box.git(repo, "branch", "--list", "t"), journal(repo)) == ("", [])


@pytest.mark.parametrize("command", ["remove", "undo"])
def test_an_interrupted_removal_or_restore_leaves_the_worktree_whole(box, repo, release, command):
    tree = create(box, release, repo, "t", "--no-daemon")
    a_bit_of_everything(box, tree)
    before = picture(box, tree)
    removal = "remove", "--force", "--delete-branch", "t"
    if command == "remove":
        interrupt(box, release, repo, lambda: not (repo / ".git/worktrees/t").exists(), *removal)
    else:
        release.ctl(box, repo, "--no-daemon", *removal)
        interrupt(box, release, repo, tree.exists, "undo")

    assert box.ctl(repo, "undo").status == 0
    assert (picture(box, tree), journal(repo)) == (before, [])
