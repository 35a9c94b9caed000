"""The wave of installs, with installers that do what each test needs."""

import json
import os
import signal
from pathlib import Path

import pytest

from tests.provision.projects import add, assert_clean, only_programs, pretend, provision, statuses
from tests.support.processes import DEADLINE_S, is_running, wait_for_exit
from tests.support.sandbox import write


def node_projects(box, repo, *names):
    config = "environments:\n" + "".join(f"- {{path: {name}, type: node}}\n" for name in names)
    add(box, repo, {".worktree.yml": config} | {f"{name}/package.json": "{}" for name in names})


def called_in(calls):
    return [line.split()[0] for line in calls.read_text().splitlines()]


def test_they_overlap_and_are_listed_in_config_order(box, repo):
    os.mkfifo(meeting := box.root / "meeting")
    # Neither can end unless the other is running.
    pretend(box, "npm", f"case $PWD in */z) read _ < {meeting};; *) echo > {meeting};; esac")
    node_projects(box, repo, "z", "a")
    tree, result = provision(box, repo)
    assert statuses(result) == [("01-z", "success"), ("02-a", "success")]

    for each, name in zip(result["environments"], "za", strict=True):
        file = Path(each["resultPath"])
        assert (
            file == repo / ".git/worktreed/setup" / tree.name / f"results/{each['workerId']}.json"
        )
        expected = {
            "worker_id": each["workerId"],
            "status": "success",
            "summary": each["summary"],
            "report_path": each["reportPath"],
            "target": str(tree / name),
        }
        assert file.read_text() == json.dumps(expected, indent=2) + "\n"
        assert "npm install" in Path(each["reportPath"]).read_text()


def test_no_more_run_at_once_than_the_bound(box, repo):
    pretend(box, "npm", f"mkdir {box.root}/turn || exit 1; git status; rmdir {box.root}/turn")
    node_projects(box, repo, *"abcd")
    _, result = provision(box, repo, env={"WORKTREED_INSTALL_JOBS": 1})
    assert {status for _, status in statuses(result)} == {"success"}


def test_a_failure_shows_the_logs_end_and_setup_resumes(box, repo):
    broken = write(box.root / "broken")
    noise = "seq 1000; printf '\\033[31mno such package\\n' >&2"
    calls = pretend(
        box, "npm", f"case $PWD in */b) if [ -e {broken} ]; then {noise}; exit 3; fi; esac"
    )
    node_projects(box, repo, "a", "b")
    ran = box.ctl(repo, "provision", "task", "--json")
    (tree,) = (repo / "trees").iterdir()
    assert (ran.status, ran.json["error"]["code"]) == (1, "SETUP_FAILED")
    assert "no such package" in ran.json["error"]["message"]
    assert "| 1000\n  | \\x1b[31mno such package\n" in ran.stderr
    assert "| 900\n" not in ran.stderr
    assert f"worktreectl setup {tree}" in ran.stderr
    (result,) = repo.glob(".git/worktreed/setup/*/results/02-b.json")
    assert json.loads(result.read_text())["status"] == "fail"
    assert_clean(box, repo, tree)

    broken.unlink()
    calls.write_text("")
    resumed = box.ctl(tree, "setup", "--json").json
    assert statuses(resumed) == [("01-a", "success"), ("02-b", "success")]
    assert called_in(calls) == ["b"]
    assert resumed["setupCommit"] is None
    assert_clean(box, tree)

    assert box.ctl(tree, "setup", "--json").json["setupCommit"] is None
    assert sorted(called_in(calls)) == ["a", "b", "b"]


def test_a_resume_installs_again_what_has_changed_since(box, repo):
    calls = pretend(box, "npm", "case $PWD in */b) exit 1; esac")
    node_projects(box, repo, "a", "b")
    tree = box.worktree(repo)
    box.ctl(tree, "setup")
    write(tree / "a/package.json", '{"name": "new"}')
    box.ctl(tree, "setup")
    assert called_in(calls).count("a") == 2


def test_one_past_its_deadline_is_ended(box, repo):
    pretend(box, "npm", f"echo $$ > {box.root}/pid; exec sleep 600")
    node_projects(box, repo, "a")
    ran = box.ctl(repo, "provision", "task", env={"WORKTREED_INSTALL_TIMEOUT": 2})
    assert ran.code == "SETUP_FAILED"
    assert "did not finish in 2 s" in ran.stderr
    assert not is_running(int((box.root / "pid").read_text()))


