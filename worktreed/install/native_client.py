"""Finds this installation's `worktreectl`, and says whether it is the native client."""

import csv
import os
import sys
from collections.abc import Iterator

from worktreectl import VERSION

# A native client sends this and its own path as its build.
NATIVE_BUILD_PREFIX = "native:"


def installed_client() -> str | None:
    """Return the real path of the `worktreectl` that was installed with this package."""
    return next((os.path.realpath(path) for path in _candidates() if os.path.isfile(path)), None)


def _candidates() -> Iterator[str]:
    # The installer has recorded where it put the program. importlib.metadata reads the same file,
    # but importing it would delay the daemon's start.
    for folder in sys.path:
        try:
            with open(f"{folder}/worktreed-{VERSION}.dist-info/RECORD", "rb") as record:
                lines = [os.fsdecode(line) for line in record if b"/worktreectl" in line]
        except OSError:
            continue
        for path, *_ in csv.reader(lines):
            if path.endswith("/worktreectl"):
                yield os.path.join(folder, path)
    # A system's package manager may leave the record out.
    yield os.path.join(os.path.dirname(sys.executable), "worktreectl")


def is_native(client: str) -> bool:
    with open(client, "rb") as program:
        return program.read(2) != b"#!"


def native_build() -> str | None:
    """Return the build that this installation's native client sends, if a daemon may serve it.

    The native client takes every name to be UTF-8, so a daemon with another encoding may not.
    """
    client = installed_client()
    is_usable = client and sys.getfilesystemencoding() == "utf-8"
    return f"{NATIVE_BUILD_PREFIX}{client}" if is_usable else None
