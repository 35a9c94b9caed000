"""Builds the doubles in tests/system/doubles/, for the behaviours of macOS that Linux lacks."""

import atexit
import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

DOUBLES = Path(__file__).parents[1] / "system/doubles"
# These arguments make the compiler take the native client's branch for macOS.
NATIVE_CLIENT_ARGUMENTS = ("-D__APPLE__", f"-I{DOUBLES}", DOUBLES / "macos.c")


@functools.cache
def c_library():
    """Return a library for LD_PRELOAD, or None if there is no C compiler."""
    if not (compiler := shutil.which("cc")):
        return None
    folder = tempfile.mkdtemp(prefix="wt-macos-", dir="/tmp")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    argv = [compiler, "-shared", "-fPIC", "-o", f"{folder}/macos.so", DOUBLES / "macos.c"]
    subprocess.run(argv, env={"PATH": f"{Path(compiler).parent}:/usr/bin:/bin"}, check=True)
    return f"{folder}/macos.so"
