"""Puts a worktree's commits on its target (`land`), and brings it up to date with it (`sync`).

A worktree's target is the branch that its work will land on. New commits are built without touching
anybody's checkout, so a refusal has nothing to undo. Only then does a branch move, together with
the checkout that has it (see lifecycle/branch_move.py).
"""
