"""This package reads a shell command, without running it, to find the programs that it would run.

Start with `reader.py`, the entry point. `script.py` follows the command's syntax tree, and
`plain_commands.py` is the fallback for a command that cannot be read in full.
"""
