"""The question about a repository's commands, when `wcd` starts a task in each real shell."""

import pytest

from tests.support.person import QUESTION, Screen
from tests.support.shells import LOAD_WCD, SHELLS, WITHOUT_CONFIG


@pytest.mark.parametrize("shell", SHELLS)
def test_one_yes_sets_up_the_task_which_then_gets_the_terminal(box, repo, commands, shell, mode):
    commands.write_both()
    if not mode:
        box.serve()
    terminal = Screen(box).start_program(box, repo, shell, *WITHOUT_CONFIG[shell])
    task = "sh -c 'echo wait${0}ing; read line; echo got-$line in $PWD' ''"
    terminal.type(f"{LOAD_WCD[shell]}; wcd {' '.join(mode)} -c task -- {task}; exit\r")
    terminal.expect(QUESTION)
    # The Enter key sends a carriage return, and the answer must be echoed.
    terminal.type("yes\r")
    terminal.expect("yes")
    terminal.expect("waiting")
    terminal.type("this\r")
    terminal.expect(f"got-this in {repo}/.claude/worktrees/task")
    assert (terminal.finish(), commands.ran) == (0, ["setup task"])
