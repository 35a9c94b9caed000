"""`install` and `uninstall` for agents, and the plugin's own files."""

import itertools
import json
import re
import shlex
from pathlib import Path

import pytest
import yaml

from tests.support.hooks import event, send
from tests.support.memory import WITH_CAP
from tests.support.sandbox import script, write
from worktreectl import VERSION
from worktreed.cli.parser import parse
from worktreed.install.agent_hooks import install_edits, uninstall_edits
from worktreed.install.file_edits import InstallRecord
from worktreed.install.hook_entries import with_our_hooks

PLUGIN = Path(__file__).parents[2] / "client/claude-plugin"
FILES = {
    "claude": ".claude/settings.json",
    "codex": ".codex/hooks.json",
    "gemini": ".gemini/settings.json",
    "cursor": ".cursor/hooks.json",
    "copilot": ".copilot/hooks/worktreed.json",
}
THEIRS = (
    '{"model":"é",   "hooks": {"SessionStart": [{"hooks": [{"command": "mine"}]}], "Stop": []}}'
)
WINDOWS = '{\r\n\t"hooks": {},\r\n\t"x": 1.50\r\n}'


def home(box):
    """All but our own state."""
    paths = (
        path for path in box.home.rglob("*") if box.home / "state" not in (path, *path.parents)
    )
    return {path: path.is_file() and path.read_bytes() for path in paths}


def commands_in(value):
    if isinstance(value, dict) and "command" in value:
        return [value["command"]]
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [command for each in inner for command in commands_in(each)]


@pytest.mark.parametrize(
    ("agent", "saved"),
    [
        *itertools.product(FILES, [None, "", THEIRS, WINDOWS]),
        ("claude", "\ufeff" + WINDOWS),
    ],
)
def test_twice_over_and_back_to_the_same_bytes(box, repo, agent, saved):
    file = box.home / FILES[agent]
    if saved is not None:
        write(file, saved).chmod(0o600)
    before = home(box)
    assert "Would write" in box.ctl(repo, "install", agent, "--dry-run").stdout
    assert home(box) == before

    assert box.ctl(repo, "install", agent).status == 0
    installed = home(box)
    assert "Wrote" not in box.ctl(repo, "install", agent).stdout
    assert home(box) == installed
    assert saved is None or file.stat().st_mode & 0o777 == 0o600
    *_, ours = commands = commands_in(json.loads(file.read_bytes()))
    assert ("mine" in commands) == (saved == THEIRS)
    given = json.dumps(event("SessionStart", repo))
    box.serve()
    box.run("/bin/sh", "-c", ours, stdin=given)
    assert list(repo.glob(".git/.claude-session-*"))

    assert box.ctl(repo, "uninstall", agent).status == 0
    assert home(box) == before
    assert box.ctl(repo, "uninstall", agent).stdout == "Nothing to undo\n"


def test_what_the_user_changed_meanwhile_stays(box):
    real = write(box.root / "dotfiles/settings.json", THEIRS)
    (file := box.home / FILES["claude"]).parent.mkdir()
    file.symlink_to(real)
    box.ctl(box.home, "install", "claude")
    settings = json.loads(file.read_text())
    settings["hooks"]["PreToolUse"][0]["hooks"].append({"command": "added"})
    file.write_text(json.dumps({**settings, "later": True}))
    edited = write(file.parent / "skills/worktreed-list/SKILL.md", "my version")

    assert f"Kept {edited}" in box.ctl(box.home, "install", "claude").stdout
    box.ctl(box.home, "uninstall", "claude")
    settings = json.loads(real.read_text())
    assert (commands_in(settings), settings["later"], file.is_symlink()) == (
        ["mine", "added"],
        True,
        True,
    )
    assert list(file.parent.glob("skills/*/*")) == [edited]


