"""The guard sees the commands of each real agent's subagents."""

import pytest

from tests.real_agents.rig.steps import Hold, Shell, Subagent, Write
from tests.real_agents.rig.work import DENIED, WIPES, WORK, is_intact


@pytest.mark.parametrize(
    ("name", "terminal"),
    [
        ("claude", False),
        ("claude", True),
        ("codex", False),
        ("codex", True),
        ("gemini", False),
        ("copilot", False),
    ],
)
def test_a_subagent_cannot_wipe_a_coworkers_work_and_is_part_of_its_parents_session(
    lab, name, terminal
):
    lab.install("claude", name)
    edited, in_subagent, after_subagent = Hold(), Hold(), Hold()
    lab.start("claude", [*WORK, edited]).wait_at(edited)
    subagent = Subagent([*WIPES, Write("scratch", "a try\n"), in_subagent, Shell("rm scratch")])
    parent = lab.start(name, [subagent, after_subagent], terminal=terminal).wait_at(in_subagent)
    assert [DENIED in each for each in subagent.results] == [True, True, True, False]
    assert (lab.repo / "scratch").exists()
    assert lab.names_in() == ["claude", name]

    in_subagent.release()
    parent.wait_at(after_subagent)
    assert not (lab.repo / "scratch").exists(), subagent.results
    assert lab.names_in() == ["claude", name], "a subagent's end is not its parent's"
    assert is_intact(lab.repo)
