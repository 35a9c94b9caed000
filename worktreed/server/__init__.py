"""This package is the daemon: its socket, message framing, dispatch, start-up and shutdown."""
