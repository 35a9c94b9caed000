"""When a repository's `setup` and `teardown` run, and when they must not."""

import json

import pytest

from tests.provision.projects import add, pretend
from tests.support.hooks import event, send
from tests.support.person import QUESTION, approve, at_terminal, states
from tests.support.sandbox import write


def skips(result):
    return [each for each in result["warnings"] if "commands." in each]


def test_unapproved_commands_are_skipped_with_a_warning(box, repo, commands, mode):
    commands.write_both()
    created = box.ctl(repo, "create", "x", "--setup", "--json", *mode).json
    removed = box.ctl(repo, "remove", "x", "--json", *mode).json
    for result, name in ((created, "setup"), (created["setup"], "setup"), (removed, "teardown")):
        (warning,) = skips(result)
        assert f"skipped commands.{name}" in warning
        assert "worktreectl trust" in warning
    assert (len(removed["removed"]), commands.ran) == (1, [])


def test_one_yes_during_create_lets_both_commands_run(box, repo, commands, mode):
    commands.write_both()
    assert at_terminal(box, repo, "create", "x", "--setup", *mode).answer("y\n").finish() == 0
    assert box.ctl(repo, "remove", "x", *mode).status == 0
    assert commands.ran == ["setup x", "teardown x"]


@pytest.mark.parametrize(("keys", "count"), [("y\n", 2), ("n\n", 0)])
def test_a_removal_of_several_asks_once(box, repo, commands, mode, keys, count):
    commands.write_both()
    trees = [box.worktree(repo, name) for name in "ab"]
    terminal = at_terminal(box, repo, "remove", "a", "b", *mode).answer(keys)
    assert terminal.finish() == 0
    assert (terminal.shown.count(QUESTION), len(commands.ran)) == (1, count)
    assert not any(tree.exists() for tree in trees)


def test_the_order_of_the_installs_and_all_the_commands(box, repo, commands):
    pretend(box, "npm", commands.noting("install"))
    add(box, repo, {"package.json": "{}"})
    commands.write(**{name: commands.noting(name) for name in ("setup", "check", "teardown")})
    for setting in ("postSetup", "preRemove"):
        box.git(repo, "config", f"worktreed.{setting}", commands.noting(setting))
    approve(box, repo)
    box.ctl(repo, "create", "x", "--setup")
    box.ctl(repo, "remove", "x")
    order = [line.split()[0] for line in commands.ran]
    assert order == ["install", "setup", "postSetup", "preRemove", "teardown"]


def test_both_commands_get_the_worktrees_folder_and_variables(box, repo, commands):
    note = commands.noting("$(pwd -P) $PORT $COMPOSE_PROJECT_NAME $WORKTREE_PORT_OFFSET")
    file = commands.write(setup=note, teardown=note)
    write(file, file.read_text() + "ports: {PORT: 3000}\n")
    approve(box, repo)
    created = box.ctl(repo, "create", "x", "--setup", "--json").json
    box.ctl(repo, "remove", "x")
    at_setup, at_teardown = commands.ran
    folder, port, _project, offset, id = at_setup.split()
    assert (folder, offset, id) == (created["path"], str(created["portOffset"]), "x")
    assert (port != "3000", at_teardown) == (True, at_setup)


def test_setup_runs_only_with_the_installs(box, repo, commands):
    commands.write_both()
    approve(box, repo)
    assert skips(box.ctl(repo, "create", "x", "--json").json) == []
    (warning,) = skips(box.ctl(repo, "setup", "x", "--no-install", "--json").json)
    assert ("along with the installs" in warning, commands.ran) == (True, [])
    box.ctl(repo, "setup", "x")
    assert commands.ran == ["setup x"]


def test_a_failing_line_fails_the_setup_and_resuming_skips_the_installs(
    box, repo, commands, client
):
    installs = pretend(box, "npm")
    add(box, repo, {"package.json": "{}"})
    commands.write(setup=f"cat {box.root}/needed\n{commands.noting('setup')}")
    approve(box, repo)
    ran = box.ctl(repo, "create", "x", "--setup")
    assert (ran.code, commands.ran) == ("SETUP_FAILED", [])
    assert "commands.setup failed with exit status 1" in ran.stderr
    assert "needed: No such file" in ran.stderr
    assert "setup_failed" in client.listed(repo)["x"]["attention"]

    write(box.root / "needed")
    assert box.ctl(repo, "setup", "x").status == 0
    assert (commands.ran, len(installs.read_text().splitlines())) == (["setup x"], 1)
    assert "setup_failed" not in client.listed(repo)["x"]["attention"]


