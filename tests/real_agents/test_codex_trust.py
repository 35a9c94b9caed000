"""`install`, `uninstall` and `doctor`, against what Codex itself says of each hook's trust."""

import json

import pytest

from tests.compatibility.conftest import release  # noqa: F401
from tests.support.doctor import hook_warnings
from tests.support.sandbox import write

MINE = {"type": "command", "command": "mine"}


def change_hooks(lab, change):
    file = lab.home / ".codex/hooks.json"
    settings = json.loads(file.read_text())
    change(settings["hooks"])
    write(file, json.dumps(settings, indent=2))


def trust_of_mine(lab):
    return [hook["trustStatus"] for hook in lab.codex_hooks() if hook["command"] == "mine"]


def statuses(lab):
    return {hook["trustStatus"] for hook in lab.codex_hooks()}


def warnings(lab):
    return hook_warnings(lab.ctl("doctor", "--json"))


def test_doctor_follows_each_change_of_trust(lab):
    lab.install("codex", trust=False)
    assert statuses(lab) == {"untrusted"}
    assert warnings(lab) == ["codex skips hooks that are not trusted yet: all of them"]

    lab.trust_codex_hooks()
    assert (statuses(lab), warnings(lab)) == ({"trusted"}, [])

    change_hooks(lab, lambda hooks: hooks["PreToolUse"][0]["hooks"][0].update(timeout=11))
    config = lab.agents["codex"].config_file
    write(
        config, config.read_text().replace('session_end:0:0"]', 'session_end:0:0"]\nenabled=false')
    )
    listed = lab.codex_hooks()
    assert [hook["matcher"] for hook in listed if hook["trustStatus"] == "modified"] == ["Bash"]
    assert [hook["eventName"] for hook in listed if not hook["enabled"]] == ["sessionEnd"]
    assert warnings(lab) == [
        "codex skips hooks that have changed since they were trusted: PreToolUse for Bash",
        "codex skips hooks that are turned off: SessionEnd",
    ]

    lab.agents["codex"].add_table("[features]", "hooks = false")
    assert lab.codex_hooks() == []
    assert "features.hooks is false" in warnings(lab)[0]


@pytest.mark.parametrize("variable", [False, True])
def test_trust_is_found_for_adjusted_hooks_in_a_linked_folder(lab, variable):
    lab.install("codex", trust=False)

    def adjust(hooks):
        hooks["SessionEnd"][0]["hooks"][0]["timeout"] = 30
        hooks["Interrupt"][0]["hooks"][0]["timeout"] = 30
        hooks["SessionStart"][0]["matcher"] = ""
        hooks["SubagentStart"][0]["hooks"][0].update(statusMessage="prüft\n", timeout=0)
        del hooks["SubagentStop"][0]["hooks"][0]["timeout"]

    change_hooks(lab, adjust)
    (link := lab.home / ".codex").symlink_to(link.rename(lab.home / "dotfiles"))
    if variable:
        lab.env["CODEX_HOME"] = str(link)
    lab.trust_codex_hooks()
    assert (statuses(lab), warnings(lab)) == ({"trusted"}, [])


def test_a_projects_hooks_need_the_project_to_be_trusted(lab):
    lab.install("codex", trust=False)
    write(lab.repo / ".codex/hooks.json", (lab.home / ".codex/hooks.json").read_text())
    lab.ctl("uninstall", "codex")
    lab.box.commit(lab.repo, ".codex/hooks.json", (lab.repo / ".codex/hooks.json").read_text())
    lab.trust_codex_hooks()
    assert (statuses(lab), warnings(lab)) == ({"trusted"}, [])
    lab.repo = lab.box.worktree(lab.repo)
    assert (statuses(lab), warnings(lab)) == ({"trusted"}, [])

    config = lab.agents["codex"].config_file
    write(config, config.read_text().replace('"trusted"', '"untrusted"'))
    assert lab.codex_hooks() == []
    assert "ignores the project's hooks" in warnings(lab)[0]


def test_an_upgrade_leaves_the_guard_and_the_users_hooks_trusted(lab, release):  # noqa: F811
    release.install_hooks(lab.box, "codex")
    change_hooks(lab, lambda hooks: hooks["PreToolUse"].append({"hooks": [MINE]}))
    lab.trust_codex_hooks()
    before = {hook["key"] for hook in lab.codex_hooks()}

    lab.install("codex", trust=False)
    assert {hook["key"] for hook in lab.codex_hooks() if hook["trustStatus"] == "trusted"} == before
    assert warnings(lab) == [
        "codex skips hooks that are not trusted yet: "
        "PreToolUse for apply_patch, PreToolUse for request_user_input, "
        "PostToolUse for Bash|apply_patch, PostToolUse for request_user_input|mcp__.*, "
        "UserPromptSubmit, PermissionRequest, Stop, Interrupt"
    ]


def test_the_users_hooks_after_ours_stay_trusted(lab):
    lab.install("codex", trust=False)
    change_hooks(lab, lambda hooks: [each.append({"hooks": [MINE]}) for each in hooks.values()])
    lab.trust_codex_hooks()
    for command in ("install", "uninstall", "install"):
        ran = lab.ctl(command, "codex")
        assert (ran.status, ran.stderr) == (0, "")
        listed = lab.codex_hooks()
        assert [hook["trustStatus"] for hook in listed] == ["trusted"] * len(listed)
        assert len(listed) == (10 if command == "uninstall" else 23)


def test_a_hook_that_cannot_keep_its_position_is_named(lab):
    lab.install("codex", trust=False)
    change_hooks(lab, lambda hooks: hooks["PreToolUse"][0]["hooks"].append(MINE))
    lab.trust_codex_hooks()
    assert (lab.ctl("install", "codex").stderr, trust_of_mine(lab)) == ("", ["trusted"])

    said = lab.ctl("uninstall", "codex").stderr
    assert "your PreToolUse hook `mine` cannot keep its position" in said
    assert "run /hooks in codex" in said
    assert trust_of_mine(lab) == ["modified"]
