"""This package reports the state of worktrees, and changes nothing.

It computes the answers of `precheck`, `list` and `overlap`, and the view that subscribers get.
"""
