"""`wait` and `worktreed.notify`, with the real agents."""

import pytest

from tests.real_agents.rig.runs import DEADLINE_S, wait_until
from tests.real_agents.rig.steps import Hold, Shell, Write
from tests.support.sandbox import write


def notifications(box, repo):
    """Set a command that notes each notification, and return a function that lists them."""
    noted = write(box.root / "notified", "")
    command = f'echo "$WORKTREE_ID $AGENT_NAME $AGENT_STATE" >> {noted}'
    box.git(repo, "config", "worktreed.notify", command)

    def listed():
        box.connect().call("daemon.settle")
        return noted.read_text().splitlines()

    return listed


@pytest.mark.parametrize(("name", "terminal"), [("claude", True), ("codex", False)])
def test_wait_directly_follows_a_launch_and_the_end_is_notified_once(box, lab, name, terminal):
    lab.install(name)
    lab.trust_folder(tree := box.worktree(lab.repo))
    notified, hold = notifications(box, lab.repo), Hold()
    agent = lab.start(name, [hold, Write("new", "mine\n")], terminal=terminal, cwd=tree)
    waiting = box.popen("worktreectl", "wait", "w", cwd=lab.repo, text=True)
    agent.wait_at(hold)
    pending = f"w ({name} is working)"
    agent.wait_until(lambda: pending in [each["worktrees"] for each in box.log("wait.pending")])
    assert (waiting.poll(), notified()) == (None, [])
    hold.release()
    said, _ = waiting.communicate(timeout=DEADLINE_S)
    # A headless agent exits as soon as it is done.
    assert said == "w done\n" or (said == "w gone\n" and not terminal)
    assert (tree / "new").read_text() == "mine\n"
    agent.finish()
    assert wait_until(notified) == [f"w {name} done"]


def test_a_permission_of_claude_ends_the_wait_and_is_notified_once(box, lab):
    lab.install("claude")
    notified, hold = notifications(box, lab.repo), Hold()
    steps, asks = [Shell("touch new"), hold], ("--permission-mode", "default")
    claude = lab.start("claude", steps, terminal=True, permissions=asks)
    claude.expect("Do you want to proceed?")
    assert lab.ctl("wait", "repo").stdout == "repo waiting\n"
    assert wait_until(notified) == ["repo claude waiting"]
    claude.wait_until(lambda: hold.reached.wait(1) or claude.press("\r"))
    hold.release()
    assert lab.ctl("wait", "--until", "done").stdout == "repo done\n"
    claude.finish()
    assert notified() == ["repo claude waiting", "repo claude done"]


def test_claude_does_not_wait_for_itself(lab):
    lab.install("claude")
    claude = lab.run("claude", [Shell("worktreectl wait --timeout 60")])
    assert "There is no agent to wait for" in claude.results[0]
