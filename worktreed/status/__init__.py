"""This package reports the state of worktrees, and changes no repository.

It computes the answers of `precheck`, `list`, `overlap` and `wait`, the status line, and the view
that subscribers get. It also decides when a notification is due, and sends it.

The facts in those answers, such as whether a worktree is merged, come from `worktrees/`.
"""
