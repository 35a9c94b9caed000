"""The cap on memory under which every input within the documented limits must be answered."""

import resource

CAP_BYTES = 500_000_000
# The words to put before a command line.
WITH_CAP = ("prlimit", f"--as={CAP_BYTES}")


def start_capped_daemon(box):
    """The cap is on address space, so threads' stacks count, and the daemon's children have it."""
    daemon = box.start_daemon()
    resource.prlimit(daemon.pid, resource.RLIMIT_AS, (CAP_BYTES, CAP_BYTES))
    return daemon
