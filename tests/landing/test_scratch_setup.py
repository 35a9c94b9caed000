"""The scratch worktree's setup is resumed before each check, and changes nothing elsewhere."""

from pathlib import Path

import pytest

from tests.landing.checked import Checked, log_of
from tests.provision.projects import add, needs, only_programs, pretend, python_package
from tests.support.person import approve
from tests.support.processes import wait_for_exit
from tests.support.sandbox import script, write


@pytest.fixture
def checked(box, repo):
    return Checked(box, repo)


def shared_files(repo):
    files = (repo / ".git/config", repo / ".git/info/exclude", *(repo / ".git/hooks").iterdir())
    return {file: file.read_bytes() for file in files}


def test_assets_follow_the_main_checkout(box, repo, checked):
    checked.land("echo from a check > .env")
    write(repo / ".env", "A=1\n")
    write(repo / "data/big", "shared\n")
    show = "cat .env data/big; git status --porcelain"
    assert checked.land(f"{show}; echo edited >> .env") == "A=1\nshared"
    assert checked.land(show) == "A=1\nshared"
    write(repo / ".env", "A=22\n")
    assert checked.land(show) == "A=22\nshared"

    # The link gives way to a tracked folder, and nothing is written or deleted through it.
    (repo / ".env").unlink()
    box.commit(checked.tree, "data/tracked")
    assert checked.land("test ! -e .env; test ! -L data; cat data/tracked") == "more"
    assert (repo / "data/big").read_text() == "shared\n"


def test_a_copied_folder_loses_what_its_source_has_lost(box, repo, checked):
    write(repo / ".worktree.yml", "assets:\n  copy: [vendor]\n")
    for name in ("kept", "gone", "edited"):
        write(repo / "vendor/deep" / name, f"{name}\n")
    checked.land("echo x > vendor/deep/edited")
    (repo / "vendor/deep/gone").unlink()
    assert checked.land("cat vendor/deep/*") == "edited\nkept"
    (repo / ".worktree.yml").unlink()
    checked.land("test ! -e vendor")
    assert (repo / "vendor/deep/kept").exists()


def test_an_install_runs_again_only_when_its_inputs_change(box, repo, checked):
    install = "test ! -e broken || { echo cannot; exit 1; }; mkdir -p node_modules/.bin"
    calls = pretend(box, "npm", f"{install}; ln -sf /bin/echo node_modules/.bin/tool")
    manifests = {"package.json": '{"workspaces": ["member"]}', "member/package.json": "{}"}
    add(box, checked.tree, manifests)
    check = "tool found; git status --porcelain"
    checked.set_check(f"exec > {checked.seen}\n{check}")
    before = shared_files(repo)

    def installs():
        write(calls, "")
        assert checked.land(check) == "found"
        return len(calls.read_text().splitlines())

    assert [installs(), installs()] == [1, 0]
    assert checked.warnings == []
    box.commit(checked.tree, "member/package.json", '{"version": "2"}')
    assert [installs(), installs()] == [1, 0]
    assert shared_files(repo) == before

    add(box, checked.tree, {"broken": "", ".npmrc": ""})
    failed = checked.try_to_land()
    assert failed.code == "SETUP_FAILED"
    box.git(checked.tree, "rm", "-q", "broken")
    assert installs() == 1
    assert log_of(failed).read_text() == "cannot\n"


@needs("uv")
@pytest.mark.needs_posix_disk
def test_the_check_imports_the_commit_and_no_package_that_it_has_dropped(box, repo, checked):
    only_programs(box, "uv", "python3")
    files = {**python_package("vendor/old", "old"), "vendor/old/old.py": "", "app.py": ""}
    add(box, checked.tree, {**files, "requirements.txt": "-e ./vendor/old\n"})
    where = checked.land("python -c 'import old; print(old.__file__)'")
    assert where == f"{checked.scratch}/vendor/old/old.py"
    box.commit(checked.tree, "requirements.txt", "")
    assert "No module named 'old'" in checked.land("python -c 'import old' 2>&1 || true")


