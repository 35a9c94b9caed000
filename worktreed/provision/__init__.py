"""From a bare worktree to one where the tests run: assets, environments and direnv."""
