"""Claude Code's worktrees. Most tests run with and without our hooks, and expect the same."""

import json
import re

import pytest

from tests.real_agents.rig.agents import update_json
from tests.real_agents.rig.runs import wait_until
from tests.real_agents.rig.steps import Hold, Shell, Subagent, Tool
from tests.support.sandbox import script

WHERE = Shell("pwd; git branch --show-current; git rev-parse HEAD")
ALSO_ALLOWED = "--allowedTools", "ExitWorktree,SendMessage"


@pytest.fixture(params=[False, True], ids=["claude alone", "with our hooks"])
def has_hooks(request, lab):
    if request.param:
        lab.install("claude", options=["--worktrees"])
    return request.param


def add_hook(lab, name, command, **matcher):
    path = lab.home / ".claude/settings.json"
    hooks = json.loads(path.read_text()).get("hooks", {}) if path.exists() else {}
    entry = {**matcher, "hooks": [{"type": "command", "command": str(command)}]}
    update_json(path, {"hooks": hooks | {name: [*hooks.get(name, []), entry]}})


def branches(box, repo):
    return box.git(repo, "branch", "--format=%(refname:short)").split()


def test_the_folder_the_branch_and_the_start_point(box, lab, has_hooks):
    repo, root = lab.repo, lab.repo / ".claude/worktrees"
    remote = box.git(repo, "rev-parse", "HEAD")
    box.git(repo, "clone", "-q", "--bare", ".", box.root / "origin.git")
    box.git(repo, "remote", "add", "-f", "origin", box.root / "origin.git")
    box.commit(repo)
    in_linked = box.commit(linked := box.worktree(repo, "elsewhere/login"))

    def where(*options, cwd=None):
        return lab.run("claude", [WHERE], options=options, cwd=cwd).results[0].split()

    assert where("-w", "feat/y") == [str(root / "feat+y"), "worktree-feat+y", remote]
    from_head = "--settings", '{"worktree": {"baseRef": "head"}}'
    found = where("-w", "login", *from_head, cwd=linked)
    assert found == [str(root / "login"), "worktree-login", in_linked]


def test_only_a_subagent_that_changed_something_leaves_a_worktree(box, lab, has_hooks):
    reader = Subagent([WHERE], isolation="worktree")
    writer = Subagent([WHERE, Shell("echo mine > new")], isolation="worktree")
    lab.run("claude", [reader, writer])
    (gone, _, _), (kept, branch, _) = (each.results[0].split() for each in (reader, writer))
    assert "/agent-" in gone
    assert list(map(str, (lab.repo / ".claude/worktrees").iterdir())) == [kept]
    assert branches(box, lab.repo) == ["main", branch]


def test_a_subagent_that_changed_nothing_can_be_sent_a_message(lab, has_hooks):
    again, answered = lab.script("claude", [WHERE, Shell("cat f")]), Hold()

    def message(parent):
        to = re.search(r"agentId: (\w+)", parent.results[0])[1]
        return Tool("SendMessage", {"to": to, "summary": "go on", "message": again.prompt})

    steps = [Subagent([WHERE], isolation="worktree"), message, answered]
    claude = lab.start("claude", steps, options=ALSO_ALLOWED).wait_at(answered)
    assert '"success":true' in claude.results[1]
    claude.wait_until(again.finished.is_set)
    assert again.results[1].strip() == "one"
    answered.release()
    claude.finish()


def test_a_subagent_that_the_users_hook_sends_back_to_work_still_has_its_worktree(
    box, lab, has_hooks
):
    more = lab.script("claude", [WHERE, Shell("echo mine > new; pwd")])
    once = f"mkdir {box.root}/sent-back 2>/dev/null || exit 0; echo {more.prompt} >&2; exit 2"
    add_hook(lab, "SubagentStop", script(box.root / "send-back", once))
    lab.run("claude", [Subagent([WHERE], isolation="worktree")])
    assert [path.read_text() for path in lab.repo.glob(".claude/worktrees/*/new")] == ["mine\n"], (
        more.results
    )


def test_claude_says_truly_whether_our_hook_kept_or_removed_the_worktree(box, lab):
    lab.install("claude", options=["--worktrees"])
    leave = Tool("ExitWorktree", {"action": "remove", "discard_changes": True})
    steps = [Tool("EnterWorktree", {"name": "clean"}), leave]
    steps += [Tool("EnterWorktree", {"name": "dirty"}), Shell("echo mine > new"), leave]
    results = lab.run("claude", steps, options=ALSO_ALLOWED).results
    assert "Exited and removed" in results[1]
    assert "could not remove it" in results[4]
    assert (lab.repo / ".claude/worktrees/dirty/new").read_text() == "mine\n"
    assert branches(box, lab.repo) == ["main", "worktree-dirty"]


def lock_has_lapsed(lab):
    row = lab.ctl("list", "--json").json["worktrees"][1]
    assert row["lockReason"].startswith("claude session")
    return row["lockLapsed"]


def test_claudes_lock_holds_until_it_exits_and_then_cleanup_takes_the_worktree(box, lab):
    committed, tree = Hold(), lab.repo / ".claude/worktrees/feat+y"
    steps = [Shell("git commit -q --allow-empty -m work"), committed]
    claude = lab.start("claude", steps, options=["-w", "feat/y"]).wait_at(committed)
    box.git(lab.repo, "merge", "-q", "worktree-feat+y")
    assert not lock_has_lapsed(lab)
    assert [each["code"] for each in lab.ctl("cleanup", "--json").json["kept"]] == ["LOCKED"]
    claude.kill()
    assert lock_has_lapsed(lab)
    lab.ctl("cleanup")
    assert not tree.exists()

    lab.ctl("undo")
    lab.install("claude", options=["--worktrees"])
    assert lab.run("claude", [Shell("pwd")], options=["-w", "feat/y"]).results == [str(tree)]


def test_the_lock_of_a_background_session_holds_until_it_is_stopped(lab):
    entered = Hold()
    session = lab.script("claude", [Tool("EnterWorktree", {"name": "b"}), entered])
    started = lab.command("claude", "--bg", session.prompt)
    wait_until(entered.reached.is_set, lambda: started)
    assert not lock_has_lapsed(lab)
    lab.command("claude", "stop", re.search(r"claude stop (\w+)", started.stdout)[1])
    wait_until(lambda: lock_has_lapsed(lab))
