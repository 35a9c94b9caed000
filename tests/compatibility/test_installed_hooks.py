"""Hooks that a release installed, and that the current code brings up to date."""

import json

import pytest

from tests.support.sandbox import BIN, write

FILES = {
    "claude": ".claude/settings.json",
    "codex": ".codex/hooks.json",
    "gemini": ".gemini/settings.json",
    "cursor": ".cursor/hooks.json",
}
EDITS = "Write|Edit|MultiEdit|NotebookEdit"
ADDED = {
    "claude": {
        "PreToolUse": [EDITS],
        "PostToolUse": [f"Bash|{EDITS}"],
        "PostToolUseFailure": [f"Bash|{EDITS}"],
    },
    "codex": {"PreToolUse": ["apply_patch"], "PostToolUse": ["Bash|apply_patch"]},
    "gemini": {
        "BeforeTool": ["write_file|replace"],
        "AfterTool": ["run_shell_command|write_file|replace"],
    },
    "cursor": {"afterShellExecution": [None], "afterFileEdit": [None]},
}


def install_with(release, box, agent, *flags):
    """The settings file, as if the current code had since replaced the release in its folder."""
    release.ctl(box, box.home, "install", agent, *flags)
    file = box.home / FILES[agent]
    return write(file, file.read_text().replace(str(release.bin), str(BIN)))


@pytest.mark.parametrize("agent", FILES)
def test_the_new_events_go_after_every_entry_that_is_there(box, release, agent):
    file = install_with(release, box, agent)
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
