"""An agent's sandbox confines its commands and not its hooks, so the guard works there as usual."""

import json

import pytest

from tests.real_agents.rig.steps import Hold, Shell
from tests.real_agents.rig.work import DENIED, WIPES, WORK, is_intact


@pytest.mark.parametrize(
    ("name", "terminal", "settings"),
    [
        ("claude", False, {}),
        ("codex", False, {}),
        ("codex", True, {}),
        ("codex", False, {"network_access": True}),
    ],
    ids=["claude", "codex", "codex-terminal", "codex-with-network"],
)
def test_hooks_guard_and_commands_answer_in_a_sandbox(box, lab, name, terminal, settings):
    lab.install("claude", name)
    edited, asked = Hold(), Hold()
    author = lab.start("claude", [*WORK, edited]).wait_at(edited)
    lab.turn_on_sandbox(name, **settings)
    steps = [
        Shell("touch ~/outside"),
        *WIPES,
        Shell("worktreectl verdict > verdict.db; worktreectl precheck > precheck.db"),
        Shell("worktreectl list --json > list.db; worktreectl rescue show new > rescued.db"),
        asked,
        Shell("rm new"),
    ]
    confined = lab.start(name, steps, terminal=terminal).wait_at(asked)
    assert "Read-only file system" in confined.results[0]
    assert not (lab.home / "outside").exists()
    assert [DENIED in each for each in confined.results[1:4]] == [True] * 3, confined.results
    assert is_intact(lab.repo)

    # The answers are in files that git ignores.
    verdict, precheck, listing, rescued = (
        (lab.repo / f"{each}.db").read_text() for each in ("verdict", "precheck", "list", "rescued")
    )
    assert "VERDICT=coworker_detected" in verdict.splitlines()
    assert f"MARKER_PID={author.pid}" in verdict.splitlines()
    # Only with the network can a command reach the daemon, which sees all processes.
    assert ("BLIND_SIGNALS=processes" in verdict) == (not settings)
    assert json.loads(precheck)["state"] == "DIRTY"
    (checkout,) = json.loads(listing)["worktrees"]
    assert checkout["head"] == box.git(lab.repo, "rev-parse", "HEAD")
    assert checkout["agents"] == [{**each, "cwd": str(lab.repo)} for each in lab.agents_in()]
    assert [each["name"] for each in checkout["agents"]] == ["claude", name]
    assert {"OTHER_PROC_COUNT=1", "OTHER_MARKER_COUNT=1"} < set(verdict.splitlines())
    assert "not being saved" not in verdict
    assert rescued == "mine\n"

    edited.release()
    author.finish()
    asked.release()
    confined.finish()
    assert not (lab.repo / "new").exists(), confined.results[-1]
    assert lab.ctl("rescue", "restore", "new").status == 0
    assert is_intact(lab.repo)
