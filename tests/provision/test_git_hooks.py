"""git's hooks run in a new worktree, and setup leaves those of the other checkouts as they were."""

import json
import os
import signal
from pathlib import Path

import pytest

from tests.provision.projects import needs
from tests.support.sandbox import script, write

HOOKS = '"$(git rev-parse --git-common-dir)/hooks"'
# These are ways in which installers point the shared hooks at the checkout that they run in.
POINTING = {
    "script": f"printf '#!/bin/sh\\nexec %s/check\\n' \"$PWD\" > {HOOKS}/pre-commit",
    "link": f'ln -sf "$PWD/check" {HOOKS}/pre-commit',
    "setting": 'git config core.hooksPath "$PWD/hooks"',
}


def create(box, repo, *args):
    made = box.ctl(repo, "create", *args, "--json").json
    return Path(made["path"]), "\n".join(made["warnings"])


def commit_says(box, tree):
    return box.run("git", "commit", "--allow-empty", "-qm", "x", cwd=tree, check=False)


def shared_state(repo):
    files = [repo / ".git/config", *sorted((repo / ".git/hooks").iterdir())]
    return [(file, file.lstat().st_mode, file.read_bytes()) for file in files]


@pytest.fixture
def husky(box, repo):
    box.commit(repo, ".husky/pre-commit", 'echo "refused in $PWD"; exit 1\n')
    return repo


@needs("husky", "node")
@pytest.mark.parametrize("options", [[], ["--setup"]])
def test_the_hooks_of_husky_run_in_a_new_worktree(box, husky, options):
    box.run("husky", cwd=husky)
    tree, warnings = create(box, husky, "t", *options)
    assert f"refused in {tree}" in commit_says(box, tree).stderr
    assert (warnings, box.git(tree, "status", "--porcelain")) == ("", "")
    assert box.ctl(husky, "remove", "t").status == 0
    assert f"refused in {husky}" in commit_says(box, husky).stderr


@needs("husky", "node", "npm")
def test_an_install_that_turns_husky_on_for_every_checkout_is_reported(box, husky):
    package = {"name": "app", "version": "1.0.0", "scripts": {"prepare": "husky"}}
    box.commit(husky, "package.json", json.dumps(package))
    box.env |= {"npm_config_offline": "true", "npm_config_update_notifier": "false"}
    tree, warnings = create(box, husky, "t", "--setup")
    assert f"core.hooksPath was not set; {husky} has no .husky/_" in warnings
    assert f"refused in {tree}" in commit_says(box, tree).stderr
    box.run("husky", cwd=husky)
    assert "hook" not in create(box, husky, "u", "--setup")[1]


@needs("husky", "node")
def test_the_scripts_of_a_fork_do_not_become_hooks_without_setup(box):
    clone, origin = box.clone()
    box.run("husky", cwd=clone)
    fork = box.root / "clone-seed"
    box.commit(fork, ".husky/pre-commit", "echo from the fork\n")
    box.git(fork, "push", "-q", origin, "HEAD:refs/pull/1/head")
    tree, warnings = create(box, clone, "pr:1")
    assert "git will not run these hooks" in warnings
    assert commit_says(box, tree).stderr == ""


def test_an_ignored_file_that_tracked_hooks_need_is_copied(box, repo):
    script(repo / "hooks/pre-commit", '. "$(dirname "$0")/_/helper.sh"')
    box.git(repo, "add", "hooks")
    box.git(repo, "commit", "-qm", "add a hook")
    write(repo / "hooks/_/.gitignore", "*")
    write(repo / "hooks/_/helper.sh", "echo helped")
    box.git(repo, "config", "core.hooksPath", "hooks")
    tree, warnings = create(box, repo, "t")
    assert (commit_says(box, tree).stderr, warnings) == ("helped\n", "")


