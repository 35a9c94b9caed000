"""Agents' hooks: their formats, their sessions, and the guard."""
