"""Refuses code that can delete or overwrite, outside the functions that docs/safety.md lists.

The list is read from that page, and each function on it must still delete or overwrite, so the page
and the code cannot drift apart. This finds a deletion that was written in good faith, and not one
that is disguised.
"""

import ast
import re
import sys
from collections.abc import Iterator
from pathlib import Path

PAGE = "docs/safety.md"
PACKAGES = ("worktreed", "client/worktreectl")
_LISTED = re.compile(r"`([\w/]+\.py):([\w.]+)`")

_FUNCTIONS = {
    *(f"os.{name}" for name in ("unlink", "remove", "rmdir", "removedirs", "rename", "renames")),
    *(f"os.{name}" for name in ("replace", "truncate", "ftruncate", "O_TRUNC")),
    *(f"shutil.{name}" for name in ("rmtree", "move", "copy", "copy2", "copyfile", "copytree")),
    "replace_atomically",
    "worktreed.base.atomic_write.replace_atomically",
    "worktreed.lifecycle.directory_trees.delete_tree",
}
_PATH_METHODS = {"unlink", "rmdir", "rename", "write_text", "write_bytes"}
_OVERWRITING_MODE = re.compile(r"w[bt+]*|r[bt]?\+[bt]?")
# A descriptor was opened somewhere else, and the null device holds nothing.
_NO_FILE = re.compile(r"\d|fd|writing|os\.devnull|os\.memfd_create\(.*")
# An update counts only if it sets a column that holds content, or says which file that is of.
_SQL = re.compile(
    r"\bDELETE FROM\b|\bDROP TABLE\b|\bOR REPLACE\b|\bREPLACE INTO\b"
    r"|\bSET\b(?:(?!\bWHERE\b).)*\b(?:blob|document|mode|path) =",
    re.DOTALL,
)
# `Git.run` may be given these anywhere: git refuses them if they would replace anything.
_ONLY_ADDING = [
    {"clone"},
    {"commit-tree"},
    {"config", "--add"},
    {"diff-tree"},
    {"hash-object"},
    {"index-pack"},
    {"mktree"},
    {"pack-objects"},
    {"update-index", "--refresh"},
    {"worktree", "add"},
    # These three only read or add objects, which a partial clone may have to fetch.
    {"cat-file"},
    {"merge-tree"},
    {"rev-list"},
]
# `Git.read` may be given anything but these.
_CHANGING = set(
    "am apply branch checkout checkout-index clean fetch gc merge prune pull push read-tree rebase "
    "repack reset restore rm switch update-index update-ref".split()
)


def deletions_in(source: str) -> Iterator[tuple[str, int, str]]:
    """Yield each deletion's function, line and kind. A nested function counts as its parent."""
    tree = ast.parse(source)
    imported = _imported_names(tree)
    for function, top in _outermost_parts(tree.body):
        for node in ast.walk(top):
            if what := _deletion(node, imported):
                yield function, getattr(node, "lineno", 0), what


def _imported_names(tree: ast.Module) -> dict[str, str]:
    names = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names |= {each.asname or each.name: prefix + each.name for each in node.names}
    return names


def _outermost_parts(body: list[ast.stmt], prefix: str = "") -> Iterator[tuple[str, ast.stmt]]:
    for node in body:
        if isinstance(node, ast.ClassDef):
            yield from _outermost_parts(node.body, f"{prefix}{node.name}.")
        else:
            yield prefix + getattr(node, "name", "<top level>"), node


def _deletion(node: ast.AST, imported: dict[str, str]) -> str | None:
    if isinstance(node, ast.Name | ast.Attribute):
        first, dot, rest = ast.unparse(node).partition(".")
        if (name := imported.get(first, first) + dot + rest) in _FUNCTIONS:
            return name
        return f".{node.attr}" if getattr(node, "attr", None) in _PATH_METHODS else None
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return "SQL that deletes or replaces a row" if _SQL.search(node.value) else None
    return _deleting_call(node) if isinstance(node, ast.Call) else None


def _deleting_call(call: ast.Call) -> str | None:
    function, arguments = ast.unparse(call.func), call.args
    # A function may be handed over with its arguments, as to `partial` or to a thread.
    if arguments and re.search(r"(partial|in_thread)$", function):
        function, arguments = ast.unparse(arguments[0]), arguments[1:]
    given = [*arguments, *(each.value for each in call.keywords if each.arg == "mode")]
    words = [a.value for a in given if isinstance(a, ast.Constant) and isinstance(a.value, str)]
    if re.search(r"(^|\.)open$", function) and any(map(_OVERWRITING_MODE.fullmatch, words)):
        opens_no_file = _NO_FILE.fullmatch(ast.unparse(arguments[0])) if arguments else None
        return None if opens_no_file else "open() for overwriting"
    # `str.replace` takes two arguments, and `Path.replace` one.
    if function.endswith(".replace") and len(arguments) == 1 and not call.keywords:
        return ".replace"
    if re.search(r"git\.run(_despite_locks)?$", function):
        only_adds = any(form.issubset(words) for form in _ONLY_ADDING)
        return None if only_adds else " ".join(["git", *words[:1]])
    if function.endswith("git.read") and words and words[0] in _CHANGING:
        return None if "--dry-run" in words else f"git {words[0]}"
    return None


def complaints(project: Path) -> Iterator[str]:
    listed = set(_LISTED.findall((project / PAGE).read_text()))
    found = set()
    for package in map(project.joinpath, PACKAGES):
        for file in sorted(package.rglob("*.py")):
            module = file.relative_to(package).as_posix()
            for function, line, what in deletions_in(file.read_text()):
                found.add((module, function))
                if (module, function) not in listed:
                    yield (
                        f"{file.relative_to(project)}:{line}: {function} uses {what}; "
                        f"use worktreed/base/deleting.py, or say why it is safe in {PAGE}"
                    )
    for module, function in sorted(listed - found):
        yield f"{PAGE} lists {module}:{function}, which deletes nothing"


if __name__ == "__main__":
    sys.exit("\n".join(complaints(Path.cwd())) or None)
