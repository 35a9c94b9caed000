"""The installed `watch` on real terminals, and in a real tmux."""

import re
import shlex
import signal

import pytest

from tests.support.processes import wait_for_exit
from tests.support.terminal import Terminal
from tests.support.tmux import Tmux
from tests.support.users import needs_program

LEAVE_ALTERNATE_SCREEN = "\x1b[?1049l"
COLOUR = re.compile(r"\x1b\[(\d+;)*(3[0-8]|4[0-8]|9[0-7]|10[0-7])[;m]")


def watch(box, cwd, rest="", size="rows 24 cols 80", **env):
    return Terminal(box, cwd, "sh", "-c", f"stty {size}; exec worktreectl watch {rest}", env=env)


@pytest.mark.parametrize(("how", "status"), [("q", 0), ("\x03", 130), (signal.SIGTERM, 143)])
def test_it_gives_the_terminal_back(box, repo, how, status):
    terminal = watch(box, repo)
    terminal.expect("1 worktree")
    if isinstance(how, str):
        terminal.type(how)
    else:
        terminal.process.send_signal(how)
    terminal.expect(LEAVE_ALTERNATE_SCREEN)
    assert terminal.finish() == status
    assert "Traceback" not in terminal.shown


@pytest.mark.parametrize("no_color", ["1", None])
def test_no_color_is_obeyed_and_a_name_is_never_an_escape(box, repo, no_color):
    tree = box.worktree(repo, "[red]\x1b[5m", "%s|<b>")
    for name in ("claude", "codex"):
        box.stand_in(tree, name)
    terminal = watch(box, repo, size="rows 24 cols 120", NO_COLOR=no_color)
    terminal.expect("> [red]\\x1b[5m  %s|<b>")
    terminal.type("j")
    terminal.expect("> repo")
    terminal.type("q")
    assert terminal.finish() == 0
    assert "\x1b[5m" not in terminal.shown
    assert bool(COLOUR.search(terminal.shown)) == (not no_color)


def test_keys_that_come_in_one_burst_keep_their_meaning(box, repo):
    tree = box.worktree(repo, "xyq")
    terminal = watch(box, repo)
    terminal.expect("2 worktrees")
    terminal.type("j/xyq\r")
    terminal.expect("1 matching /xyq")
    terminal.type("u")
    terminal.expect("Nothing to undo")
    assert tree.exists()


@pytest.mark.parametrize("redirection", ["</dev/null", "<&-", "2>/dev/null"])
def test_without_keys_it_is_a_live_table_of_the_most_urgent_rows(box, repo, redirection):
    for name in "abc":
        box.worktree(repo, name)
    tree = box.worktree(repo, "z[red]\x1b[5m", "z")
    terminal = watch(box, repo, redirection, size="rows 5 cols 100")
    terminal.expect("and 3 more")
    for name in ("claude", "codex"):
        box.stand_in(tree, name)
    terminal.expect("[red]\\x1b[5m")
    terminal.type("\x03")
    assert terminal.finish() == 130
    assert "\x1b[5m" not in terminal.shown


@pytest.mark.parametrize("redirection", ["", "</dev/null"], ids=["keys", "no keys"])
def test_a_short_terminal_shows_the_row_that_has_an_agent(box, repo, redirection):
    for name in "abcz":
        tree = box.worktree(repo, name)
    box.stand_in(tree)
    watch(box, repo, redirection, size="rows 7 cols 80").expect("claude unknown")


def test_a_dumb_terminal_gets_a_new_table_for_each_change(box, repo):
    terminal = watch(box, repo, TERM="dumb")
    terminal.expect("repo (here)")
    box.worktree(repo, "added")
    terminal.expect("added")
    terminal.type("\x03")
    assert terminal.finish() == 130
    assert "\x1b" not in terminal.shown


def test_outside_a_repository_it_fails_as_other_commands_do(box):
    terminal = watch(box, box.home)
    terminal.expect("NOT_A_REPO")
    assert terminal.finish() == box.ctl(box.home, "precheck").status


