"""What `doctor` says about hooks. tests/real_agents checks the same against the agents."""

import json

import pytest

from tests.support.doctor import findings, hook_warnings
from tests.support.hooks import event, send
from tests.support.sandbox import BIN, write


def doctor(box, cwd, env=None):
    ran = box.ctl(cwd, "doctor", "--json", env=env)
    assert ran.status == 0
    return ran


def test_a_program_that_has_gone_is_named_and_install_corrects_it(box, repo):
    (link := box.root / "old place/worktreectl").parent.mkdir()
    link.symlink_to(BIN / "worktreectl")
    box.run(link, "install", "claude", "--worktrees")
    assert hook_warnings(doctor(box, repo)) == []

    link.unlink()
    (found,) = findings(doctor(box, repo), "hooks")
    assert f"run {link}, which is missing" in found["detail"]
    assert found["fix"] == "worktreectl install claude --worktrees"
    box.run(*found["fix"].split())
    assert hook_warnings(doctor(box, repo)) == []


def test_hooks_written_by_hand_count_if_they_cover_every_event(box, repo):
    events = "SessionStart SessionEnd SubagentStart SubagentStop PreToolUse PostToolUse".split()
    events += "UserPromptSubmit PermissionRequest Stop StopFailure Interrupt".split()
    entry = {"matcher": "*", "hooks": [{"command": "nice worktreectl hook claude"}]}
    file = repo / ".claude/settings.local.json"
    write(file, json.dumps({"hooks": {name: [entry] for name in events}}))
    (found,) = findings(doctor(box, repo), "hooks")
    assert "lack the events PostToolUseFailure," in found["detail"]
    assert str(file) in found["fix"]


@pytest.mark.parametrize(
    ("rules", "env", "is_trusted"),
    [
        ({}, {}, False),
        ({"": "TRUST_FOLDER"}, {}, True),
        ({"sibling": "TRUST_PARENT"}, {}, True),
        ({"rep": "TRUST_FOLDER"}, {}, False),
        ({"": "TRUST_FOLDER", "repo": "DO_NOT_TRUST"}, {}, False),
        ({}, {"GEMINI_CLI_TRUST_WORKSPACE": "true"}, True),
        ({"": "TRUST_FOLDER"}, {"GEMINI_CLI_TRUST_WORKSPACE": "false"}, False),
    ],
)
def test_geminis_rules_for_trusting_a_folder(box, repo, rules, env, is_trusted):
    box.ctl(repo, "install", "gemini")
    rules = {str(box.root / folder): level for folder, level in rules.items()}
    write(box.home / ".gemini/trustedFolders.json", json.dumps(rules))
    untrusted = f"gemini does not trust {repo}, so it runs no hooks there"
    assert hook_warnings(doctor(box, repo, env)) == ([] if is_trusted else [untrusted])


def test_our_hook_in_geminis_list_of_disabled_hooks(box, repo):
    disabled = {"hooksConfig": {"disabled": [f"{BIN}/worktreectl hook gemini"]}}
    write(box.home / ".gemini/settings.json", json.dumps(disabled))
    box.ctl(repo, "install", "gemini")
    (warning,) = hook_warnings(doctor(box, repo, {"GEMINI_CLI_TRUST_WORKSPACE": "true"}))
    assert "hooksConfig.disabled" in warning


@pytest.mark.parametrize(
    ("agent", "file", "text"),
    [
        ("codex", ".codex/config.toml", "[hooks"),
        ("gemini", ".gemini/trustedFolders.json", "[]"),
        ("claude", ".claude/plugins/installed_plugins.json", "\udcff"),
    ],
)
def test_a_broken_file_of_the_agents_is_named(box, repo, agent, file, text):
    box.ctl(repo, "install", agent)
    write(box.home / file, text)
    (warning,) = hook_warnings(doctor(box, repo))
    assert file in warning


def test_a_broken_file_of_an_agent_says_nothing_about_the_others(box, repo):
    box.ctl(repo, "install", "claude")
    write(box.home / ".codex/config.toml", "[hooks")
    assert findings(doctor(box, repo), "hooks")[-1]["detail"] == "installed for claude"


def test_each_running_agent_that_has_sent_no_event_is_named(box, repo):
    heard, *silent = (box.stand_in(repo, name) for name in ("claude", "claude", "codex", "aider"))
    send(box, heard, event("SessionStart", repo))
    found = sorted(findings(doctor(box, repo), "agents"), key=lambda each: each["detail"])
    aider, claude, codex = found
    assert f"(pid {silent[0].pid}) in {repo} has sent no hook event" in claude["detail"]
    assert "normal before its first prompt" in codex["detail"]
    assert "has no hooks for aider" in aider["detail"]
    assert [each["status"] for each in found] == ["note", "warn", "note"]


def test_doctor_answers_in_a_folder_that_has_been_deleted(box):
    box.ctl(box.home, "install", "claude")
    ran = box.run("sh", "-c", "mkdir x; cd x; rmdir ../x; worktreectl doctor --json", check=False)
    assert findings(ran, "hooks")[0]["detail"] == "installed for claude"


@pytest.mark.parametrize(
    ("watcher", "warned"), [("fsmonitor", []), ("watchfiles", ["watches", "cache"])]
)
def test_without_inotify_it_warns_only_if_there_is_no_cache(box, new_git, repo, watcher, warned):
    box.env |= {"WORKTREED_SYSTEM": "portable", "WORKTREED_WATCHER": watcher}
    box.serve()
    checks = doctor(box, repo).json["checks"]
    assert [check["name"] for check in checks if check["status"] == "warn"] == warned
