"""This package finds out which coding agents are working in which worktree.

It holds the catalog of agents, the process scan, claims, sessions and owners. Start with
`presence.py`, which combines the scan, the claims and the sessions into one value for a repository.
"""
