"""Fails if code asks which system it is on, or reads /proc, outside the places made for that.

Those are worktreed/system/ and one file in each shim. Code elsewhere would take a branch on a Mac
that `make test-portable` cannot reach.
"""

import ast
import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[1]
_ALLOWED = ("worktreed/system/", "client/worktreectl/system.py", "client/native/system.c")
_BANNED_NAME = re.compile(
    r"sys\.platform|os\.(name|uname|memfd_create|pidfd_open|O_TMPFILE|O_PATH)"
    r"|socket\.(gethostname|SO_PEERCRED)|sysconfig\.get_platform|psutil\.(LINUX|MACOS|OSX|BSD)"
    r"|platform|ctypes|worktreed\.system\.(platform|linux_processes|portable_processes)"
    r"|worktreed\.system\.\w+\.IS_(LINUX|MACOS|PORTABLE)"
)
_BANNED_TEXT = re.compile(r"^/proc(/|$)|^WORKTREED_SYSTEM$")
_BANNED_IN_C = re.compile(r'\b__(APPLE|MACH|linux)__\b|"/proc\b')


def findings_in_python(source: str) -> Iterator[tuple[int, str]]:
    for node in ast.walk(ast.parse(source)):
        names = []
        if isinstance(node, ast.Import):
            names = [each.name for each in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = [node.module or "", *(f"{node.module}.{each.name}" for each in node.names)]
        elif isinstance(node, ast.Attribute):
            names = [ast.unparse(node)]
        elif isinstance(node, ast.Constant) and _BANNED_TEXT.match(str(node.value)):
            yield node.lineno, str(node.value)
        if name := next(filter(_BANNED_NAME.fullmatch, names), None):
            yield node.lineno, name


def findings_in_c(source: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(source.split("\n"), 1):
        if found := _BANNED_IN_C.search(line):
            yield number, found[0]


def problems(root: Path) -> Iterator[str]:
    for pattern in ("worktreed/**/*.py", "client/worktreectl/*.py", "client/native/*.[ch]"):
        find = findings_in_python if pattern.endswith(".py") else findings_in_c
        for path in sorted(root.glob(pattern)):
            if not (name := str(path.relative_to(root))).startswith(_ALLOWED):
                for line, what in find(path.read_text()):
                    yield f"{name}:{line}: {what} differs between systems"


if __name__ == "__main__":
    if found := list(problems(ROOT)):
        sys.exit("\n".join([*found, f"Move that code to one of: {', '.join(_ALLOWED)}"]))
