"""Runs the daemon with a simulated bug.

    FOLDER MODULE:FUNCTION...

Each function raises while the file `FOLDER/broken` exists. A call that succeeds after one has
raised creates the file `FOLDER/retried`.
"""

import functools
import inspect
import pkgutil
import sys
from pathlib import Path

import worktreed.server.main


def break_function(folder, target):
    module, _, dotted = target.partition(":")
    owner_name, _, name = dotted.rpartition(".")
    owner = pkgutil.resolve_name(f"{module}:{owner_name}")
    real, raised = getattr(owner, name), []

    def check():
        if (folder / "broken").exists():
            raised.append(True)
            raise RuntimeError("a simulated bug")
        if raised:
            (folder / "retried").touch()

    def broken(*args, **options):
        check()
        return real(*args, **options)

    async def broken_async(*args, **options):
        check()
        return await real(*args, **options)

    replacement = broken_async if inspect.iscoroutinefunction(real) else broken
    setattr(owner, name, functools.wraps(real)(replacement))


def main():
    folder, *targets = sys.argv[1:]
    for target in targets:
        break_function(Path(folder), target)
    del sys.argv[1:]
    worktreed.server.main.main()
