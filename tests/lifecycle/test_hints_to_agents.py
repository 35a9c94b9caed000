"""A refusal offers --force to a person, and never to an agent."""

import pytest

from tests.support.hooks import event, send
from tests.support.sandbox import write

OBSTACLES = {
    "dirty": lambda box, tree: write(tree / "new"),
    "nested": lambda box, tree: box.git(tree, "worktree", "add", "-q", "vendor/inner"),
    "unmerged": lambda box, tree: box.commit(tree),
    "claimed": lambda box, tree: box.ctl(tree, "claim", "--pid", str(box.stand_in(box.root).pid)),
    "preRemove": lambda box, tree: box.git(tree, "config", "worktreed.preRemove", "false"),
}


@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_only_a_person_is_offered_force(box, repo, obstacle):
    OBSTACLES[obstacle](box, box.worktree(repo))
    command = "remove", "w", "--delete-branch"
    to_person, to_agent = box.ctl(repo, *command), box.stand_in(repo).ctl(*command)
    assert (to_agent.status, to_agent.code) == (1, to_person.code)
    assert "--force" in to_person.stderr
    assert "force" not in to_agent.stderr


def test_neither_is_it_offered_by_cleanup_or_for_another_owner_or_to_a_hook(box, repo):
    box.ctl(repo, "create", "w", "--owner", "someone")
    box.commit(tree := repo / ".claude/worktrees/w")
    box.git(repo, "merge", "-q", "w")
    write(tree / "new")
    agent, editor = box.stand_in(repo), box.stand_in(repo, "editor")
    assert "--force" in box.ctl(repo, "cleanup", "--json").json["kept"][0]["hint"]
    assert "force" not in agent.ctl("cleanup", "--json").json["kept"][0]["hint"]
    to_hook = send(box, editor, event("WorktreeRemove", tree, worktree_path=str(tree)))
    for ran, code in ((agent.ctl("remove", "w"), "NOT_OWNER"), (to_hook, "WORKTREE_DIRTY")):
        assert (ran.code, "force" in ran.stderr) == (code, False)
