"""Holds the helpers that every layer uses: errors, logs, tasks, locks, programs and escaping."""