@pytest.mark.parametrize("folder", ["env/bin", "node_modules/.bin"])
def test_it_cannot_run_the_programs_of_another_checkout(box, repo, checked, folder):
    write(repo / "env/pyvenv.cfg")
    script(repo / folder / "run-tests", "true")
    checked.set_check("run-tests")
    failed = checked.try_to_land(env={"PATH": f"{repo / folder}:{box.env['PATH']}"})
    assert failed.code == "CHECK_FAILED"
    assert "a program is missing" in failed.stderr


def test_it_has_ports_and_a_compose_project_of_its_own(box, repo, checked):
    write(repo / ".worktree.yml", "ports: {PORT: 3000}\n")
    show = "echo $PORT $WORKTREE_PORT_OFFSET $COMPOSE_PROJECT_NAME"
    assert box.ctl(checked.tree, "setup").status == 0
    of_worktree = box.ctl(checked.tree, "run", "w", "--", "sh", "-c", show).stdout.split()
    own = checked.land(show).split()
    assert len(own) == 3
    assert own[0] != "3000"
    assert all(mine != theirs for mine, theirs in zip(own, of_worktree, strict=True))
    assert checked.land(f"{show}; git status --porcelain").split() == own
    (checked.scratch / ".git").unlink()
    assert checked.land(show).split()[2] == own[2]


@needs("direnv")
def test_it_loads_only_an_envrc_that_is_allowed(box, repo):
    box.commit(repo, ".envrc", "export GREETING=hello\n")
    box.run("direnv", "allow", cwd=repo)
    checked = Checked(box, repo)
    assert checked.land("echo $GREETING") == "hello"
    assert checked.warnings == []
    checked.set_check("false")
    assert "direnv:" not in checked.try_to_land().stderr
    box.commit(checked.tree, ".envrc", "export GREETING=changed\n")
    assert checked.land("echo $GREETING") == ""
    assert "run without its .envrc" in checked.warnings[0]


def test_setup_runs_each_time_and_cannot_change_what_is_checked(box, repo, checked):
    hook = "$(git rev-parse --git-common-dir)/hooks/pre-commit"
    setup = f'cp work built; echo "$PWD/tool" > {hook}; echo two > f; git commit -qnam setup'
    write(repo / ".worktree.yml", f"commands:\n  setup: {setup}\n")
    approve(box, repo)
    for _ in range(2):
        seen = checked.land("cmp work built; cat f; git rev-parse HEAD")
        assert seen == f"one\n{checked.main}"
        assert not (repo / ".git/hooks/pre-commit").exists()
        assert "were put back for the check: f" in checked.warnings[-1]

    box.git(repo, "config", "worktreed.postSetup", "echo no database; exit 3")
    before, failed = checked.main, checked.try_to_land()
    assert (failed.code, checked.main) == ("SETUP_FAILED", before)
    assert "worktreed.postSetup failed with exit status 3" in failed.stderr
    assert "| no database" in failed.stderr


def test_a_hook_that_a_killed_setup_replaced_is_put_back(box, repo, checked):
    hook, gate = script(repo / ".git/hooks/pre-push", "the users own"), box.gate()
    before = hook.read_text()
    box.git(repo, "config", "worktreed.postSetup", f'echo "$PWD/tool" > {hook}; {gate.shell}')
    checked.set_check("true")
    landing = checked.start_landing("--no-daemon")
    setup_pid = gate.wait()
    landing.kill()
    wait_for_exit(setup_pid)
    assert hook.read_text() != before
    box.git(repo, "config", "--unset", "worktreed.postSetup")
    checked.land("true")
    assert hook.read_text() == before
    saved = Path(checked.warnings[0].rpartition(" is in ")[2])
    assert "/tool" in saved.read_text()
