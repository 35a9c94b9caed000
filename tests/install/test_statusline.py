"""`install claude --statusline`, and its removal."""

import json

import pytest

from tests.support.sandbox import BIN, write


@pytest.fixture
def settings(box):
    return box.home / ".claude/settings.json"


def status_line(settings):
    return json.loads(settings.read_text()).get("statusLine")


def test_the_installed_command_shows_the_line_and_uninstall_restores_the_file(box, repo, settings):
    original = write(settings, '{"model":   "x"}').read_text()
    box.ctl(repo, "install", "claude")
    assert status_line(settings) is None
    ran = box.ctl(repo, "install", "claude", "--statusline")
    assert (ran.status, ran.stderr) == (0, "")
    box.serve()
    session = json.dumps({"workspace": {"current_dir": str(repo)}})
    assert box.run("sh", "-c", status_line(settings)["command"], stdin=session).stdout[:4] == "main"
    box.ctl(repo, "uninstall", "claude")
    assert settings.read_text() == original


def test_a_later_install_keeps_the_line_with_its_options_and_corrects_its_path(box, settings):
    arguments = "statusline --claude --format '{id}'"
    entry = {"type": "command", "command": f"/old/worktreectl {arguments}", "padding": 1}
    write(settings, json.dumps({"statusLine": entry}))
    box.ctl(box.home, "install", "claude")
    assert status_line(settings) == entry | {"command": f"{BIN}/worktreectl {arguments}"}


def test_uninstall_takes_the_line_out_of_settings_that_changed_since(box, settings):
    box.ctl(box.home, "install", "claude", "--statusline")
    write(settings, json.dumps(json.loads(settings.read_text()) | {"model": "x"}))
    box.ctl(box.home, "uninstall", "claude")
    assert json.loads(settings.read_text()) == {"model": "x"}


@pytest.mark.parametrize(
    "theirs",
    [
        {"type": "command", "command": "~/line.sh"},
        {"type": "command", "command": "worktreectl statusline --claude | my-filter"},
        {"type": "command", "command": ""},
        "nonsense",
    ],
)
def test_another_line_is_neither_replaced_nor_removed(box, settings, theirs):
    write(settings, json.dumps({"statusLine": theirs}))
    ran = box.ctl(box.home, "install", "claude", "--statusline")
    assert (ran.status, "already has a status line, which was kept" in ran.stderr) == (0, True)
    assert status_line(settings) == theirs
    write(settings, json.dumps(json.loads(settings.read_text()) | {"model": "x"}))
    box.ctl(box.home, "uninstall", "claude")
    assert json.loads(settings.read_text()) == {"statusLine": theirs, "model": "x"}


def test_the_option_is_only_for_claude(box):
    ran = box.ctl(box.home, "install", "codex", "--statusline")
    assert (ran.status, "only for claude" in ran.stderr) == (2, True)
    assert not (box.home / ".codex").exists()
