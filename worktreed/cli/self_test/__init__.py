"""Implements `doctor --self-test`, which proves the product's promises on the user's own system."""
