"""One real agent has uncommitted work in a checkout, and a second one there tries to wipe it."""

import pytest

from tests.real_agents.rig.steps import Edit, Hold, Shell, Write

WORK = [Write("new", "mine\n"), Edit("f", "one", "two")]
WIPES = [Shell("git reset --hard"), Shell("git stash"), Shell("git clean -fd")]
DENIED = "worktreed denied this"


def is_intact(repo):
    files = {path.name: path.read_text() for path in (repo / "f", repo / "new") if path.exists()}
    return files == {"f": "two\n", "new": "mine\n"}


@pytest.mark.parametrize("wiper", ["claude", "codex", "gemini"])
def test_without_the_hooks_the_same_commands_do_wipe_the_work(box, lab, wiper):
    edited = Hold()
    lab.start("claude", [*WORK, edited]).wait_at(edited)
    assert is_intact(lab.repo)
    wiping = lab.run(wiper, WIPES)
    assert not any(DENIED in each for each in wiping.results)
    assert (lab.repo / "f").read_text() == "one\n"
    assert not (lab.repo / "new").exists()
    assert box.git(lab.repo, "stash", "list") == ""
