"""`switch --tmux`, against a real tmux server."""

import shlex

import pytest

from tests.support.sandbox import write
from tests.support.terminal import Terminal
from tests.support.tmux import Tmux
from tests.support.users import needs_program

pytestmark = needs_program("tmux")


@pytest.fixture
def tmux(box, client):
    return Tmux(box, "set -g base-index 3\nset -g pane-base-index 7\n")


@pytest.fixture
def person(box, repo, tmux):
    """A terminal that is attached to a shell in the main checkout."""
    pane = tmux.new_pane("new-session", "-s", "home", "-c", repo, "sh -i")
    terminal = Terminal(box, repo, "tmux", "attach-session", "-t", pane)
    terminal.expect("[home]")
    return terminal


def start_agent(box, tmux, tree):
    """Start a stand-in in a pane that is not current in its session, and return the pane."""
    box.stand_in(box.home).kill()
    first = tmux.new_pane("new-session", "-s", "agents")
    agent = shlex.join([f"{box.root}/programs/claude", "-c", "echo started; read _"])
    pane = tmux.new_pane("split-window", "-t", first, "-c", tree, f"{agent}; true")
    tmux.expect(pane, "started")
    return pane


def panes(tmux):
    return tmux("list-panes", "-a", "-F", "#{pane_id}").split()


def inside(tmux):
    """Return the variables of a program that runs inside the server."""
    return {"TMUX": tmux("display-message", "-p", "#{socket_path},#{pid},0")}


def test_it_goes_to_the_agents_pane_and_starts_no_second_one(box, repo, tmux, person):
    pane = start_agent(box, tmux, box.worktree(repo, "v1.2"))
    before = panes(tmux)
    person.type(f"worktreectl switch v1.2 --tmux -- touch {box.root}/second\n")
    person.expect("[agents]")
    assert tmux("list-clients", "-F", "#{pane_id}") == pane
    tmux.expect("home:", "already in this worktree")
    assert (panes(tmux), (box.root / "second").exists()) == (before, False)


def test_outside_tmux_it_attaches_to_the_agents_pane(box, repo, tmux):
    pane = start_agent(box, tmux, box.worktree(repo))
    terminal = Terminal(box, repo, "worktreectl", "switch", "w", "--tmux")
    terminal.expect("[agents]")
    assert tmux("list-clients", "-F", "#{pane_id}") == pane


def test_a_script_outside_tmux_selects_the_pane_or_makes_a_session(box, repo, tmux):
    pane = start_agent(box, tmux, box.worktree(repo))
    assert box.ctl(repo, "switch", "w", "--tmux").status == 0
    assert tmux("display-message", "-p", "-t", "agents:", "#{pane_id}") == pane
    before = panes(tmux)
    command = ["sh", "-c", "git branch --show-current; read _"]
    assert box.ctl(repo, "switch", "-c", "new-task", "--tmux", "--", *command).status == 0
    (opened,) = set(panes(tmux)) - set(before)
    tmux.expect(opened, "new-task")


def test_a_new_task_gets_a_window_with_the_worktrees_variables(box, repo, tmux, person):
    write(repo / ".env", "SECRET=s3\n")
    command = shlex.join(["sh", "-c", 'echo "$(cat .env) at $WORKTREE_PORT_OFFSET."; read _'])
    person.type(f"worktreectl switch -c fix/login --tmux -- {command}\n")
    person.expect("SECRET=s3")
    (row,) = (each for each in box.ctl(repo, "list", "--json").json["worktrees"][1:])
    tmux.expect("home:", f"SECRET=s3 at {row['portOffset']}.")
    assert tmux("list-clients", "-F", "#{session_name} #{window_name}") == "home login"


def test_wcd_opens_a_window_and_changes_directory_too(box, repo, tmux):
    tree = box.worktree(repo)
    before = [tmux.new_pane("new-session")]
    line = 'eval "$(worktreectl shell-init bash)"; wcd --tmux w && pwd'
    assert box.run("bash", "-c", line, cwd=repo, env=inside(tmux)).stdout == f"{tree}\n"
    (opened,) = set(panes(tmux)) - set(before)
    tmux("send-keys", "-t", opened, 'echo "at=${PWD##*/}="', "Enter")
    tmux.expect(opened, "at=w=")


def test_a_window_stays_open_to_show_why_its_command_failed(box, repo, tmux, person):
    person.type("worktreectl switch --tmux -- absent\n")
    person.expect("Exit status 127")
    tmux.expect("home:", "cannot run absent")


def test_an_agent_outside_tmux_is_named_and_a_window_opens(box, repo, tmux):
    agent = box.stand_in(box.worktree(repo))
    tmux.new_pane("new-session")
    ran = box.ctl(repo, "switch", "w", "--tmux", env=inside(tmux))
    assert f"claude (pid {agent.pid}) is not in a pane" in ran.stderr
    assert len(panes(tmux)) == 2


@pytest.mark.parametrize("name", ["#(touch pwned)#{pid}##;", "a#[fg=red]b##[c"])
@pytest.mark.parametrize("is_inside", [True, False])
def test_names_and_arguments_stay_text(box, repo, tmux, name, is_inside):
    tree = box.worktree(repo, name, "odd")
    env, known = inside(tmux) if is_inside else None, {tmux.new_pane("new-session")}
    words = [";", "a;", "b\\;", "#{pid}", "$HOME", "", "{"]
    command = ["sh", "-c", 'printf "[%s]" "$@"; echo " end"; read _', "sh", *words]
    assert box.ctl(repo, "switch", "odd", "--tmux", "--", *command, env=env).status == 0
    (opened,) = set(panes(tmux)) - known
    tmux.expect(opened, "".join(f"[{word}]" for word in words) + " end")
    shown = tmux("display-message", "-p", "-t", opened, "#{window_name}\n#{pane_current_path}")
    assert shown == f"{name.replace('#', '_')}\n{tree}"
    assert not list(box.root.rglob("pwned"))


def test_without_tmux_nothing_is_created(box, repo):
    folder = box.root / "only-git"
    folder.mkdir()
    (folder / "git").symlink_to(box.run("sh", "-c", "command -v git").stdout.strip())
    ran = box.ctl(repo, "switch", "-c", "w", "--tmux", env={"PATH": folder})
    assert (ran.status, "tmux is not installed" in ran.stderr) == (2, True)
    assert not (repo / ".claude").exists()
