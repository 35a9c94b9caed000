"""Holds everything that differs between Linux and macOS.

No other package tests the platform or reads /proc, and `make lint` checks that. docs/macos.md lists
the differences.
"""
