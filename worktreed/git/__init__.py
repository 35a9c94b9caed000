"""Runs git, parses its output and finds repositories. Only this package starts git."""
