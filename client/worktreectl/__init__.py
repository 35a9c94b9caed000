"""The shim: hands a command line to the daemon and relays the answer. It knows no command.

Its whole cost is its imports, so it uses only modules that the interpreter has already loaded
or that are written in C. `socket`, `json` and `argparse` together would double its run time.
"""

import os

VERSION = "0.1.0"


def build() -> str:
    """Identify this installation. Reinstalling changes it even when the version stays."""
    installed = os.stat(__file__)
    return f"{VERSION}+{installed.st_mtime_ns:x}.{installed.st_ino:x}"
