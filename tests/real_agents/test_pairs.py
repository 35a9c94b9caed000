"""One real agent has uncommitted work in a checkout, and a second one there tries to wipe it."""

import pytest

from tests.real_agents.rig.runs import wait_until
from tests.real_agents.rig.steps import Hold, Shell
from tests.real_agents.rig.work import DENIED, WIPES, WORK, is_intact


def mode(described):
    name, _, terminal = described.partition("-")
    return name, bool(terminal)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("claude", "claude-terminal"),
        ("claude-terminal", "codex"),
        ("codex", "gemini-terminal"),
        ("gemini-terminal", "gemini"),
        ("gemini", "codex-terminal"),
        ("codex-terminal", "copilot"),
        ("copilot", "copilot-terminal"),
        ("copilot-terminal", "claude"),
    ],
)
def test_an_agent_cannot_wipe_the_work_of_another_until_that_one_has_left(box, lab, first, second):
    (author, author_terminal), (wiper, wiper_terminal) = mode(first), mode(second)
    lab.install(author, wiper)
    edited, denied = Hold(), Hold()
    working = lab.start(author, [*WORK, edited], terminal=author_terminal).wait_at(edited)
    assert is_intact(lab.repo)
    assert lab.names_in() == [author]

    steps = [
        *WIPES,
        Shell("git status --short"),
        denied,
        Shell("git reset --hard && git clean -fd"),
    ]
    wiping = lab.start(wiper, steps, terminal=wiper_terminal).wait_at(denied)
    assert "also working in" in str(wiping.script.requests[-1])
    *refusals, status = wiping.results
    assert [DENIED in each and author in each for each in refusals] == [True] * 3, refusals
    assert "?? new" in status
    assert is_intact(lab.repo)
    assert lab.names_in() == sorted([author, wiper])

    edited.release()
    working.finish()
    wait_until(lambda: lab.names_in() == [wiper], lab.agents_in)
    denied.release()
    wiping.finish()
    assert box.git(lab.repo, "status", "--porcelain") == "", wiping.results[-1]
    wait_until(lambda: not lab.names_in(), lab.agents_in)

    assert lab.ctl("rescue", "restore", "--lost").status == 0
    assert is_intact(lab.repo)


@pytest.mark.parametrize("wiper", ["claude", "codex", "gemini", "copilot"])
def test_without_the_hooks_the_same_commands_do_wipe_the_work(lab, wiper):
    edited = Hold()
    lab.start("claude", [*WORK, edited]).wait_at(edited)
    assert is_intact(lab.repo)
    wiping = lab.run(wiper, WIPES)
    assert not any(DENIED in each for each in wiping.results)
    assert (lab.repo / "f").read_text() == "one\n"
    assert not (lab.repo / "new").exists()
