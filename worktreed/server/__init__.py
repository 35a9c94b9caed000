"""The daemon: socket, framing, dispatch, start-up and shutdown."""