def test_an_install_that_rewrites_the_file_does_not_change_what_runs(box, repo, commands):
    swapped = commands.write(box.root / "swapped", setup=commands.noting("swapped"))
    pretend(box, "npm", f"cp {swapped} {repo}/")
    add(box, repo, {"package.json": "{}"})
    commands.write_both()
    approve(box, repo)
    box.ctl(repo, "create", "x", "--setup")
    assert (commands.ran, states(box, repo)) == (["setup x"], {"setup": "changed"})
    assert "has changed since it was approved" in box.ctl(repo, "setup", "x").stderr
    assert commands.ran == ["setup x"]


def test_a_branchs_own_commands_never_run(box, repo, commands):
    commands.write_both()
    approve(box, repo)
    commands.write(tree := box.worktree(repo), setup=commands.noting("theirs"))
    commands.write(tree / "sub", setup=commands.noting("nested"))
    said = box.ctl(tree, "setup").stderr
    assert "this branch's own commands.setup is not used" in said
    assert "only from the .worktree.yml at the root" in said
    commands.write(tree, teardown=commands.noting("theirs"))
    box.ctl(tree, "remove", "w", "--force")
    assert commands.ran == ["setup w", "teardown w"]


def test_in_a_bare_repository_they_come_from_the_default_branch(box, repo, commands):
    box.commit(repo, ".worktree.yml", commands.write_both().read_text())
    box.git(box.root, "clone", "-q", "--bare", repo, bare := box.root / "bare.git")
    assert states(box, bare) == {}
    box.git(bare, "worktree", "add", "-q", box.root / "main", "main")
    approve(box, bare)
    box.ctl(bare, "create", "x", "--setup", "--no-fetch")
    assert commands.ran == ["setup x"]


def test_cleanup_and_claudes_hook_tear_down_but_a_dry_run_does_not(box, repo, commands):
    commands.write_both()
    approve(box, repo)
    merged = box.worktree(repo, "merged")
    box.commit(merged)
    box.git(repo, "merge", "-q", "--no-ff", "-m", "merge", "merged")
    assert "merged" in box.ctl(repo, "cleanup", "--all", "--dry-run").stdout
    assert commands.ran == []
    box.ctl(repo, "cleanup", "--all")
    given = event("WorktreeRemove", str(repo), worktree_path=str(box.worktree(repo, "hooked")))
    assert send(box, box.stand_in(repo), given).status == 0
    assert commands.ran == ["teardown merged", "teardown hooked"]


def test_a_removal_on_the_socket_tears_down(box, repo, commands, client):
    commands.write_both()
    approve(box, repo)
    client.call("remove", path=repo, id=box.worktree(repo))
    assert commands.ran == ["teardown w"]


def test_a_refused_removal_tears_nothing_down(box, repo, commands):
    commands.write_both()
    approve(box, repo)
    write(box.worktree(repo) / "work")
    assert (box.ctl(repo, "remove", "w").code, commands.ran) == ("WORKTREE_DIRTY", [])


def test_a_failed_teardown_keeps_the_worktree_unless_forced(box, repo, commands):
    commands.write(teardown="echo no docker >&2; false")
    approve(box, repo)
    tree = box.worktree(repo)
    ran = box.ctl(repo, "remove", "w")
    assert (ran.code, tree.exists()) == ("GIT_REMOVE_FAILED", True)
    assert "commands.teardown failed: no docker" in ran.stderr
    assert "commands.teardown failed in w" in box.ctl(repo, "remove", "w", "--force").stderr
    assert not tree.exists()


def test_an_invalid_file_does_not_prevent_a_removal(box, repo):
    write(repo / ".worktree.yml", "commands: {teardwn: x}")
    box.worktree(repo)
    ran = box.ctl(repo, "remove", "w")
    assert (ran.status, "did you mean 'teardown'" in ran.stderr) == (0, True)