@pytest.mark.parametrize("folder", ["untracked", ".git/hooks", "../beside", "vendor/tool/hooks"])
def test_hooks_that_cannot_be_copied_get_a_warning_with_a_remedy(box, repo, folder):
    script(repo / folder / "pre-commit", "echo checked")
    box.git(repo, "config", "core.hooksPath", folder)
    tree, warnings = create(box, repo, "t")
    assert "git will not run these hooks in t: pre-commit" in warnings
    assert box.git(tree, "status", "--porcelain", "--ignored") == ""
    box.run("sh", "-c", warnings.partition("share one folder: ")[2], cwd=repo)
    assert commit_says(box, tree).stderr == "checked\n"


def test_a_link_on_the_branch_cannot_lead_the_copies_elsewhere(box, repo):
    (outside := box.root / "outside").mkdir()
    box.git(repo, "switch", "-qc", "t")
    (repo / "hooks").symlink_to(outside)
    box.git(repo, "add", "hooks")
    box.git(repo, "commit", "-qm", "add a link")
    box.git(repo, "switch", "-q", "main")
    script(repo / "hooks/pre-commit", "true")
    write(repo / "hooks/.gitignore", "*")
    box.git(repo, "config", "core.hooksPath", "hooks")
    assert "git will not run these hooks" in create(box, repo, "t")[1]
    assert list(outside.iterdir()) == []


@pytest.mark.parametrize("had_hook", [False, True])
@pytest.mark.parametrize("way", POINTING)
def test_hooks_that_setup_points_at_the_worktree_are_put_back(box, repo, way, had_hook):
    box.commit(repo, "check", "#!/bin/sh\n")
    if had_hook:
        script(repo / ".git/hooks/pre-commit", "echo checked")
        box.git(repo, "config", "core.hooksPath", repo / ".git/hooks")
    box.git(repo, "config", "worktreed.postSetup", POINTING[way])
    before = shared_state(repo)
    tree, warnings = create(box, repo, "t", "--setup")
    assert shared_state(repo) == before
    assert len(warnings.splitlines()) == 1
    assert str(tree) in Path(warnings.partition("setup's version is in ")[2]).read_text()
    assert "warning" not in box.ctl(repo, "remove", "t").stderr
    assert commit_says(box, repo).stderr == ("checked\n" if had_hook else "")


def test_a_setup_that_fails_is_checked_too(box, repo):
    box.git(repo, "config", "worktreed.postSetup", f"{POINTING['script']}; false")
    before = shared_state(repo)
    ran = box.ctl(repo, "create", "t", "--setup")
    assert (ran.code, shared_state(repo)) == ("SETUP_FAILED", before)
    assert "as they were before" in ran.stderr


def test_other_changes_stay_and_are_named_without_their_values(box, repo):
    box.git(
        repo, "config", "worktreed.postSetup",
        f"echo true > {HOOKS}/pre-push; git config url.https://me:secret@host/.insteadOf secret; "
        'git config tool.path "$PWD-2/bin"; git config branch.t.description mine',
    )  # fmt: skip
    tree, warnings = create(box, repo, "t", "--setup")
    assert warnings.endswith(
        f": tool.path, url.https://host/.insteadof, {repo}/.git/hooks/pre-push"
    )
    assert box.git(repo, "config", "tool.path") == f"{tree}-2/bin"
    assert (repo / ".git/hooks/pre-push").exists()


@pytest.mark.parametrize(
    ("by_a_person", "stays"),
    [("", False), ("sed -i '2i echo mine' $hook;", True), ("sed -i /two/d $hook;", True)],
)
def test_a_hook_that_a_person_also_edited_is_not_put_back(box, repo, by_a_person, stays):
    hook = script(repo / ".git/hooks/pre-commit", "echo one\necho two\necho three\nTOOL=/main")
    installer = f'sed -i "s|/main|$PWD|" $hook; cp $hook {box.root}/edited'
    box.git(repo, "config", "worktreed.postSetup", f"hook={hook}; {by_a_person} {installer}")
    before = hook.read_text()
    _, warnings = create(box, repo, "t", "--setup")
    assert hook.read_text() == ((box.root / "edited").read_text() if stays else before)
    assert ("could not be undone" if stays else "as they were before") in warnings