@pytest.mark.parametrize("flags", [[], ["--no-daemon"]])
def test_an_interrupt_ends_the_installers_and_their_children(box, repo, flags):
    plain, apart = box.gate("plain"), box.gate("apart")
    stubborn = f"setsid sh -c 'trap \"\" TERM; {apart.shell}'"
    pretend(
        box, "npm", f"echo changed > package-lock.json; sh -c '{plain.shell}' & {stubborn} & wait"
    )
    node_projects(box, repo, "a")
    add(box, repo, {"a/package-lock.json": "locked"})
    command = box.popen("worktreectl", "provision", "task", *flags, cwd=repo)
    children = plain.wait(), apart.wait()
    command.send_signal(signal.SIGINT)
    assert command.wait(DEADLINE_S) == 130
    for pid in children:
        wait_for_exit(pid)
    (tree,) = (repo / "trees").iterdir()
    assert f"worktreectl setup {tree}" in command.stderr.read().decode()
    assert_clean(box, repo, tree)

    pretend(box, "npm")
    assert statuses(box.ctl(tree, "setup", "--json").json) == [("01-a", "success")]


@pytest.mark.parametrize(
    ("files", "step"),
    [
        (["requirements.txt"], "python3 -m venv .venv"),
        (["pyproject.toml", "uv.lock"], "uv sync --frozen"),
        (["pyproject.toml", "poetry.lock"], "poetry install"),
        (["package.json", "pnpm-lock.yaml"], "pnpm install --frozen-lockfile"),
        (["Cargo.toml"], "cargo fetch"),
        (["go.mod"], "go mod download"),
        (["Gemfile"], "bundle install"),
    ],
)
def test_a_missing_toolchain_is_a_warning_with_the_manual_step(box, repo, files, step):
    add(box, repo, dict.fromkeys(files, ""))
    only_programs(box)
    tree, result = provision(box, repo)
    assert statuses(result) == [("01-root", "warn")]
    assert f"cd {tree} && {step}" in result["warnings"][0]
    assert "direnv is not installed" in result["warnings"][1]


def test_what_an_install_leaves_does_not_dirty_the_worktree(box, repo):
    leaves = (
        "mkdir -p node_modules src/x.egg-info; touch node_modules/m src/x.egg-info/PKG .pnp.cjs"
    )
    pretend(box, "npm", f"{leaves}; echo rewritten > package-lock.json")
    node_projects(box, repo, "locked")
    add(box, repo, {"locked/package-lock.json": "original"})
    tree, result = provision(box, repo)
    assert_clean(box, repo, tree)
    (warning,) = [each for each in result["warnings"] if "direnv" not in each]
    assert Path(warning.rpartition(" ")[2]).read_text() == "rewritten\n"


def test_a_lock_file_that_the_user_makes_during_an_install_is_kept(box, repo):
    pretend(box, "npm", (gate := box.gate()).shell)
    node_projects(box, repo, "a")
    tree = box.worktree(repo)
    setup = box.popen("worktreectl", "--no-daemon", "setup", "--json", cwd=tree)
    gate.wait()
    lock = write(tree / "a/package-lock.json", "mine\n")
    gate.open()
    assert "a/package-lock.json" in json.load(setup.stdout)["warnings"][0]
    assert lock.read_text() == "mine\n"


@pytest.mark.parametrize("how", [(), ("--no-daemon",)], ids=["daemon", "in process"])
def test_ctrl_c_still_says_where_an_edit_to_a_lock_file_went(box, repo, how):
    pretend(box, "npm", (gate := box.gate()).shell)
    node_projects(box, repo, "a")
    add(box, repo, {"a/package-lock.json": "{}"})
    tree = box.worktree(repo)
    setup = box.popen("worktreectl", *how, "setup", cwd=tree)
    gate.wait()
    write(tree / "a/package-lock.json", "mine\n")
    setup.send_signal(signal.SIGINT)
    (warning,) = [line.decode() for line in setup.stderr if b"package-lock.json" in line]
    assert Path(warning.split()[-1]).read_text() == "mine\n"


def test_an_unknown_new_file_is_named_and_left(box, repo):
    pretend(box, "npm", "touch generated.js")
    node_projects(box, repo, "a")
    tree, result = provision(box, repo)
    assert "a/generated.js" in result["warnings"][0]
    assert box.git(tree, "status", "--porcelain") == "?? a/generated.js"


def test_nothing_is_installed_through_a_link_or_over_tracked_files(box, repo):
    calls = pretend(box, "npm")
    node_projects(box, repo, "linked", "vendored")
    add(
        box,
        repo,
        {"vendored/node_modules/m": "", "linked/.worktree.yml": "assets: {symlink: node_modules}"},
    )
    write(repo / "linked/node_modules/m")
    _, result = provision(box, repo, "--allow-dirty")
    assert statuses(result) == [("01-linked", "warn"), ("02-vendored", "warn")]
    assert called_in(calls) == []


def test_inference_finds_projects_but_not_samples_or_workspace_members(box, repo):
    add(box, repo, {
        "package.json": '{"workspaces": ["packages/*"]}',
        "requirements.txt": "",
        "packages/a/package.json": "{}",
        "tools/x/package.json": "{}",
        "rs/Cargo.toml": '[workspace]\nexclude = ["fuzz"]\n',
        "rs/core/Cargo.toml": "",
        "rs/fuzz/Cargo.toml": "",
        "examples/demo/go.mod": "",
        "vendor/lib/Gemfile": "",
    })  # fmt: skip
    _, result = provision(box, repo, "--no-install")
    found = [(each["workerId"], each["type"]) for each in result["environments"]]
    assert found == [
        ("01-root", "python"),
        ("02-root", "node"),
        ("03-rs", "rust"),
        ("04-tools-x", "node"),
    ]


