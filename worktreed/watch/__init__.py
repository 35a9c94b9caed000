"""Reports changes to files, from inotify, git's fsmonitor, watchfiles or `stat`, and to mounts.

This package does not know what a change means. `tracking/` uses its events to keep a repository's
cache current.
"""
