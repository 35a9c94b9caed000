"""This package creates, removes and restores worktrees without losing anyone's work.

Start with create.py, remove.py, cleanup.py and undo.py, which implement those commands. A removal
moves a worktree into the trash (trash.py), where it stays until it is restored or expires
(trash_expiry.py). Every create, removal and restore is first recorded in a journal, so that
crash_recovery.py can finish or undo it after a crash.
"""
