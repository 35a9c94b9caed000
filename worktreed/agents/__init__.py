"""Who is working where: the catalog of agents, the process scan, claims, sessions and owners.

Start with `presence.py`, which combines the others into one value for a repository.
"""
