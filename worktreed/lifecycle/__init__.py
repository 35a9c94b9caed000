"""Creating and removing worktrees without losing work."""
