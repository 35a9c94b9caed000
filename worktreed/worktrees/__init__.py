"""This package works out facts about worktrees, and defines worktreed's settings.

The facts are a worktree's base branch, location, port offset, merge state and age.

This package answers no command itself. `status/` builds its reports from these facts, and
`lifecycle/` uses them to create and remove worktrees.
"""