def test_a_link_is_put_back_even_if_the_worktrees_hook_differs(box, repo):
    box.commit(repo, "check", "echo one\necho two\n")
    (hook := repo / ".git/hooks/pre-commit").symlink_to(repo / "check")
    box.git(repo, "config", "worktreed.postSetup", f"echo true >> check; {POINTING['link']}")
    create(box, repo, "t", "--setup")
    assert hook.readlink() == repo / "check"


def test_a_hook_in_a_folder_that_was_chosen_during_setup_is_not_deleted(box, repo):
    hook = script(box.root / "my-hooks/pre-commit", "echo mine")
    command = f'git config core.hooksPath {hook.parent}; echo "$PWD/check" >> {hook}'
    box.git(repo, "config", "worktreed.postSetup", command)
    assert "could not be undone" in create(box, repo, "t", "--setup")[1]
    assert "echo mine" in hook.read_text()


def test_a_remote_that_was_pointed_at_the_worktree_during_setup_stays(box, repo):
    box.git(repo, "config", "worktreed.postSetup", 'git remote add mine "$PWD"')
    tree, warnings = create(box, repo, "t", "--setup")
    assert box.git(repo, "config", "remote.mine.url") == str(tree)
    assert "remote.mine.url" in warnings


def test_a_hooks_folder_that_became_a_link_is_reported_and_its_files_are_left(box, repo):
    script(repo / ".git/hooks/pre-commit", "echo checked")
    command = f'mkdir h; echo "$PWD" > h/pre-commit; rm -r {HOOKS}; ln -s "$PWD/h" {HOOKS}'
    box.git(repo, "config", "worktreed.postSetup", command)
    tree, warnings = create(box, repo, "t", "--setup")
    assert "could not be undone" in warnings
    assert (tree / "h/pre-commit").read_text() == f"{tree}\n"


@pytest.mark.parametrize("first_to_end", ["a", "b"])
def test_parallel_setups_return_to_the_state_before_them_all(box, repo, first_to_end):
    script(repo / ".git/hooks/pre-commit", "echo checked")
    gates = {name: box.gate(name) for name in "ab"}
    holds = "".join(f"{name}) {gate.shell};; " for name, gate in gates.items())
    command = f"{POINTING['script']}; {POINTING['setting']}; case $WORKTREE_ID in {holds}esac"
    box.git(repo, "config", "worktreed.postSetup", command)
    before, running = shared_state(repo), {}
    for name, gate in gates.items():
        running[name] = box.popen("worktreectl", "--no-daemon", "create", name, "--setup", cwd=repo)
        gate.wait()
    for name in sorted(gates, key=lambda name: name != first_to_end):
        gates[name].open()
        assert b"changed during setup" not in running[name].communicate()[1]
        assert running[name].returncode == 0
    assert shared_state(repo) == before


def test_the_next_setup_puts_back_what_a_killed_one_changed(box, repo):
    script(repo / ".git/hooks/pre-commit", "echo checked")
    gate = box.gate()
    command = f"[ -e once ] || {{ touch once; {POINTING['script']}; {gate.shell}; }}"
    box.git(repo, "config", "worktreed.postSetup", command)
    before = shared_state(repo)
    running = box.popen("worktreectl", "--no-daemon", "create", "t", "--setup", cwd=repo)
    shell = gate.wait()
    running.kill()
    running.wait()
    os.kill(shell, signal.SIGKILL)
    assert shared_state(repo) != before
    assert box.ctl(repo, "setup", "t").status == 0
    assert shared_state(repo) == before


def test_setup_of_the_main_checkout_may_install_hooks(box, repo):
    box.git(repo, "config", "worktreed.postSetup", POINTING["script"])
    assert box.ctl(repo, "setup", repo, "--json").json["warnings"] == []
    assert str(repo) in (repo / ".git/hooks/pre-commit").read_text()


@pytest.mark.parametrize("way", POINTING)
def test_remove_warns_of_hooks_that_the_user_pointed_at_the_worktree(box, repo, way):
    tree, _ = create(box, repo, "t2")
    create(box, repo, "t")
    box.run("sh", "-c", POINTING[way], cwd=tree, env={"PWD": tree})
    assert "warning" not in box.ctl(repo, "remove", "t").stderr
    assert f"still point into {tree}" in box.ctl(repo, "remove", "t2").stderr
