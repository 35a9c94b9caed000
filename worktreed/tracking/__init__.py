"""Provides facts about each repository, either straight from git or from an up-to-date cache.

`watch/` only delivers the operating system's file events. This package decides what to watch, and
which cached facts each event makes outdated.
"""
