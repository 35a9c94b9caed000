"""This package saves snapshots of uncommitted work, and restores files from them.

Start with `snapshots.py`, which takes a snapshot, and `database.py`, which describes what is
stored. `scheduler.py` decides when the daemon takes one, and `restore.py` brings files back.
"""
