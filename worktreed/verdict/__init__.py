"""This package works out the verdict, which says whether anyone else is working in a checkout.

Start with `decision.py`, which combines the six checks in `signals/`.
"""
