"""`wcd`, in each real shell."""

import shlex

import pytest

from tests.support.sandbox import write
from tests.support.shells import LOAD_WCD, SHELLS, WITHOUT_CONFIG
from tests.support.terminal import Terminal

ODD = "it's $(touch pwned) *"
pytestmark = pytest.mark.parametrize("shell", SHELLS)


def run(box, shell, cwd, line):
    return box.run(shell, "-c", f"{LOAD_WCD[shell]}; {line}", cwd=cwd)


def status_of(shell):
    return "$status" if shell == "fish" else "$?"


def test_it_goes_there_and_back_and_stays_put_on_an_error(box, repo, shell):
    tree = box.worktree(repo, ODD, "odd")
    line = f"wcd {shlex.quote(ODD)}; pwd; wcd absent || pwd; wcd; pwd; wcd -; pwd; wcd -; pwd"
    went = run(box, shell, repo, line).stdout.splitlines()
    assert went == list(map(str, (tree, tree, repo, tree, repo)))


def test_it_takes_a_unique_prefix_but_path_needs_the_whole_name(box, repo, shell):
    login = box.worktree(repo, "login", "a")
    box.worktree(repo, "logout", "b")
    ran = run(box, shell, repo, "wcd log || pwd; wcd logi -- echo ran || pwd; wcd logi; pwd")
    assert ran.stdout == f"{repo}\n{repo}\n{login}\n"
    assert "'log' could mean any of login, logout" in ran.stderr
    assert box.ctl(repo, "path", "logi").code == "NOT_FOUND"


def test_it_creates_a_worktree_runs_the_command_and_stays_there(box, repo, shell):
    write(repo / ".env", "SECRET=1\n")
    command = shlex.join(["sh", "-c", 'cat .env; printf "[%s]" "$@"; echo; exit 7', "sh"])
    line = f"wcd -c fix/login -- {command} '' 'a b' -- --tmux; echo {status_of(shell)}; pwd"
    ran = run(box, shell, repo, line)
    assert ran.stdout == f"SECRET=1\n[][a b][--][--tmux]\n7\n{repo}/.claude/worktrees/login\n"
    assert ran.stderr.count("Created login") == 1


def test_a_failure_returns_its_status_runs_nothing_and_is_told_once(box, repo, shell):
    box.git(repo, "config", "worktreed.postSetup", "false")
    again = f"wcd -c w -- echo ran; echo {status_of(shell)}; pwd"
    ran = run(box, shell, repo, f"{again}; {again}; wcd --json; echo {status_of(shell)}")
    assert ran.stdout == f"1\n{repo}\nran\n0\n{repo}/.claude/worktrees/w\n2\n"
    assert ran.stderr.count("the setup of w did not finish") == 1


def test_help_is_shown_and_not_taken_for_a_folder(box, repo, shell):
    ran = run(box, shell, repo, "wcd --help && pwd")
    assert ran.stdout == box.ctl(repo, "switch", "--help").stdout + f"{repo}\n"


def test_no_daemon_holds_for_the_command_too(box, repo, shell):
    tree = box.worktree(repo)
    assert run(box, shell, repo, "wcd --no-daemon w -- pwd").stdout == f"{tree}\n"
    assert not box.socket.parent.exists()


@pytest.mark.parametrize("remove", ["git worktree remove .", "worktreectl remove --force w"])
def test_it_leads_out_of_a_worktree_that_was_removed_under_the_shell(box, repo, shell, remove):
    ran = run(box, shell, repo, f"wcd -c w; {remove} >&2; wcd; pwd")
    assert ran.stdout == f"{repo}\n"


def test_it_works_in_a_bare_layout(box, repo, shell):
    project = box.root / "project"
    box.git(box.root, "clone", "-q", "--bare", repo, project / ".bare")
    write(project / ".git", "gitdir: .bare\n")
    box.git(project, "worktree", "add", "-q", "main")
    ran = run(box, shell, project, "wcd main; pwd; wcd -; pwd; wcd main; wcd -- pwd")
    assert ran.stdout == f"{project}/main\n{project}\n{project}\n"


@pytest.mark.parametrize("option", ["", "-c "])
def test_it_completes_an_id_as_text(box, repo, client, shell, option):
    tree = box.worktree(repo, ODD, "odd")
    terminal = Terminal(box, repo, shell, *WITHOUT_CONFIG[shell])
    terminal.type(f"{LOAD_WCD[shell]}; printf 'rea%s\\n' dy\n")
    terminal.expect("ready")
    terminal.type(f"wcd {option}it\t; echo at=$PWD=; exit\n")
    terminal.expect(f"at={tree}=")
    assert not list(box.root.rglob("pwned"))
