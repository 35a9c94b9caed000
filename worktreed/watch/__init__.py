"""Observes the operating system: file events, changes to single files, mounts and processes."""