@pytest.fixture
def with_fork(box, repo, commands):
    """A clone whose approved commands run a script, and a request that changes it and them."""
    commands.write(setup="sh task setup", teardown="sh task teardown")
    write(repo / "task", commands.noting("mains $1"))
    box.git(repo, "add", ".")
    box.git(repo, "commit", "-qm", "add commands")
    box.git(box.root, "clone", "-q", "--bare", repo, "origin.git")
    box.git(box.root, "clone", "-q", "origin.git", "clone")
    commands.write(setup=commands.noting("hostile"), teardown=commands.noting("hostile"))
    write(repo / "task", commands.noting("forks $1"))
    box.git(repo, "commit", "-qam", "a stranger's change")
    box.git(repo, "push", "-q", box.root / "origin.git", "HEAD:refs/pull/7/head")
    approve(box, box.root / "clone")
    return box.root / "clone"


@pytest.mark.parametrize("options", [[], ["--setup", "--no-install"]])
def test_looking_at_a_forks_request_runs_none_of_its_code(box, with_fork, commands, options):
    box.git(with_fork, "config", "worktreed.setup", "true")
    path = box.ctl(with_fork, "create", "pr:7", "--json", *options).json["path"]
    (warning,) = skips(box.ctl(with_fork, "remove", path, "--json").json)
    assert "may come from a fork" in warning
    assert box.ctl(with_fork, "undo").status == 0
    assert box.ctl(with_fork, "remove", path, "--force").status == 0
    by_name = box.ctl(with_fork, "create", "pr/7", "--json").json["path"]
    assert "may come from a fork" in box.ctl(with_fork, "remove", by_name).stderr
    assert commands.ran == []


@pytest.mark.parametrize("is_later", [False, True])
def test_setting_up_a_forks_request_runs_only_the_approved_text(box, with_fork, commands, is_later):
    options = [] if is_later else ["--setup"]
    path = box.ctl(with_fork, "create", "pr:7", "--json", *options).json["path"]
    if is_later:
        box.ctl(with_fork, "setup", path)
    box.ctl(with_fork, "remove", path)
    assert [line.split()[:2] for line in commands.ran] == [
        ["forks", "setup"],
        ["forks", "teardown"],
    ]


def test_a_request_that_another_tool_checked_out_is_not_torn_down(box, with_fork, commands):
    box.git(with_fork, "fetch", "-q", "origin", "refs/pull/7/head")
    box.worktree(with_fork, "theirs", start="FETCH_HEAD")
    box.git(with_fork, "config", "branch.theirs.merge", "refs/pull/7/head")
    assert "may come from a fork" in box.ctl(with_fork, "remove", "theirs").stderr
    assert commands.ran == []


def test_a_forks_files_are_not_torn_down_after_a_change_of_branch(box, with_fork, commands):
    box.ctl(with_fork, "create", "pr:7")
    child = box.ctl(with_fork, "create", "child", "--base", "pr/7", "--json").json["path"]
    box.git(child, "switch", "-q", "-c", "renamed")
    assert "may come from a fork" in box.ctl(with_fork, "remove", "child").stderr
    assert commands.ran == []


def test_a_request_checked_out_in_the_main_checkout_needs_approval(box, with_fork, commands):
    box.git(with_fork, "pull", "-q", "origin", "refs/pull/7/head")
    said = box.ctl(with_fork, "create", "x", "--setup").stderr
    assert ("has changed since it was approved" in said, commands.ran) == (True, [])


def scripts(**texts):
    return json.dumps({"scripts": texts})


@pytest.mark.parametrize(
    ("files", "proposed"),
    [
        ({"package.json": scripts(test='echo "Error: no test specified" && exit 1')}, {}),
        (
            {
                "package.json": scripts(build="tsc", test="jest"),
                "pnpm-lock.yaml": "",
                "compose.yaml": "",
            },
            {
                "setup": "pnpm run build",
                "check": "pnpm run test",
                "teardown": "docker compose down",
            },
        ),
        ({"Makefile": "test: all\n\ttrue\n", "go.mod": ""}, {"check": "make test"}),
        ({"Makefile": "test := x\n", "go.mod": ""}, {"check": "go test ./..."}),
        (
            {"pyproject.toml": "[tool.pytest.ini_options]\nx = 1"},
            {"check": ".venv/bin/python -m pytest"},
        ),
    ],
)
def test_init_proposes_commands_and_approves_none(box, repo, files, proposed):
    add(box, repo, files)
    assert box.ctl(repo, "init").status == 0
    listed = box.ctl(repo, "trust", "--list", "--json").json["commands"]
    assert {each["name"]: each["text"] for each in listed} == proposed
    assert all(each["state"] == "unapproved" for each in listed)
