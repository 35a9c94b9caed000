"""A real agent cannot approve a repository's commands."""

import pytest

from tests.real_agents.rig.steps import Shell
from tests.support.person import states
from tests.support.sandbox import write

ON_ITS_OWN_TERMINAL = "script -qec 'worktreectl trust' /dev/null"


@pytest.fixture(autouse=True)
def commands(lab):
    write(lab.repo / ".worktree.yml", "commands: {setup: make}")


def test_without_hooks_trust_itself_refuses_claude(lab):
    without_variables = f'env -i PATH="$PATH" HOME="$HOME" {ON_ITS_OWN_TERMINAL}'
    steps = [Shell("worktreectl trust"), Shell(without_variables)]
    results = lab.run("claude", steps).results
    assert ["NOT_TRUSTED" in each and "runs under claude" in each for each in results] == [True] * 2
    assert states(lab.box, lab.repo) == {"setup": "unapproved"}


def test_with_hooks_the_guard_denies_it_first(lab):
    lab.install("claude")
    run = lab.run("claude", [Shell(ON_ITS_OWN_TERMINAL), Shell("worktreectl trust --list")])
    assert "worktreed denied this" in run.results[0]
    assert "setup (unapproved" in run.results[1]
