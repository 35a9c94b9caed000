"""Precheck and the listing: what state each worktree is in."""
