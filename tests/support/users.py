"""Running part of a test without root's privileges, or with them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

NOBODY = 65534

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as a second user")


needs_ref_files = pytest.mark.skipif(
    os.environ.get("GIT_DEFAULT_REF_FORMAT") == "reftable", reason="a stated limit of reftable"
)


def needs_program(name):
    return pytest.mark.skipif(not shutil.which(name), reason=f"{name} is not installed")


def without_privileges(*argv):
    """A command line on which permission bits bind, as they do for users.

    Root keeps its uid, since nobody else may be able to reach its Python, but loses every
    capability, and is then refused by the mode of its own files like any other owner.
    """
    drop = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
    return [*drop, *argv]


def as_nobody(code, *args, **options):
    """Start Python code that runs as another user. It may use only `os`, `socket` and `sys`."""
    drop = f"import os, socket, sys; os.setgroups([]); os.setgid({NOBODY}); os.setuid({NOBODY})\n"
    argv = [sys.executable, "-c", drop + code, *args]
    return subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options)


NODE_MODULES = Path(sys.prefix, "node/node_modules")


def needs_npm_package(name):
    missing = not (NODE_MODULES / name).exists() or not shutil.which("node")
    return pytest.mark.skipif(missing, reason=f"{name} is not installed: make test-tools")
