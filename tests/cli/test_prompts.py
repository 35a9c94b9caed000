"""The recipes of docs/recipes.md keep a name as text, in real shells and a real tmux."""

import re
import time
from pathlib import Path

import pytest

from tests.support.processes import DEADLINE_S
from tests.support.sandbox import write
from tests.support.terminal import Terminal
from tests.support.users import needs_program

PAGE = Path(__file__).parents[2] / "docs/recipes.md"
BRANCH = "$(touch${IFS}pwned)`>pwned`%F{red}%n!!#(>pwned)#{pid}#H##x'\";"
# A branch cannot have a bracket, a backslash, a space or a line break, but a folder can.
FOLDER = "#[fg=red]a##[b \\u\\$(touch pwned)\ntouch pwned\n'\"#"
SHOWN_FOLDER = FOLDER.replace("\n", "\\n")


def recipe(file_name):
    """The block of the page whose first line is a comment that names this file."""
    return re.search(rf"(?s)```\w*\n(# \S*{re.escape(file_name)}\n.*?)```", PAGE.read_text())[1]


@pytest.fixture
def tree(box, repo, client):
    return box.worktree(repo, FOLDER, BRANCH)


SHELLS = {
    "bash": (".bashrc", ["--norc"], ""),
    # Themes turn these options on, and each makes zsh interpret more of a prompt.
    "zsh": (".zshrc", ["-f"], "setopt prompt_subst prompt_bang\n"),
    "fish": ("config.fish", ["--no-config"], ""),
}


@pytest.mark.parametrize("shell", [pytest.param(s, marks=needs_program(s)) for s in SHELLS])
def test_a_shell_shows_the_branch_as_text(box, tree, shell):
    file_name, options, preamble = SHELLS[shell]
    start_up = write(box.root / "start-up", preamble + recipe(file_name))
    terminal = Terminal(box, tree, "sh", "-c", 'stty cols 250; exec "$@"', "-", shell, *options)
    terminal.type(f"source {start_up}\n")
    terminal.expect(BRANCH)
    assert not list(box.root.rglob("pwned"))


@needs_program("tmux")
def test_tmux_shows_the_branch_and_the_id_of_the_pane_as_text(box, tree):
    with_id = recipe(".tmux.conf").replace(
        " statusline ", " statusline --format '<{branch}|{id}>' "
    )
    config = write(box.root / "tmux.conf", with_id + "set -g status-right-length 200\n")

    def tmux(name):
        return "tmux", "-u", "-S", box.root / name

    # The status line is no part of a pane, so an outer tmux serves as the screen of the inner one.
    for name in ("inner", "outer"):
        box.defer(box.run, *tmux(name), "kill-server", check=False)
    inside_tree = "sh", "-c", 'cd "$0" && exec cat', tree
    box.run(*tmux("inner"), "-f", config, "new-session", "-d", *inside_tree)
    attach = "env", "-u", "TMUX", *tmux("inner"), "attach"
    box.run(*tmux("outer"), "-f", "/dev/null", "new-session", "-d", "-x", "250", *attach)
    deadline = time.monotonic() + DEADLINE_S
    # tmux has no event for the redrawing of a status line.
    while f"<{BRANCH}|{SHOWN_FOLDER}>" not in (
        screen := box.run(*tmux("outer"), "capture-pane", "-p").stdout
    ):
        assert time.monotonic() < deadline, screen
        time.sleep(0.05)
    assert not list(box.root.rglob("pwned"))
