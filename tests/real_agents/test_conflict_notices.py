"""A real agent's model hears of a conflict in the result of the edit that makes it."""

import json
import re

import pytest

from tests.real_agents.rig.agents import AGENTS
from tests.real_agents.rig.steps import Edit, Shell
from tests.support.sandbox import write


@pytest.mark.parametrize("name", AGENTS)
def test_the_model_hears_of_each_conflict_once_at_its_next_request(box, lab, name):
    lab.install(name)
    for file in ("by-tool", "by-command"):
        box.commit(lab.repo, file, "first\nsecond\n")
    other = box.worktree(lab.repo, "other")
    for file in ("by-tool", "by-command"):
        write(other / file, "first\ntheirs\n")

    def heard(request):
        # An agent may put the text into JSON of its own, which escapes the quotes once more.
        return re.findall(r'With worktree "other": "([a-z-]+)" line 2', unescaped(request))

    def unescaped(request):
        return json.dumps(request).replace("\\", "")

    steps = [Edit("by-tool", "second", "mine"), Shell("sed -i s/second/mine/ by-command by-tool")]
    requests = lab.run(name, steps).script.requests
    assert [heard(each) for each in requests[-2:]] == [["by-tool"], ["by-tool", "by-command"]]
