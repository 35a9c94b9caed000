"""Names the files with which a repository says how its worktrees are set up."""

CONFIG_NAME = ".worktree.yml"
INCLUDE_NAME = ".worktreeinclude"
