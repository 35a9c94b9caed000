"""Makes psutil on Linux behave as its `_psosx.py` does, in a Python that has this on its path."""

import collections
import contextlib
import os
from pathlib import Path

from psutil import _pslinux

OpenFile = collections.namedtuple("OpenFile", "path fd")
_linux_open_files = _pslinux.Process.open_files


def _clock_step():
    """How far the test says that the clock has been set, which the real clock must never be."""
    with contextlib.suppress(FileNotFoundError):
        return float(Path(os.environ["MACOS_CLOCK_STEP_FILE"]).read_text())
    return 0


_step_at_import = _clock_step()


@_pslinux.wrap_exceptions
def create_time(self, monotonic=False):
    """The kernel records a date. psutil adds how far the clock was set since it was imported."""
    ticks = int(self._parse_stat_file()["create_time"])
    recorded = float(os.environ["MACOS_BOOTED_AT"]) + ticks / _pslinux.CLOCK_TICKS
    return recorded if monotonic else recorded + abs(_clock_step() - _step_at_import)


def open_files(self):
    """The files have no mode."""
    return [OpenFile(file.path, file.fd) for file in _linux_open_files(self)]


_pslinux.Process.create_time = create_time
_pslinux.Process.open_files = open_files
