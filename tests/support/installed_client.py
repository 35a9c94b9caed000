"""The nursery's entry for `worktreectl`: runs a command line through the installed client.

That is the native client, or the Python client if the package was built with no compiler.
"""

import os
import signal
import sys

import worktreectl.main
from worktreectl.address import socket_path
from worktreed.base.errors import Failure
from worktreed.cli.command_parser import Answered
from worktreed.cli.parser import parse
from worktreed.install.native_client import is_native


def main():
    if is_native(sys.argv[0]) and _daemon_will_answer(sys.argv[1:]):
        # Python ignores these signals, and the program would inherit that.
        for signum in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(signum, signal.SIG_DFL)
        os.execv(sys.argv[0], sys.argv)
    worktreectl.main.main()


def _daemon_will_answer(argv):
    """If not, the native client would only start a Python that imports what this one has."""
    if worktreectl.main.is_daemon_unwanted(argv, os.environ) or not os.path.exists(socket_path()):
        return False
    try:
        command = parse(argv).command
    except (Answered, Failure):
        return True
    return not (command.run or command.method.waits)
