"""Names the files with which a repository says how its worktrees are set up."""

CONFIG_NAME = ".worktree.yml"
# People often type this name instead. Such a file is not read, and gets a warning.
MISSPELT_CONFIG_NAME = ".worktree.yaml"
INCLUDE_NAME = ".worktreeinclude"