def test_only_the_dashboard_loads_textual(box, repo):
    listing_imports = {"PYTHONPROFILEIMPORTTIME": "1"}
    for argv in (["worktreed", "--help"], ["worktreectl", "status", "--no-daemon"]):
        imports = box.run(*argv, cwd=repo, env=listing_imports).stderr
        assert "worktreed.cli.command" in imports
        assert "textual" not in imports


def start_agent(box, tmux, tree, *command):
    """Start a stand-in as the grandchild of a new pane's own process, and return the pane."""
    box.stand_in(box.home).kill()
    agent = shlex.quote(f"{box.root}/programs/claude; true")
    return tmux.new_pane(*command, "-c", tree, f"sh -c {agent}; true")


@pytest.fixture
def tmux(box):
    return Tmux(box, "set -g base-index 3\nset -g pane-base-index 7\n")


@pytest.fixture
def agent_pane(box, repo, client, tmux):
    """A pane that is not current in its window or its session, among names that mislead."""
    tree = box.worktree(repo, "v1.2#{x}", "v1.2")
    tmux.new_pane("new-session", "-s", "v1.2-old", "-n", "v1.2")
    first = tmux.new_pane("new-session", "-s", "v1.2", "-n", "v1.2")
    session = tmux("display-message", "-p", "-t", first, "#{session_id}")
    second = tmux.new_pane("new-window", "-t", f"{session}:", "-n", "v1.2")
    return start_agent(box, tmux, str(tree).replace("#", "##"), "split-window", "-t", second)


def client_pane(tmux):
    return tmux("list-clients", "-F", "#{pane_id}")


@needs_program("tmux")
def test_enter_goes_to_the_pane_of_the_agent(box, repo, tmux, agent_pane):
    pane = tmux.new_pane("new-session", "-s", "v1", "-c", repo, "worktreectl watch")
    person = Terminal(box, repo, "tmux", "attach-session", "-t", pane)
    person.expect("[v1]")
    tmux.expect(pane, "claude unknown")
    person.type("G\r")
    person.expect("No agent is in repo")
    person.type("g\r")
    person.expect("[v1_2]")
    assert client_pane(tmux) == agent_pane


@needs_program("tmux")
def test_outside_tmux_enter_attaches_until_the_user_detaches(box, repo, tmux, agent_pane):
    terminal = watch(box, repo)
    terminal.expect("claude unknown")
    terminal.type("g\r")
    terminal.expect("[v1_2]")
    assert client_pane(tmux) == agent_pane
    terminal.type("\x02d")
    terminal.expect("2 worktrees")
    terminal.type("q")
    assert terminal.finish() == 0


@needs_program("tmux")
def test_it_says_when_the_agent_is_in_no_pane(box, repo, client, tmux):
    agent = box.stand_in(repo)
    pane = tmux.new_pane("new-session", "-c", repo, "worktreectl watch")
    tmux.expect(pane, "claude unknown")
    tmux("send-keys", "-t", pane, "Enter")
    tmux.expect(pane, f"claude (pid {agent.pid}) is not in a pane")


@needs_program("tmux")
def test_it_can_be_suspended_and_ends_with_its_terminal(box, repo, client, tmux):
    pane = tmux.new_pane("new-session", "-c", repo, "sh -i")
    tmux("send-keys", "-t", pane, "sh -c 'echo $$ > ~/pid; exec worktreectl watch'", "Enter")
    tmux.expect(pane, "1 worktree")
    tmux("send-keys", "-t", pane, "C-z")
    tmux.expect(pane, "Stopped")
    box.worktree(repo)
    tmux("send-keys", "-t", pane, "fg", "Enter")
    tmux.expect(pane, "2 worktrees")
    tmux("kill-pane", "-t", pane)
    wait_for_exit(int((box.home / "pid").read_text()))
