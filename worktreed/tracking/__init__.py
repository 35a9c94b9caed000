"""Provides facts about each repository, either straight from git or from an up-to-date cache."""
