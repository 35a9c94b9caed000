"""This package decides whether a shell command would harm a coworker or destroy uncommitted work.

An agent's hook hands each command to the guard before running it. `shell/` finds the programs that
the command would run, `git_calls.py` and `git_effects.py` work out what those would do,
`decision.py` allows or denies the command, and `checkouts_at_risk.py` finds what to save first.
"""
