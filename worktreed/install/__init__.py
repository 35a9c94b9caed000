"""Adds worktreed to the user's service manager and to agents' settings, and removes it again."""
