"""Snapshots of uncommitted work, and the way back from them."""
