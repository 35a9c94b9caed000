"""The plugin and the skills, in the real Claude Code."""

import re
from pathlib import Path

import pytest

from tests.real_agents.rig.steps import Hold, Shell, Tool
from tests.support.doctor import findings

PROJECT = Path(__file__).parents[2]
PLUGIN = PROJECT / "client/claude-plugin"
ONLY_OUR_COMMANDS = ("--allowedTools", "Bash(worktreectl:*)", "--permission-mode", "default")
# The skills name these only for the user to run, in a terminal.
FOR_THE_USER = ("worktreectl watch", "worktreectl trust", "worktreectl switch -c BRANCH -- claude")


def claude_plugin(lab, *args):
    ran = lab.command("claude", "plugin", *args)
    assert ran.status == 0, ran.stdout + ran.stderr


def install_plugin(lab):
    claude_plugin(lab, "marketplace", "add", PROJECT)
    claude_plugin(lab, "install", "worktreed@worktreed")


def test_the_plugin_and_its_marketplace_pass_strict_validation(lab):
    for folder in (PLUGIN, PROJECT):
        claude_plugin(lab, "validate", "--strict", folder)


def test_doctor_knows_whether_the_plugin_is_on(lab):
    def said():
        return [(each["status"], each["detail"]) for each in findings(doctor(), "hooks")]

    def doctor():
        return lab.ctl("doctor", "--json")

    install_plugin(lab)
    assert said() == [("ok", "installed for claude (plugin)")]
    hold = Hold()
    lab.start("claude", [hold]).wait_at(hold)
    assert [bool(agent["session"]) for agent in lab.agents_in()] == [True]

    lab.install("claude")
    ((status, detail),) = said()
    assert (status, "each runs twice" in detail) == ("warn", True)
    lab.ctl("uninstall", "claude")
    claude_plugin(lab, "disable", "worktreed@worktreed")
    assert said() == [("note", "in no agent's settings, so nothing is guarded")]


def commands_of(skill):
    text = (PLUGIN / "skills" / skill / "SKILL.md").read_text()
    named = re.findall(r"`(worktreectl [^`]+)`", text)
    commands = [command for command in named if command not in FOR_THE_USER]
    return [re.sub(r"\b(BRANCH|ID|NAME)\b", "task", command) for command in commands]


@pytest.mark.parametrize("way", ["install", "plugin"])
def test_every_skill_works_with_only_our_commands_allowed(lab, way):
    lab.install("claude") if way == "install" else install_plugin(lab)
    prefix, steps = "worktreed:" * (way == "plugin"), []
    skills = sorted(folder.name for folder in (PLUGIN / "skills").iterdir())
    for skill in skills:
        steps.append(Tool("Skill", {"skill": prefix + skill}))
        steps += [Shell(command) for command in commands_of(skill)]
    steps.append(Shell("git clean -n && touch other"))

    *results, control = lab.run("claude", steps, permissions=ONLY_OUR_COMMANDS).results
    refused = re.compile("approval|permission|blocked|denied", re.IGNORECASE)
    assert refused.search(control), control
    assert not (lab.repo / "other").exists()
    for step, result in zip(steps, results, strict=False):
        if isinstance(step, Tool):
            assert result.startswith("Launching skill"), result
        else:
            assert not refused.search(result), (step, result)
    # An earlier skill's `init` has written a file.
    assert '"dirtyCount":1,' in results[steps.index(Shell("worktreectl precheck"))]
    assert "task" in lab.box.git(lab.repo, "branch", "--list", "task")
