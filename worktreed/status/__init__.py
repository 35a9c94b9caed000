"""This package reports the state of worktrees, and changes nothing.

It computes the answers of `precheck`, `list` and `overlap`, and the view that subscribers get.

The facts in those answers, such as whether a worktree is merged, come from `worktrees/`.
"""
