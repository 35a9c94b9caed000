"""This package decides whether a shell command would harm a coworker or destroy uncommitted work.

An agent's hook hands each command to the guard before running it. `shell/` finds the programs that
the command would run, and `hazard_finder.py` turns each call into an effect (`effects.py`).
`judge.py` asks who each effect harms, and `checkouts_at_risk.py` finds what to save first.
"""
