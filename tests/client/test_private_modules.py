"""The shim works on a Python whose private modules have changed or gone."""

import ast
import signal
import sys
from pathlib import Path

import pytest

import worktreectl
from tests.support.sandbox import PYTHON_CLIENT

# Only the shim is deceived, since Python's public modules need the real private ones.
CHANGED_PYTHON = """
import builtins, runpy, sys, types
_, change, *sys.argv = sys.argv
real_import = builtins.__import__

def changed_import(name, importer=None, *rest, **options):
    is_shims = (importer or {}).get("__name__", "").startswith("worktreectl")
    if not (is_shims and name.startswith("_")):
        return real_import(name, importer, *rest, **options)
    with open("../private-imports", "a") as seen:
        print(name, file=seen)
    if change == "gone":
        raise ModuleNotFoundError(name)
    module = types.ModuleType(name)
    if change == "other signatures":
        module.make_scanner = module.encode_basestring_ascii = lambda: None
        module.socket = object
    return module

builtins.__import__ = changed_import
runpy.run_path(sys.argv[0])
"""


@pytest.mark.parametrize("change", ["gone", "empty", "other signatures"])
def test_it_reaches_the_daemon_and_runs_a_program_without_them(box, client, change):
    repo = box.repo('é "\udcff')

    def ctl(*args):
        argv = [sys.executable, "-c", CHANGED_PYTHON, change, PYTHON_CLIENT, *args]
        return box.run(*argv, cwd=repo)

    assert ctl("precheck").json["state"] == "CLEAN"
    assert client.tree(repo), "the daemon was not the one to answer"
    assert ctl("create", "t").stdout == f"{repo}/.claude/worktrees/t\n"
    ignored = ctl("run", "t", "--", "grep", "SigIgn", "/proc/self/status").stdout.split()[1]
    assert not int(ignored, 16) & 1 << (signal.SIGPIPE - 1)
    assert set((box.root / "private-imports").read_text().split()) == {
        "_json",
        "_signal",
        "_socket",
    }


def test_only_the_file_with_the_fallbacks_imports_them():
    users = set()
    for file in Path(worktreectl.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            names += [node.module] if isinstance(node, ast.ImportFrom) else []
            if any(name.startswith("_") for name in names):
                users.add(file.name)
    assert users == {"quick_imports.py"}
