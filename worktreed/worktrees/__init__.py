"""What is known about each worktree: its base branch, place, ports, merge state and age."""
