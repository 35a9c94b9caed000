"""This package remembers a checkout's files at the start of each turn, and goes back there.

A turn is all that an agent does for one prompt. Start with `marks.py`, which describes what is
stored. `lifecycle/rewind.py` is the command that uses the rest.
"""
