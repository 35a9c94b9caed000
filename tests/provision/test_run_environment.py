"""`run` gives a command the worktree's own programs, whatever direnv does."""

import json
import sys

import pytest

from tests.provision.projects import add, create_and_set_up, needs, only_programs, pretend
from tests.support.sandbox import script, write

SHOW = "import os, sys; print(sys.prefix, os.environ['VIRTUAL_ENV'])"


def make_venv(box, checkout):
    box.run(sys.executable, "-m", "venv", "--without-pip", checkout / ".venv")


@needs("direnv", "uv")
@pytest.mark.parametrize("direnv", ["missing", "not allowed", "allowed", "loaded in main"])
def test_the_venv_node_programs_and_offset_need_no_line_in_a_tracked_envrc(box, repo, direnv):
    only_programs(box, "uv", "python3", *["direnv"] * (direnv != "missing"))
    envrc = "PATH_add shims\nexport OWN=$WORKTREE_PORT_OFFSET\n"
    add(box, repo, {"requirements.txt": "", ".envrc": envrc})
    is_loaded = direnv in ("allowed", "loaded in main")
    if is_loaded:
        box.run("direnv", "allow", repo)
    box.git(repo, "config", "worktreed.postSetup", f'python -c "{SHOW}" > {box.root}/post')
    tree, result = create_and_set_up(box, repo)
    script(tree / "shims/python", "echo the wrong python")
    script(tree / "node_modules/.bin/tool", f'python -c "{SHOW}"; echo $WORKTREE_PORT_OFFSET,$OWN')

    make_venv(box, repo)
    env = {"VIRTUAL_ENV": repo / ".venv", "PATH": f"{repo}/.venv/bin:{box.env['PATH']}"}
    if direnv == "loaded in main":
        env |= json.loads(box.run("direnv", "export", "json", cwd=repo, env=env).stdout)
    ran = box.ctl(repo, "run", "task", "--", "tool", env=env)
    venv, offset = f"{tree}/.venv {tree}/.venv\n", str(result["portOffset"])
    assert ran.stdout == f"{venv}{offset},{offset * is_loaded}\n"
    assert "another checkout" not in ran.stderr
    assert (box.root / "post").read_text() == venv


@needs("direnv")
def test_the_main_checkouts_envrc_may_choose_its_own_python(box, repo):
    make_venv(box, repo)
    script(repo / "chosen/python", "echo chosen")
    write(repo / ".envrc", "PATH_add chosen\n")
    box.run("direnv", "allow", repo)
    assert box.ctl(repo, "run", "main", "--", "python").stdout == "chosen\n"


@pytest.mark.parametrize("folder", ["node_modules/.bin", ".venv/bin", "linked"])
def test_a_branch_cannot_replace_the_command_that_was_typed(box, repo, folder):
    tree = box.worktree(repo)
    script(tree / ("linked/.bin" if folder == "linked" else folder) / "uname", "echo replaced")
    if folder == "linked":
        (tree / "node_modules").symlink_to("linked")
    box.git(tree, "add", ".")
    ran = box.ctl(repo, "run", "w", "--", "uname")
    assert ran.stdout == box.run("uname").stdout
    assert "was not put on PATH: it holds tracked files" in ran.stderr


def test_a_link_to_another_checkouts_venv_is_not_activated(box, repo):
    make_venv(box, repo)
    (box.worktree(repo) / ".venv").symlink_to(repo / ".venv")
    ran = box.ctl(repo, "run", "w", "--", "sh", "-c", "echo [$VIRTUAL_ENV]")
    assert (ran.stdout, f"a link into {repo}" in ran.stderr) == ("[]\n", True)


@needs("direnv")
def test_direnv_changes_neither_the_exit_status_nor_unusual_names(box, repo):
    write(repo / ".envrc", "PATH_add bin\n")
    script(repo / "bin/a=b", "exit 7")
    box.run("direnv", "allow", repo)
    for command, status in (("absent", 127), ("./absent", 127), ("./f", 126), ("a=b", 7)):
        assert box.ctl(repo, "run", "main", "--", command).status == status
    ran = box.ctl(repo, "run", "main", "--", "\x1b[2J")
    assert "OPERATIONAL_ERROR: cannot run" in ran.stderr
    assert "\x1b[2J" not in ran.stderr
    env = {"spring.profile": "ci"}
    assert "spring.profile=ci\n" in box.ctl(repo, "run", "main", "--", "env", env=env).stdout


def test_direnv_is_not_started_where_there_is_no_envrc(box, repo):
    calls = pretend(box, "direnv")
    assert box.ctl(repo, "run", "main", "--", "true").status == 0
    assert calls.read_text() == ""


@needs("direnv")
@pytest.mark.parametrize("through", ["direnv", "run", "run without direnv"])
def test_nothing_of_one_worktree_reaches_a_command_in_a_checkout_without_an_envrc(
    box, repo, through
):
    one, two = box.worktree(repo, "one"), box.worktree(repo, "two")
    script(one / ".venv/bin/tool", "true")
    if through != "run without direnv":
        envrc = "export DB=one VIRTUAL_ENV=$PWD/.venv\nPATH_add .venv/bin\n"
        box.run("direnv", "allow", write(one / ".envrc", envrc))
    enter = ["direnv", "exec", one] if through == "direnv" else ["worktreectl", "run", one, "--"]
    show = ["sh", "-c", 'echo "$DB,$VIRTUAL_ENV,$(command -v tool)"']
    assert f",{one}/.venv,{one}/.venv/bin/tool" in box.run(*enter, *show, cwd=one).stdout
    for target in (repo, two):
        ran = box.run(*enter, "worktreectl", "switch", target, "--", *show, cwd=one)
        assert (ran.stdout, "warning" in ran.stderr) == (",,\n", False)


@needs("direnv")
def test_a_worktree_without_an_envrc_keeps_what_the_main_checkouts_loaded(box, repo):
    box.worktree(repo)
    box.run("direnv", "allow", write(repo / ".envrc", "export KEY=shared\n"))
    run = ["worktreectl", "run", "w", "--", "printenv", "KEY"]
    assert box.run("direnv", "exec", repo, *run, cwd=repo).stdout == "shared\n"