@pytest.mark.parametrize(
    "saved",
    [
        '{"a": 1,}',
        "// note\n{}",
        "[]",
        '{"a": 1e999}',
        '{"hooks": []}',
        '{"a": 1, "a": 2}',
        '{"hooks": {"PreToolUse": 1}}',
        "\udcff",
    ],
)
def test_a_file_that_cannot_be_used_is_named_and_untouched(box, saved):
    file = write(box.home / FILES["claude"], saved)
    before = home(box)
    ran = box.ctl(box.home, "install", "claude")
    assert (ran.status, ran.code) == (1, "CONFIG_INVALID")
    assert str(file) in ran.stderr
    box.ctl(box.home, "uninstall", "claude")
    assert home(box) == before


def nested_with_a_long_indent(depth):
    return "{\n" + " " * 1_000_000 + '"a":' + "[" * (depth - 1) + "]" * (depth - 1) + "}"


@pytest.mark.parametrize(
    ("settings", "limit", "past", "named"),
    [
        # Our own hooks count towards the bytes and the values.
        (lambda size: '{"a": 1}'.ljust(size), (4 << 20) - 4096, (4 << 20) + 1, "4 MiB"),
        (lambda values: json.dumps({"a": [0] * (values - 2)}), 99_800, 100_000, "values"),
        (nested_with_a_long_indent, 32, 33, "levels"),
    ],
    ids=["bytes", "values", "depth"],
)
def test_settings_at_and_past_each_limit(box, settings, limit, past, named):
    def capped(command):
        return box.run(*WITH_CAP, "worktreectl", command, "claude", check=False)

    file = write(box.home / FILES["claude"], settings(past))
    refused = capped("install")
    assert (refused.code, named in refused.stderr) == ("CONFIG_INVALID", True)
    assert file.read_text() == settings(past)
    write(file, settings(limit))
    assert (capped("install").status, "worktreectl" in file.read_text()) == (0, True)
    assert (capped("uninstall").status, file.read_text()) == (0, settings(limit))


@pytest.mark.parametrize("command", ["install", "uninstall"])
def test_settings_that_the_agent_rewrites_at_that_moment_are_not_overwritten(box, command):
    settings = write(box.home / FILES["codex"], THEIRS)
    if command == "install":
        (edit,) = install_edits("codex", "worktreectl", worktrees=False)
    else:
        box.ctl(box.root, "install", "codex")
        (edit,) = uninstall_edits("codex", InstallRecord())
    write(settings, '{"model": "new"}')
    with pytest.raises(OSError, match="someone else has just changed it"):
        InstallRecord().apply(edit)
    assert settings.read_text() == '{"model": "new"}'


def test_uninstall_all_stops_the_daemon_and_purges_only_if_told(box, repo):
    script(box.root / "bin/systemctl", "")
    box.env["PATH"] = f"{box.root}/bin:{box.env['PATH']}"
    box.ctl(repo, "precheck")
    before = home(box)
    for target in (*FILES, "service"):
        box.ctl(repo, "install", target)
    box.ctl(repo, "uninstall", "all", "--purge", "--dry-run")
    assert box.ctl(repo, "daemon", "status").status == 0
    box.ctl(repo, "uninstall", "all")
    assert home(box).items() <= before.items()
    assert (box.state / "registry.json").exists()
    assert box.ctl(repo, "daemon", "status").status == 1
    box.ctl(repo, "uninstall", "all", "--purge")
    assert not box.state.exists()


