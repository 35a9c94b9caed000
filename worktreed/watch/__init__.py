"""Observes the operating system: file events, changes to single files, mounts and processes.

This package knows nothing about git. `tracking/` uses its events to keep a repository's cache
current.
"""
