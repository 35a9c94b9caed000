"""Reads a shell command, without running it, to find the programs that it would run."""
