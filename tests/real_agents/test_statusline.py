"""The real Claude Code shows the status line that `install` sets up."""

from tests.real_agents.rig.steps import Write


def test_claude_shows_the_line_of_its_worktree_and_keeps_it_up_to_date(lab):
    tree = lab.box.worktree(lab.repo, "login", "fix/login")
    lab.box.commit(tree)
    lab.trust_folder(tree)
    lab.install("claude", options=["--statusline"])
    claude = lab.start("claude", [Write("new", "mine\n")], terminal=True, cwd=tree)
    claude.expect("fix/login").wait_for_turn()
    # Claude Code redraws only the characters that change, so the new name shares none with the old.
    lab.box.git(tree, "branch", "-m", "RENAMED-BY-THE-PERSON")
    claude.expect("RENAMED-BY-THE-PERSON *1 +1").finish()
