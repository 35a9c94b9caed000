"""Who counts as a coworker, and how claims follow sessions."""

import shlex

import pytest

from tests.support.disks import ON_EXFAT, link_if_the_disk_can
from tests.support.hooks import ask, event, send
from tests.support.sandbox import damage_database, write
from tests.support.users import needs_program


@pytest.fixture
def me(box, repo):
    write(repo / "f", "edited\n")
    return box.stand_in(repo)


def claimants(box, tree):
    git_dir = tree / box.git(tree, "rev-parse", "--git-dir")
    return [int(path.name.rpartition("-")[2]) for path in git_dir.glob(".claude-session-*")]


@pytest.mark.parametrize("flags", [[], ["--no-daemon"]], ids=["daemon", "in-process"])
def test_a_wipe_is_denied_and_if_run_anyway_is_undone_byte_for_byte(box, repo, flags):
    writer, wiper = box.stand_in(repo), box.stand_in(repo, "codex")
    box.commit(repo, ".gitattributes", "* text=auto\n")
    work = {
        "f": b"changed\r\nwith mixed\nendings",
        "new/deep/binary": bytes(range(256)) * 100,
        "empty": b"",
        "odd -name" if ON_EXFAT else "odd \udcff\n-name": b"x",
        "staged": b"staged\n",
    }
    for name, content in work.items():
        write(repo / name, "").write_bytes(content)
    (repo / "staged").chmod(0o750)
    link_if_the_disk_can(repo / "link", "../nowhere")
    box.git(repo, "add", "staged")
    before = box.git(repo, "ls-files", "-o"), box.git(repo, "count-objects")

    wipe = "git reset --hard && git clean -fd"
    decision, why = ask(box, wiper, wipe, repo, "codex", *flags)
    assert decision == "deny"
    assert f"claude (pid {writer.pid})" in why
    assert "worktreectl create" in why
    assert (box.git(repo, "ls-files", "-o"), box.git(repo, "count-objects")) == before

    wiper.tell(f"({wipe}) >/dev/null; echo done")
    assert box.git(repo, "status", "--porcelain") == ""
    assert len(writer.ctl("verdict", *flags).values("LOST_FILE")) == len(work) + 1
    assert box.ctl(repo, "rescue", "restore", ".", *flags).status == 0
    assert {name: (repo / name).read_bytes() for name in work} == work
    if not ON_EXFAT:
        assert (repo / "staged").stat().st_mode & 0o777 == 0o750
        assert str((repo / "link").readlink()) == "../nowhere"
    assert writer.ctl("verdict", *flags).values("LOST_FILE") == []


@pytest.mark.parametrize(
    "command",
    ["git checkout .", "rm -rf f", 'git -C "$DIR" stash', "echo > f", "cp .gitignore f", "mv f g"],
)
def test_alone_it_raises_no_objection_but_takes_a_snapshot_first(box, repo, me, command):
    assert ask(box, me, command, repo, "claude", "--no-daemon") == ("none", "")
    box.git(repo, "checkout", ".")
    assert box.ctl(repo, "rescue", "show", "f", "--no-daemon").stdout == "edited\n"


def test_with_nothing_uncommitted_only_a_move_of_head_is_denied(box, repo):
    me, _ = box.stand_in(repo), box.stand_in(repo, "codex")
    for command in (
        "git reset --hard",
        "git stash",
        "git clean -fdx",
        "git add -A",
        "git commit -am x",
    ):
        assert ask(box, me, command, repo) == ("none", "")
    decision, why = ask(box, me, "git switch -c x", repo)
    assert decision == "deny"
    safe_way = shlex.split(why.split("`")[3])
    assert box.ctl(repo, *safe_way[1:]).status == 0


def test_an_agent_elsewhere_or_gone_does_not_count(box, repo, me):
    box.stand_in(box.worktree(repo, "repo/.claude/worktrees/nested"), "codex")
    gone = box.stand_in(repo, "codex")
    gone.ctl("claim")
    assert ask(box, me, "git stash", repo)[0] == "deny"
    gone.kill()
    assert ask(box, me, "git stash", repo)[0] == "none"


def test_an_agent_that_an_editor_hosts_is_known_by_its_claim(box, repo, me):
    editor = box.stand_in(box.home, "editor")
    send(box, editor, event("SessionStart", repo))
    assert claimants(box, repo) == [editor.pid]
    assert f"(pid {editor.pid})" in ask(box, me, "git stash", repo)[1]
    me.kill()
    assert ask(box, editor, "git stash", repo)[0] == "none"


def test_a_double_force_clean_reaches_nested_worktrees(box, repo):
    me = box.stand_in(repo)
    nested = box.ctl(repo, "create", "nested").stdout.strip()
    box.stand_in(nested, "codex")
    assert ask(box, me, "git clean -fdx", repo)[0] == "none"
    assert ask(box, me, "git clean -ffd", repo)[0] == "none"
    assert f"would delete the worktree {nested}" in ask(box, me, "git clean -ffdx", repo)[1]


