"""worktreed in and beside the real sandboxes of Claude Code and Codex."""

import json

import pytest

from tests.real_agents.rig.steps import Shell, Tool, Write
from tests.support.placeholders import PLACEHOLDERS

REFUSED = "this sandbox does not allow writing to"


def test_claudes_placeholders_are_not_work_inside_the_sandbox_or_outside(box, lab):
    lab.install("claude")
    lab.turn_on_sandbox("claude")
    repo, go_on = lab.repo, lab.repo / "data/go-on"
    other = box.worktree(repo)
    steps = [
        Shell("mkdir data; touch data/go-on; while [ -e data/go-on ]; do sleep 0.1; done"),
        Shell("git status --porcelain 2>/dev/null"),
        Shell("worktreectl precheck"),
        Shell("worktreectl claim >/dev/null && worktreectl verdict --json"),
        Write("real", "mine\n"),
        Shell("worktreectl list --json"),
    ]
    claude = lab.start("claude", steps).wait_until(go_on.exists)
    untracked = box.git(repo, "ls-files", "--others", "--exclude-standard").split()
    assert sorted(untracked) == sorted(PLACEHOLDERS)
    for flags in ([], ["--no-daemon"]):
        assert lab.ctl("precheck", *flags).json["state"] == "CLEAN"
    assert lab.ctl("rescue", "list", "--json").json["snapshots"] == []
    assert lab.ctl("verdict", "--json", cwd=other).json["verdict"] == "clear"
    go_on.unlink()

    _, status, precheck, verdict, _, listing = claude.finish().results
    assert "?? .bashrc" in status
    assert json.loads(precheck)["state"] == "CLEAN"
    signals = json.loads(verdict)["signals"]
    assert (signals["drift"]["paths"], signals["leaks"]["leaks"]) == ([], [])
    assert json.loads(listing)["worktrees"][0]["dirtyCount"] == 1
    history = lab.ctl("rescue", "list", "--json").json
    assert [each["changed"] for each in history["snapshots"]] == [["real"]]
    assert history["lost"] == []


def test_claude_is_told_what_its_sandbox_forbids_and_the_way_out_works(box, lab):
    lab.turn_on_sandbox("claude", allowUnsandboxedCommands=True)
    tree = box.worktree(lab.repo)
    commands = ["create t", "remove w", "cleanup", "undo", "setup w", "rescue restore --lost"]
    approved = {"command": "worktreectl create u", "dangerouslyDisableSandbox": True}
    steps = [*(Shell(f"worktreectl {each}") for each in commands), Tool("Bash", approved)]
    claude = lab.start("claude", steps, terminal=True).expect("Do you want to proceed?")
    claude.wait_until(lambda: claude.press("\r") or claude.script.finished.wait(1))
    *refusals, _ = claude.finish().results
    for refusal in refusals:
        assert REFUSED in refusal
        assert "dangerouslyDisableSandbox" in refusal
    assert box.git(lab.repo, "branch", "--format=%(refname:short)").split() == ["main", "u", "w"]
    assert tree.exists()


def test_codex_is_told_what_its_sandbox_forbids(box, lab):
    lab.turn_on_sandbox("codex")
    box.worktree(lab.repo)
    commands = ["create t", "remove w", "claim", "precheck"]
    *refusals, precheck = lab.run("codex", [Shell(f"worktreectl {c}") for c in commands]).results
    for refusal in refusals:
        assert f"{REFUSED} {lab.repo}/.git" in refusal
        assert "escalated permissions" in refusal
    assert "CLEAN" in precheck


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_an_agent_is_told_that_its_sandbox_forbids_landing_its_own_worktree(box, lab, name):
    lab.turn_on_sandbox(name)
    lab.trust_folder(tree := box.worktree(lab.repo))
    box.commit(tree, "own")
    box.worktree(lab.repo, "other")
    box.commit(lab.repo, "meanwhile")
    before = box.git(tree, "rev-parse", "main", "other")
    steps = [Shell(f"worktreectl {each}") for each in ("land", "sync other", "sync")]
    results = lab.run(name, steps, cwd=tree).results
    # Claude Code's sandbox lets an agent move the branch of the worktree that it was started in.
    assert [REFUSED in each for each in results] == [True, True, name == "codex"], results
    assert box.git(tree, "rev-parse", "main", "other") == before
    assert (tree / "meanwhile").exists() == (name == "claude")
    assert box.git(tree, "status", "--porcelain") == ""
