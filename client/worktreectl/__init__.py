"""The `worktreectl` program, which we call the shim.

The shim hands its command line to the daemon and relays the answer. It knows no command itself.

Where a C compiler has built the native client (client/native/), that program is `worktreectl`. It
answers plain queries, and execs this one for everything else.

Nearly all of the shim's run time goes to imports, so it uses only modules that the interpreter has
already loaded or that are written in C. Importing `socket`, `json` and `argparse` would double its
run time.
"""

import os

VERSION = "0.1.0"


def build() -> str:
    """Return an id for this installation. Reinstalling changes it even when the version stays."""
    installed = os.stat(__file__)
    return f"{VERSION}+{installed.st_mtime_ns:x}.{installed.st_ino:x}"
