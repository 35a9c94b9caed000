"""A local daemon for running several coding agents in one git repository."""
