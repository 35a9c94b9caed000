"""What a project's own files say about it. Blocks.

A manifest that cannot be parsed says nothing here: its installer explains the fault better.
"""

import contextlib
import json
import os
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path

import yaml

from worktreed.base.paths import beneath, upward
from worktreed.provision.config import Kind

MARKERS = {
    "pyproject.toml": Kind.PYTHON,
    "requirements.txt": Kind.PYTHON,
    "package.json": Kind.NODE,
    "Cargo.toml": Kind.RUST,
    "go.mod": Kind.GO,
    "Gemfile": Kind.RUBY,
}
# Each with the program that it belongs to, in order of preference.
LOCKS = {
    Kind.PYTHON: {"uv.lock": "uv", "poetry.lock": "poetry"},
    Kind.NODE: {
        "pnpm-lock.yaml": "pnpm",
        "yarn.lock": "yarn",
        "bun.lock": "bun",
        "bun.lockb": "bun",
        "package-lock.json": "npm",
        "npm-shrinkwrap.json": "npm",
    },
    Kind.RUST: {"Cargo.lock": "cargo"},
    Kind.GO: {"go.sum": "go", "go.mod": "go", "go.work.sum": "go"},
    Kind.RUBY: {"Gemfile.lock": "bundle"},
}
_WILDCARDS = {"**": ".*", "*": "[^/]*", "?": "[^/]"}


def manifest(path: str) -> object:
    with contextlib.suppress(OSError, ValueError, RecursionError, yaml.YAMLError):
        if os.path.isfile(path):
            text = Path(path).read_text("utf-8-sig")
            if path.endswith(".toml"):
                return tomllib.loads(text)
            return json.loads(text) if path.endswith(".json") else yaml.safe_load(text)
    return None


def lookup(value: object, *keys: str) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def strings(value: object) -> list[str]:
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []


def lockers(directory: str, kind: Kind) -> list[str]:
    """The programs whose lock files are here."""
    return [tool for name, tool in LOCKS[kind].items() if os.path.isfile(f"{directory}/{name}")]


def workspace_of(root: str, directory: str, kind: Kind) -> str:
    """Where a project is installed from: the workspace whose lock covers it, or else itself."""
    if lockers(beneath(root, directory), kind):
        return directory
    return next(workspaces_over(root, directory, kind), directory)


def workspaces_over(root: str, directory: str, kind: Kind) -> Iterator[str]:
    above = directory
    while above:
        above = os.path.dirname(above)
        member = os.path.relpath(directory, above or ".")
        patterns = _members(beneath(root, above), kind)
        left_out = (pattern[1:] for pattern in patterns if pattern.startswith("!"))
        if any(_matches(p, member) for p in patterns) and not any(
            _matches(p, member) for p in left_out
        ):
            yield above


def is_left_out_crate(root: str, directory: str) -> bool:
    """From a nested worktree, cargo would take the main checkout for such a crate's workspace."""
    own, *above = (
        lookup(manifest(f"{beneath(root, folder)}/Cargo.toml"), "workspace") is not None
        for folder in (*upward(directory), "")
    )
    return any(above) and not own


def _members(directory: str, kind: Kind) -> list[str]:
    if kind is Kind.NODE:
        declared = lookup(manifest(f"{directory}/package.json"), "workspaces")
        by_pnpm = lookup(manifest(f"{directory}/pnpm-workspace.yaml"), "packages")
        return strings(by_pnpm or lookup(declared, "packages") or declared)
    if kind is Kind.PYTHON:
        workspace = lookup(manifest(f"{directory}/pyproject.toml"), "tool", "uv", "workspace")
        members = strings(lookup(workspace, "members"))
    elif kind is Kind.RUST:
        # Its path dependencies are members without being listed.
        workspace = lookup(manifest(f"{directory}/Cargo.toml"), "workspace")
        members = [] if workspace is None else ["**"]
    else:
        return []
    return members + [f"!{pattern}" for pattern in strings(lookup(workspace, "exclude"))]


def _matches(pattern: str, path: str) -> bool:
    parts = re.split(r"(\*\*|\*|\?)", re.sub(r"\*{3,}", "**", os.path.normpath(pattern)))
    return bool(re.fullmatch("".join(_WILDCARDS.get(p) or re.escape(p) for p in parts), path))
