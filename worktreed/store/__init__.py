"""This package stores what worktreed remembers between runs.

That is the registry of known repositories and, for each repository, the owners and port leases of
its worktrees and the journal of changes in progress.
"""
