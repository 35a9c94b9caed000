"""The one door to git: run it, parse its output, find repositories."""
