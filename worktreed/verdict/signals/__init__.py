"""This package has one module for each signal, which is one of the checks behind a verdict.

Each module defines a subclass of `SignalResult`, and a function `read(context)` that returns one.
"""
