"""Who else works in a checkout."""
