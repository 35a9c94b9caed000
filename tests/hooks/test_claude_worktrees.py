"""Claude Code's WorktreeCreate, WorktreeRemove and SubagentStop events."""

import json
from pathlib import Path

import pytest

from tests.support.hooks import event, send, shell_event
from tests.support.sandbox import write

SUBAGENT = "a0123456789abcdef"


class Claude:
    def __init__(self, box, repo):
        self.box, self.repo, self.process = box, repo, box.stand_in(repo)

    def hook(self, kind, cwd=None, flags=(), env="", **fields):
        given = event(kind, cwd or self.repo) | fields
        return send(self.box, self.process, given, "claude", *flags, prefix=env)

    def create(self, name, **how):
        ran = self.hook("WorktreeCreate", name=name, **how)
        assert ran.status == 0, ran
        return Path(ran.stdout.removesuffix("\n"))

    def remove(self, tree, **how):
        return self.hook("WorktreeRemove", tree, worktree_path=str(tree), **how)

    def stop_subagent(self, tree, agent_id=SUBAGENT, **how):
        ran = self.hook("SubagentStop", tree, agent_id=agent_id, **how)
        assert (ran.status, ran.stdout) == (0, ""), ran


@pytest.fixture
def claude(box, repo):
    return Claude(box, repo)


def branches(box, repo):
    return box.git(repo, "branch", "--format=%(refname:short)").split()


@pytest.mark.parametrize("flags", [[], ["--no-daemon"]])
def test_a_worktree_is_made_found_kept_and_removed(box, repo, claude, flags):
    write(repo / ".worktreeinclude", ".env\n")
    write(repo / ".env")
    tree = claude.create("fix/a", flags=flags)
    assert (tree, (tree / ".env").exists()) == (repo / ".claude/worktrees/fix+a", True)
    assert branches(box, repo) == ["main", "worktree-fix+a"]
    assert claude.create("fix/a", flags=flags) == tree
    work = write(tree / "work")
    kept = claude.remove(tree, flags=flags)
    assert (kept.status, kept.code, work.exists()) == (1, "WORKTREE_DIRTY", True)
    work.unlink()
    assert claude.remove(tree, flags=flags).status == 0
    assert (tree.exists(), branches(box, repo)) == (False, ["main"])
    assert claude.remove(tree, flags=flags).status == 0
    assert box.ctl(repo, "undo").status == 0
    assert box.git(tree, "branch", "--show-current") == "worktree-fix+a"


def test_a_branch_with_commits_or_of_another_name_outlives_its_worktree(box, repo, claude):
    box.commit(with_commit := claude.create("a"))
    box.git(renamed := claude.create("b"), "branch", "-m", "mine")
    assert claude.create("b") == renamed
    assert [claude.remove(tree).status for tree in (with_commit, renamed)] == [0, 0]
    assert branches(box, repo) == ["main", "mine", "worktree-a"]


def test_a_bad_event_fails_with_no_path(box, repo, claude):
    box.git(repo, "switch", "-qc", "worktree-here")
    for name in ("here", "..", "", "a\0b", "a" * 5000, 7):
        ran = claude.hook("WorktreeCreate", name=name)
        assert (ran.status, ran.stdout) == (1, ""), name
        assert ran.code in ("INVALID_NAME", "BRANCH_CONFLICT")
    for path in (None, "", "relative", "/a\0b", str(repo)):
        assert claude.hook("WorktreeRemove", worktree_path=path).status == 1


def test_only_the_worktree_of_that_name_is_handed_out(box, repo, claude):
    root = repo / ".claude/worktrees"
    claudes_own = box.worktree(repo, root / "feat+y", "worktree-feat+y")
    assert claude.create("feat/y") == claudes_own
    box.worktree(repo, "elsewhere/login")
    assert claude.create("login") == root / "login"
    assert [claude.create("a-b"), claude.create("a/b")] == [root / "a-b", root / "a+b"]
    box.git(repo, "config", "worktreed.root", "../trees")
    box.ctl(repo, "create", "fix/taken")
    assert claude.create("taken") == root / "taken"
    assert claude.create("free") == claude.create("free") == box.root / "trees/free"


