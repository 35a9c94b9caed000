"""This package handles hooks, which are commands that an agent runs at events in its sessions.

`formats.py` reads an event and writes the answer, and `handler.py` acts on the event. `guard/`
judges a shell command before the agent runs it.
"""
