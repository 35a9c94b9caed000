"""One module for each signal: a Finding, and `look(scene)`, which returns one."""