@pytest.mark.parametrize(
    ("patterns", "outside"),
    [
        (["packages/**/*"], []),
        (["**/packages/*"], ["packages/deep/a"]),
        (["packages/**/a"], ["packages/data"]),
        (["packages/**", "!**/packages/a"], ["packages/a"]),
        (["packages/{a,deep/*}"], ["packages/data"]),
    ],
)
def test_a_workspace_pattern_may_have_two_stars_and_braces(box, repo, patterns, outside):
    members = ("packages/a", "packages/data", "packages/deep/a")
    files = {f"{each}/package.json": "{}" for each in members}
    add(box, repo, {"package.json": json.dumps({"workspaces": patterns}), **files})
    tree, result = provision(box, repo, "--no-install")
    found = [each["target"] for each in result["environments"]]
    assert found == [str(tree / each) for each in ("", *outside)]


def test_the_members_of_a_workspace_share_one_install(box, repo):
    calls = pretend(box, "npm")
    node_projects(box, repo, "packages/a", "packages/b")
    add(box, repo, {"package.json": '{"workspaces": ["packages/*"]}', "package-lock.json": ""})
    tree, _ = provision(box, repo)
    assert calls.read_text() == f"{tree.name} ci --no-audit --no-fund\n"
    assert_clean(box, tree)


def test_post_setup_runs_last_in_the_worktree_and_can_fail_it(box, repo):
    pretend(box, "npm", f"echo installed > {box.root}/said")
    node_projects(box, repo, "a")
    tell = f'echo "$PWD $WORKTREE_ID $WORKTREE_PORT_OFFSET" >> {box.root}/said'
    box.git(repo, "config", "worktreed.postSetup", tell)
    tree, result = provision(box, repo)
    assert (
        box.root / "said"
    ).read_text() == f"installed\n{tree} {tree.name} {result['portOffset']}\n"

    box.git(repo, "config", "worktreed.postSetup", "echo no database; exit 1")
    ran = box.ctl(tree, "setup")
    assert ran.code == "SETUP_FAILED"
    assert "| no database" in ran.stderr


def test_the_setting_makes_create_set_up_unless_told_not_to(box, repo):
    calls = pretend(box, "npm")
    node_projects(box, repo, "a")
    box.git(repo, "config", "worktreed.setup", "true")
    box.ctl(repo, "create", "bare", "--no-setup")
    assert called_in(calls) == []
    assert box.ctl(repo, "create", "ready").stdout == f"{repo}/.claude/worktrees/ready\n"
    assert called_in(calls) == ["a"]
    assert box.git(repo, "rev-parse", "ready") == box.git(repo, "rev-parse", "main")
    assert_clean(box, repo, repo / ".claude/worktrees/ready")


def test_the_main_checkout_is_set_up_only_by_name(box, repo):
    calls = pretend(box, "npm")
    node_projects(box, repo, "a")
    write(repo / "data/x")
    assert (box.ctl(repo, "setup").status, called_in(calls)) == (2, [])
    assert (box.ctl(repo, "setup", ".").status, called_in(calls)) == (0, ["a"])
    assert box.git(repo, "log", "-1", "--format=%s") == "add files"
    assert_clean(box, repo)


def test_the_reports_of_a_worktree_that_is_gone_go_too(box, repo):
    first, _ = provision(box, repo)
    box.ctl(repo, "remove", first)
    second, _ = provision(box, repo)
    assert os.listdir(repo / ".git/worktreed/setup") == [second.name]


def test_nothing_is_installed_over_a_members_linked_modules(box, repo):
    calls = pretend(box, "npm")
    add(box, repo, {
        "package.json": '{"workspaces": ["a"]}',
        "a/package.json": "{}",
        ".worktree.yml": "assets: {symlink: a/node_modules}",
    })  # fmt: skip
    write(repo / "a/node_modules/m")
    assert statuses(provision(box, repo, "--allow-dirty")[1]) == [("01-root", "warn")]
    assert called_in(calls) == []


def test_a_submodule_is_left_to_a_setup_of_its_own(box, repo):
    calls = pretend(box, "npm")
    add(box, box.submodule(repo), {"package.json": "{}"})
    add(box, repo, {".worktree.yml": "environments: [{path: sub, type: node}]"})
    tree, result = provision(box, repo, "--allow-dirty")
    assert (result["environments"], called_in(calls)) == ([], [])
    assert f"worktreectl -C {tree}/sub setup ." in result["warnings"][-1]
    assert_clean(box, tree)
