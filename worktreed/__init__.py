"""A local daemon for running several coding agents in one git repository.

A *worktree* is one entry of `git worktree list`: the main one, or one that was linked to the
repository later. It can exist without files, as when its folder has been deleted. A *checkout* is a
worktree's files on disk, as git sees them. docs/architecture.md defines our other words.
"""
