"""Decides whether a shell command would harm a coworker or destroy uncommitted work."""