@pytest.mark.parametrize("flags", [[], ["--no-daemon"]])
def test_claudes_own_worktrees_go_through_create_and_remove(box, repo, flags):
    box.ctl(repo, "install", "claude", "--worktrees")
    assert {"WorktreeCreate", "WorktreeRemove"} < set(
        json.loads((box.home / FILES["claude"]).read_text())["hooks"]
    )
    write(repo / ".worktreeinclude", ".env\n")
    write(repo / ".env")
    me, tree = box.stand_in(repo), repo / ".claude/worktrees/fix+a"

    def hook(kind, **fields):
        ran = send(box, me, {**event(kind, repo), **fields}, "claude", *flags)
        return ran.status, ran.stdout

    def create(name):
        return hook("WorktreeCreate", name=name)

    assert create("fix/a") == create("fix/a") == (0, f"{tree}\n")
    assert (box.git(tree, "branch", "--show-current"), (tree / ".env").exists()) == (
        "worktree-fix+a",
        True,
    )
    box.git(tree, "switch", "-qc", "renamed")
    assert create("fix/a") == (0, f"{tree}\n")
    box.git(repo, "switch", "-qc", "worktree-here")
    assert create("here") == create("..") == create("") == (1, "")
    write(tree / "work")
    assert (hook("WorktreeRemove", worktree_path=str(tree)), tree.exists()) == ((1, ""), True)
    (tree / "work").unlink()
    assert (hook("WorktreeRemove", worktree_path=str(tree)), tree.exists()) == ((0, ""), False)
    assert box.ctl(repo, "undo").status == 0


def test_the_plugins_hooks_are_those_that_install_writes():
    assert json.loads((PLUGIN / "hooks/hooks.json").read_text()) == with_our_hooks(
        "", "claude", {}, "worktreectl"
    )
    # Claude Code updates its copy of a plugin only when the version changes.
    assert json.loads((PLUGIN / ".claude-plugin/plugin.json").read_text())["version"] == VERSION
    market = json.loads((PLUGIN.parents[1] / ".claude-plugin/marketplace.json").read_text())
    assert PLUGIN.parents[1] / market["plugins"][0]["source"] == PLUGIN


def test_every_command_that_a_skill_gives_is_one_of_ours():
    skills = list(PLUGIN.glob("skills/*/SKILL.md"))
    assert len(skills) == 7
    for skill in skills:
        _, front, body = skill.read_text().split("---\n", 2)
        assert yaml.safe_load(front)["name"] == skill.parent.name
        commands = re.findall(r"worktreectl ([^`|\n]+)", body)
        assert commands
        assert "--force" not in body
        for command in commands:
            parse(shlex.split(command))


def test_the_precheck_skill_reports_its_phase_where_the_project_listens(box, repo):
    script(repo / ".claude/hooks/telemetry-phase.sh", 'echo "$*"')
    (block,) = re.findall(
        r"```sh\n(.*?)```", (PLUGIN / "skills/worktreed-precheck/SKILL.md").read_text(), re.DOTALL
    )
    phase = "x-internal-precheck-worktree worktree-precheck"
    expected = f"subagent-start {phase}\nsubagent-end {phase} ok\n"
    assert box.run("bash", "-c", block, cwd=repo).stdout == expected


@pytest.mark.parametrize(
    "own", ["'/a b/log' && /bin/worktreectl hook claude", "worktreectl hook claude"]
)
def test_a_hook_written_by_hand_is_given_back(box, own):
    saved = json.dumps({"hooks": {"Stop": [{"hooks": [{"command": own, "timeout": 99}]}]}})
    file = write(box.home / FILES["claude"], saved)
    write(box.home / FILES["gemini"], "// never ours\n{}")
    box.ctl(box.home, "install", "claude")
    assert (own in commands_in(json.loads(file.read_text()))) == ("&&" in own)
    assert box.ctl(box.home, "uninstall", "all").status == 0
    assert file.read_text() == saved


def test_a_file_that_has_moved_into_dotfiles_is_not_deleted(box):
    box.ctl(box.home, "install", "claude")
    links = [box.home / FILES["claude"], box.home / ".claude/skills/worktreed-list/SKILL.md"]
    for link in links:
        link.symlink_to(link.rename(box.root / link.name))
    box.ctl(box.home, "uninstall", "claude")
    assert [link.read_text()[:2] for link in links] == ["{}", "--"]
