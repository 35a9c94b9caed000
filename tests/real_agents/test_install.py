"""What `install` and `doctor` say, against whether the real agent then runs the hooks."""

import json

import pytest

from tests.real_agents.rig.agents import update_json
from tests.real_agents.rig.steps import Edit, Hold, Shell, Subagent, Tool, Write
from tests.support.doctor import findings, hook_warnings
from tests.support.sandbox import write


def runs_hooks(lab, name, **how):
    """Whether the agent has sent an event by its first step. `doctor` must name it if not."""
    hold = Hold()
    run = lab.start(name, [Shell("true"), hold], **how).wait_at(hold)
    (agent,) = lab.agents_in()
    named = [each["detail"] for each in findings(lab.ctl("doctor", "--json"), "agents")]
    run.kill()
    hold.release()
    if agent["session"]:
        assert named == []
    else:
        (detail,) = named
        assert f"{name} (pid {agent['pid']}) in {lab.repo} has sent no hook event" in detail
    return bool(agent["session"])


def warnings(lab):
    return hook_warnings(lab.ctl("doctor", "--json"))


def test_gemini_runs_hooks_from_commented_settings_in_a_home_of_its_own(lab):
    (home := lab.home / "elsewhere").mkdir()
    file = (lab.home / ".gemini").rename(home / ".gemini") / "settings.json"
    lab.env["GEMINI_CLI_HOME"] = str(home)
    write(file, "/* Mine. */\n" + file.read_text().replace("\n}", " // The last.\n}"))
    lab.install("gemini")
    assert "}, // The last.\n" in file.read_text()
    assert (warnings(lab), runs_hooks(lab, "gemini")) == ([], True)


def test_gemini_runs_no_hooks_in_a_folder_that_it_does_not_trust(lab):
    lab.install("gemini")
    rules = {str(lab.box.root): "TRUST_FOLDER", str(lab.repo): "DO_NOT_TRUST"}
    update_json(lab.home / ".gemini/trustedFolders.json", rules)
    assert warnings(lab) == [f"gemini does not trust {lab.repo}, so it runs no hooks there"]
    hold = Hold()
    run = lab.start("gemini", [hold], terminal=True, permissions=()).wait_at(hold)
    assert [agent["session"] for agent in lab.agents_in()] == [None]
    run.kill()
    hold.release()


@pytest.mark.parametrize(
    ("name", "file", "settings"),
    [
        ("claude", "repo/.claude/settings.local.json", {"disableAllHooks": True}),
        ("gemini", "home/.gemini/settings.json", {"hooksConfig": {"enabled": False}}),
        ("copilot", "repo/.github/copilot/settings.json", {"disableAllHooks": True}),
    ],
    ids=["claude", "gemini", "copilot"],
)
def test_hooks_that_a_setting_turns_off(lab, name, file, settings):
    lab.install(name)
    update_json(lab.box.root / file, settings)
    (warning,) = warnings(lab)
    assert f"{name} runs no hooks" in warning
    assert file in warning
    assert not runs_hooks(lab, name)


def test_copilot_runs_the_hooks_whatever_the_users_own_settings_say(lab):
    lab.install("copilot")
    update_json(lab.home / ".copilot/settings.json", {"disableAllHooks": True})
    assert (warnings(lab), runs_hooks(lab, "copilot")) == ([], True)


def test_hooks_in_a_projects_settings(lab):
    lab.install("claude")
    write(lab.repo / ".claude/settings.json", (lab.home / ".claude/settings.json").read_text())
    lab.ctl("uninstall", "claude")
    (found,) = findings(lab.ctl("doctor", "--json"), "hooks")
    assert (found["status"], found["detail"]) == ("ok", "installed for claude (project)")
    assert runs_hooks(lab, "claude")


@pytest.mark.parametrize(
    ("name", "start", "end"),
    [
        ("claude", "// Mine.\n", "}"),
        ("claude", "", ",}"),
        ("claude", "\ufeff", "}"),
        ("codex", "// Mine.\n", "}"),
        ("codex", "", ",}"),
        ("codex", "\ufeff", "}"),
        ("copilot", "// Mine.\n", "}"),
    ],
)
def test_install_and_doctor_accept_only_the_syntax_that_the_agent_does(lab, name, start, end):
    path = lab.ctl("install", name, "--json").json["steps"][0]["subject"]
    file = lab.home / path
    write(file, start + file.read_text().removesuffix("}\n") + end)
    is_read = bool(lab.codex_hooks()) if name == "codex" else runs_hooks(lab, name)
    assert (lab.ctl("install", name).status == 0) == is_read
    assert any(path in warning for warning in warnings(lab)) != is_read


def test_copilot_knows_its_own_edits_and_is_kept_from_a_coworkers(lab):
    lab.env["COPILOT_HOME"] = str((lab.home / ".copilot").rename(lab.home / "elsewhere"))
    lab.install("copilot")
    hold = Hold()
    first = lab.start("copilot", [Write("theirs", "work\n"), hold]).wait_at(hold)
    second = lab.run(
        "copilot",
        [
            Write("new", "mine\n"),
            Edit("f", "one", "two"),
            Shell("git clean -fd"),
            Shell("git clean -f new && git restore f"),
        ],
    )
    assert "worktreed denied this" in second.results[2]
    assert lab.box.git(lab.repo, "status", "--porcelain") == "?? theirs"
    assert f"pid {first.pid}" in json.dumps(second.script.requests[0])
    hold.release()
    first.finish()
    assert lab.agents_in() == []


def test_copilots_patches_are_its_own_edits(lab):
    lab.install("copilot")
    hold = Hold()
    lab.start("copilot", [Write("theirs", "work\n"), hold]).wait_at(hold)
    patch = "*** Begin Patch\n*** Update File: f\n@@\n-one\n+two\n*** End Patch\n"
    run = lab.run(
        "copilot",
        [Tool("apply_patch", {"input": patch}), Shell("cat f"), Shell("git restore f")],
        env={"COPILOT_MODEL": "gpt-5.3-codex"},
    )
    assert "two" in run.results[1]
    assert (lab.repo / "f").read_text() == "one\n"


def test_a_subagent_of_copilot_is_no_coworker_and_ends_with_its_task(lab):
    lab.install("copilot")
    hold = Hold()
    subagent = Subagent([Write("new", "mine\n"), Shell("git add -A")])
    lab.start("copilot", [subagent, hold]).wait_at(hold)
    assert lab.box.git(lab.repo, "status", "--porcelain") == "A  new"
    assert lab.names_in() == ["copilot"]
