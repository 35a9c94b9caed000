"""This package stores what worktreed remembers between runs.

The user's state directory has the registry of known repositories, the table of ports and the
approved commands. Each repository has its worktrees' records, the journal of changes in progress,
the log of named changes and the landing queue.
"""
