"""Holds the helpers that every layer uses: errors, logs, tasks, locks, programs and escaping.

The name means the lowest layer. It has nothing to do with a base branch, for which see
`worktrees/bases.py`.
"""