def test_anothers_stash_is_guarded_with_nobody_about(box, repo):
    tree = box.worktree(repo)
    write(repo / "f", "theirs\n")
    box.git(repo, "stash")
    me = box.stand_in(tree)
    assert (
        f"made on main, the branch of {repo}" in ask(box, me, "git stash; git stash pop", tree)[1]
    )
    write(tree / "f", "mine\n")
    assert ask(box, me, "git stash; git stash pop", tree)[0] == "none"
    assert ask(box, me, "git stash; git stash pop; git stash pop", tree)[0] == "deny"
    assert ask(box, me, "git stash pop", repo)[0] == "none"


def test_abandoning_a_paused_merge_is_denied(box, repo):
    box.commit(box.worktree(repo), "f", "theirs\n")
    box.commit(repo, "f", "ours\n")
    box.git(repo, "merge", "w", check=False)
    me, _ = box.stand_in(repo), box.stand_in(repo, "codex")
    assert ask(box, me, "git merge --abort", repo)[0] == "deny"
    assert ask(box, me, "git add f && git merge --continue", repo)[0] == "none"
    box.git(repo, "add", "f")
    assert ask(box, me, "git commit --no-edit", repo)[0] == "none"


def test_a_parent_is_warned_and_a_subagent_or_another_session_is_denied(box, repo, me):
    send(box, me, event("SessionStart", repo))
    started = send(box, me, event("SubagentStart", repo, agent_id="a1"))
    assert started.json["hookSpecificOutput"]["hookEventName"] == "SubagentStart"
    assert ask(box, me, "git stash", repo, agent_id="a1")[0] == "deny"
    assert ask(box, me, "git stash", repo)[0] == "warn"
    assert send(box, me, event("SubagentStop", repo, agent_id="a1")).stdout == ""
    assert (ask(box, me, "git stash", repo)[0], claimants(box, repo)) == ("none", [me.pid])

    assert ask(box, me, "git stash", repo, session="s2")[0] == "deny"
    send(box, me, event("SessionEnd", repo))
    assert (ask(box, me, "git stash", repo, session="s2")[0], claimants(box, repo)) == (
        "none",
        [me.pid],
    )


def test_a_session_is_protected_from_its_sibling_even_after_their_claim_was_released(box, repo):
    write(repo / "f", "edited\n")
    host = box.stand_in(box.home)
    for session in ("s1", "s2"):
        send(box, host, event("SessionStart", repo, session))
    box.ctl(repo, "release", "--pid", str(host.pid))
    assert claimants(box, repo) == []
    assert ask(box, host, "git reset --hard", repo, session="s2")[0] == "deny"


def test_an_invalid_agent_setting_is_reported_once(box, repo, me):
    box.git(repo, "config", "worktreed.agent", "name=")
    action, message = ask(box, me, "git stash", repo)
    assert (action, message.count("worktreed.agent is set to")) == ("warn", 1)


@needs_program("task")
def test_a_taskwarrior_claim_brings_only_a_warning(box, repo, me):
    write(box.home / ".taskrc", "uda.agent.type=string\n")
    box.run("task", "add", "work", "project:repo", "agent:claude-s1")
    box.run("task", "1", "start")
    assert ask(box, me, "git stash", repo)[0] == "none"
    box.run("task", "1", "modify", "agent:other")
    assert ask(box, me, "git stash", repo)[0] == "warn"


def test_a_start_that_recurs_keeps_the_baseline(box, repo, me):
    send(box, me, event("SessionStart", repo))
    write(repo / "planted")
    send(box, me, event("SessionStart", repo, source="compact"))
    assert me.ctl("verdict").verdict == "drift_detected"


def test_a_full_or_broken_store_blocks_nothing_and_hides_no_denial(box, repo, me):
    box.git(repo, "config", "worktreed.snapshotTotalSize", "0")
    decision, why = ask(box, me, "git reset --hard", repo)
    assert decision == "warn"
    assert "f not saved (the store is at worktreed.snapshotTotalSize)" in why
    damage_database(box.state / "snapshots/index.db")
    write(repo / "f", "again\n")
    decision, why = ask(box, me, "git reset --hard", repo)
    assert decision == "warn"
    assert "the snapshot store was damaged" in why
    box.stand_in(repo, "codex")
    assert ask(box, me, "git reset --hard", repo)[0] == "deny"
    assert me.ctl("verdict").verdict == "coworker_detected"
    assert "was damaged" in box.ctl(repo, "rescue", "list").stderr


def test_an_rm_has_the_worktree_that_it_reaches_saved(box, repo, me):
    write(box.worktree(repo) / "new", "saved")
    ask(box, me, "rm -rf ../w", repo, "claude", "--no-daemon")
    assert box.ctl(repo, "rescue", "show", "../w/new", "--no-daemon").stdout == "saved"
