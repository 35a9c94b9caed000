"""The interactive dashboard that `watch` shows on a terminal.

Only this package imports textual, which is slow to load. Only `watch` imports this package.
"""