def test_the_start_point_follows_claudes_settings(box):
    repo, _ = box.clone()
    claude, remote = Claude(box, repo), box.git(repo, "rev-parse", "HEAD")
    local, linked = box.commit(repo), box.worktree(repo, "linked")
    in_linked, names = box.commit(linked), iter("abcdefghijk")

    def start(**how):
        return box.git(claude.create(next(names), **how), "rev-parse", "HEAD")

    def choose(file, value):
        write(file, json.dumps({"worktree": {"baseRef": value}}))

    assert start() == remote
    box.git(repo, "config", "worktreed.base", "linked")
    assert start() == in_linked
    choose(box.home / ".claude/settings.json", "head")
    assert start() == local
    assert start(cwd=linked) == start(env=f"CLAUDE_PROJECT_DIR={linked}") == in_linked
    assert start(cwd=box.home, env=f"CLAUDE_PROJECT_DIR={repo}") == local
    choose(repo / ".claude/settings.json", "fresh")
    assert start() == remote
    write(repo / ".claude/settings.local.json", "{broken")
    assert start() == remote
    choose(repo / ".claude/settings.local.json", "head")
    assert start() == local


def test_it_starts_from_a_default_branch_that_the_remote_has_just_renamed(box):
    clone, origin = box.clone()
    box.git(origin, "branch", "-m", "main", "stable")
    newest = box.commit(box.root / "clone-seed")
    box.git(box.root / "clone-seed", "push", "-q", origin, "HEAD:stable")
    assert box.git(Claude(box, clone).create("a"), "rev-parse", "HEAD") == newest


def test_without_a_remote_it_starts_at_head(box, repo, claude):
    box.git(repo, "switch", "-qc", "topic")
    head = box.commit(repo)
    assert box.git(claude.create("a"), "rev-parse", "HEAD") == head


@pytest.mark.parametrize("flags", [[], ["--no-daemon"]])
def test_an_untouched_subagent_worktree_goes_and_returns_when_needed(box, repo, claude, flags):
    mine = box.worktree(repo)
    box.ctl(repo, "remove", "w")
    tree = claude.create(f"agent-{SUBAGENT}")
    claude.hook("SubagentStart", tree, agent_id=SUBAGENT)
    claude.stop_subagent(tree, flags=flags)
    assert (tree.exists(), branches(box, repo)) == (False, ["main", "w"])
    box.ctl(repo, "undo")
    assert (mine.exists(), tree.exists()) == (True, False)
    claude.hook("PreToolUse", tool_name="SendMessage", tool_input={"to": SUBAGENT}, flags=flags)
    assert box.git(tree, "status", "--short", "--branch") == f"## worktree-agent-{SUBAGENT}"
    claude.stop_subagent(tree, flags=flags)
    assert not tree.exists()
    sent_back = send(
        box, claude.process, shell_event("ls", tree, agent_id=SUBAGENT), "claude", *flags
    )
    assert (sent_back.stdout, (tree / "f").exists()) == ("", True)


TRACES = {
    "a new file": lambda box, tree: write(tree / "new"),
    "a commit": lambda box, tree: box.commit(tree),
    "a commit taken back": lambda box, tree: (
        box.commit(tree),
        box.git(tree, "reset", "-q", "--hard", "HEAD~"),
    ),
    "another branch": lambda box, tree: box.git(tree, "switch", "-qc", "other"),
    "a lock": lambda box, tree: box.git(tree, "worktree", "lock", "."),
    "a process": lambda box, tree: box.stand_in(tree, "server"),
}


@pytest.mark.parametrize("trace", TRACES)
def test_a_subagent_worktree_with_any_trace_of_use_stays(box, repo, claude, trace):
    TRACES[trace](box, tree := claude.create(f"agent-{SUBAGENT}"))
    claude.stop_subagent(tree)
    assert tree.exists()
    assert not box.log("subagent_worktree.failed")


def test_a_worktree_that_the_hook_did_not_make_for_that_subagent_stays(box, repo, claude):
    name = f"agent-{SUBAGENT}"
    claude.process.ctl("create", f"worktree-{name}", "--id", name)
    trees = repo / ".claude/worktrees" / name, claude.create("session"), claude.create("agent-a1")
    for tree in trees:
        claude.stop_subagent(tree)
        assert tree.exists()


def test_a_removal_that_outlasts_the_hook_is_given_up_and_reported(box, repo, claude):
    tree = claude.create(f"agent-{SUBAGENT}")
    box.git(repo, "config", "worktreed.preRemove", box.gate().shell)
    claude.stop_subagent(tree, env="WORKTREED_HOOK_TIMEOUT=1")
    assert tree.exists()
    assert f"could not finish moving {tree.name}" in box.ctl(repo, "verdict").stdout
