"""A directory for the daemon's private indexes, which never outlives it for long."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator

from worktreed.base.errors import describe
from worktreed.base.locks import try_lock
from worktreed.base.logs import log
from worktreed.base.paths import cache_dir, names_in

_PREFIX = "indexes-"


@contextlib.contextmanager
def scratch_dir() -> Iterator[str | None]:
    """None if there is nowhere to write, in which case each refresh is a full status."""
    try:
        os.makedirs(cache_dir(), 0o700, exist_ok=True)
        _sweep()
        # Locked before it gets the name that another daemon's sweep looks for.
        staged = tempfile.mkdtemp(dir=cache_dir())
        lock = try_lock(f"{staged}/lock")
        directory = f"{cache_dir()}/{_PREFIX}{os.path.basename(staged)}"
        os.rename(staged, directory)
    except OSError as error:
        log.warning("scratch.unavailable", cause=describe(error))
        yield None
        return
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)
        if lock is not None:
            os.close(lock)


def _sweep() -> None:
    """Remove what killed daemons left."""
    for directory in (f"{cache_dir()}/{n}" for n in names_in(cache_dir()) if n.startswith(_PREFIX)):
        with contextlib.suppress(OSError):
            if (lock := try_lock(f"{directory}/lock")) is not None:
                shutil.rmtree(directory, ignore_errors=True)
                os.close(lock)
