"""Turns a command line into an API call, and the call's result into text."""
