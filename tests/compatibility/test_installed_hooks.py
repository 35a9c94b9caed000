"""Hooks that a release installed, and that the current code brings up to date."""

import json

import pytest

from tests.agents.recorded_session import RecordedSession
from tests.support.doctor import findings
from tests.support.sandbox import write

EDITS = "Write|Edit|MultiEdit|NotebookEdit"
ADDED = {
    "claude": {
        "PreToolUse": [EDITS],
        "PostToolUse": [f"Bash|{EDITS}", "AskUserQuestion|ExitPlanMode|Web.*|mcp__.*"],
        "PostToolUseFailure": [f"Bash|{EDITS}"],
        **{
            each: [None]
            for each in ("UserPromptSubmit", "PermissionRequest", "Stop", "StopFailure")
        },
    },
    "codex": {
        "PreToolUse": ["apply_patch", "request_user_input"],
        "PostToolUse": ["Bash|apply_patch", "request_user_input|mcp__.*"],
        **{each: [None] for each in ("UserPromptSubmit", "PermissionRequest", "Stop", "Interrupt")},
    },
    "gemini": {
        "BeforeTool": ["write_file|replace"],
        "AfterTool": ["run_shell_command|write_file|replace"],
        **{each: [None] for each in ("BeforeAgent", "Notification", "AfterAgent")},
    },
    "cursor": {
        each: [None]
        for each in ("afterShellExecution", "afterFileEdit", "beforeSubmitPrompt", "stop")
    },
}


@pytest.mark.parametrize("agent", ADDED)
def test_the_new_events_go_after_every_entry_that_is_there(box, release, agent):
    file = release.install_hooks(box, agent)
    settings = json.loads(file.read_text())
    for entries in settings["hooks"].values():
        entries.append({"hooks": [{"type": "command", "command": "mine"}]})
    write(file, json.dumps(settings, indent=2))

    assert box.ctl(box.home, "install", agent).status == 0
    added = {}
    for event, entries in json.loads(file.read_text())["hooks"].items():
        old = settings["hooks"].get(event, [])
        assert entries[: len(old)] == old
        if new := entries[len(old) :]:
            added[event] = [entry.get("matcher") for entry in new]
    assert added == ADDED[agent]


@pytest.mark.parametrize("words", [*ADDED, "claude --worktrees"])
def test_doctor_names_the_new_events_and_the_command_that_adds_them(box, repo, release, words):
    def lacking():
        found = findings(box.ctl(repo, "doctor", "--json"), "hooks")
        return [each for each in found if "lack the events" in each["detail"]]

    file = release.install_hooks(box, *words.split())
    of_work, of_states = lacking()
    assert all(each in of_work["detail"] + of_states["detail"] for each in ADDED[words.split()[0]])
    assert "the state of a session may be unknown" in of_states["detail"]
    assert of_work["fix"] == of_states["fix"] == f"worktreectl install {words}"

    assert box.run(*of_work["fix"].split()).stderr == ""
    assert lacking() == []
    assert ("WorktreeCreate" in file.read_text()) == ("--worktrees" in words)


@pytest.mark.parametrize("agent", ["claude", "codex", "gemini"])
def test_hooks_that_report_no_turns_leave_the_state_unknown(box, repo, release, agent):
    release.install_hooks(box, agent)
    session = RecordedSession(box, repo, agent)
    assert session.state == "unknown"
    session.send("before shell")
    assert session.state == "unknown"
    if agent == "claude":
        session.set_status("busy")
        assert session.state == "working"
        session.log("answer")
        session.set_status("idle")
        assert session.state == "done"


def test_dropping_the_worktree_hooks_is_announced(box, release):
    file = release.install_hooks(box, "claude", "--worktrees")
    for flags in (["--dry-run"], []):
        assert "install claude --worktrees" in box.ctl(box.home, "install", "claude", *flags).stderr
    assert "WorktreeCreate" not in file.read_text()
