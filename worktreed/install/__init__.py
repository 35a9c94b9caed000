"""Wires worktreed into a service manager and agents' settings, and out again."""
