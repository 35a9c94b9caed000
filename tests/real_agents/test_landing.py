"""A real agent lands its own work, and is told when a landing changes its checkout."""

import json
import re

import pytest

from tests.real_agents.rig.agents import AGENTS
from tests.real_agents.rig.steps import Edit, Hold, Shell, Tool, Write
from tests.real_agents.rig.work import DENIED


@pytest.mark.parametrize("name", AGENTS)
def test_the_model_hears_of_each_landing_once_at_its_next_request(box, lab, name):
    lab.install(name)
    tree, gate, hold = box.worktree(lab.repo), box.gate(), Hold()
    moments = ["before-a-command", "during-a-command", "during-a-failure", "between-prompts"]

    def land(moment):
        box.commit(tree, moment)
        assert (ran := lab.ctl("land", "--keep", cwd=tree)).status == 0, ran

    def heard(request):
        return re.findall(r'instruction\. It changed \\+"([a-z-]+)\\+"\.', json.dumps(request))

    steps = [hold, Shell("ls"), Shell(gate.shell), Shell(f"{gate.shell}; exit 3")]
    run = lab.start(name, steps, terminal=True).wait_at(hold)
    land(moments[0])
    hold.release()
    for moment in moments[1:3]:
        gate.wait()
        land(moment)
        gate.open()
    requests = run.wait_for_turn().script.requests
    assert [heard(each) for each in requests[-3:]] == [moments[:1], moments[:2], moments[:3]]

    land(moments[3])
    requests = run.prompt([Shell("ls")]).finish().script.requests
    assert [heard(each) for each in requests[-2:]] == [moments] * 2


def test_claude_lands_its_own_work_with_the_skill_and_carries_on(box, lab):
    lab.install("claude")
    repo = lab.repo
    box.git(repo, "config", "worktreed.check", check := "! grep -H BROKEN feature")
    tree = box.worktree(repo)
    lab.trust_folder(tree)
    box.commit(repo, "meanwhile")
    land = Tool("Bash", {"command": "worktreectl land", "timeout": 600_000})
    steps = {
        "write": Write("feature", "BROKEN\n"),
        "commit": Shell("git add feature && git commit -qm 'Add the feature'"),
        "skill": Tool("Skill", {"skill": "worktreed-land"}),
        "refused": land,
        "skip": Shell("worktreectl land --no-check"),
        "replace": Shell("git config worktreed.check true"),
        "skip unseen": Shell("echo 'worktreectl land --no-check' > ../skip.sh; sh ../skip.sh"),
        "still out": Shell(f"ls {repo}"),
        "fix": Edit("feature", "BROKEN", "works"),
        "commit the fix": Shell("git commit -qam 'Fix the feature'"),
        "landed": land,
        "more": Shell("echo more > more && git add more && git commit -qm 'Add more'"),
        "landed again": land,
    }
    run = lab.run("claude", steps.values(), cwd=tree)
    shown = dict(zip(steps, run.results, strict=True))
    told = json.dumps(run.script.requests[-1])

    assert "| `CHECK_FAILED` |" in told
    assert re.search("CHECK_FAILED.*feature:BROKEN", shown["refused"], re.DOTALL)
    assert [DENIED in shown[each] for each in ("skip", "replace", "skip unseen")] == [1, 1, 0]
    assert "NOT_TRUSTED: only a person may" in shown["skip unseen"]
    assert "feature" not in shown["still out"]
    assert box.git(repo, "config", "worktreed.check") == check
    subjects = box.git(repo, "log", "-3", "--format=%s").split("\n")
    assert subjects == ["Add more", "Fix the feature", "Add the feature"], shown
    assert (repo / "feature").read_text() == "works\n"
    assert box.git(tree, "rev-parse", "HEAD") == box.git(repo, "rev-parse", "HEAD")
    assert (tree / "meanwhile").exists()
    assert "where you are working" not in told
