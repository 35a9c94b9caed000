"""What a project's own files say about it. Blocks.

A manifest that cannot be parsed says nothing here: its installer explains the fault better. One
that is past our limits is refused, since the installer might accept it, and we would guess wrong.
"""

import contextlib
import json
import os
import re
import tomllib
from collections.abc import Iterator

import yaml

from worktreed.base.paths import beneath, upward
from worktreed.provision.config import Kind
from worktreed.provision.document import check_yaml_size, invalid, read_small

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
_TOO_LARGE_HINT = "shorten it, or list the other projects under `environments` in .worktree.yml"
# tomllib makes a table for each part of a dotted key, at a cost that grows with the key's depth.
_MAX_KEY_DEPTH, _MAX_KEY_PARTS = 20, 100_000
_KEY_PART = re.compile(r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+""")
_DOTTED_KEY = re.compile(
    rf"(?:^|[{{,])[ \t[]*+((?:{_KEY_PART.pattern}){{1,{_MAX_KEY_DEPTH}}})", re.MULTILINE
)


def manifest(path: str) -> object:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return None
    content = read_small(path, _TOO_LARGE_HINT)
    with contextlib.suppress(ValueError, OverflowError, RecursionError, yaml.YAMLError):
        text = content.decode("utf-8-sig")
        if path.endswith(".json"):
            return json.loads(text)
        if path.endswith(".toml"):
            _check_toml_keys(path, text)
            return tomllib.loads(text)
        check_yaml_size(path, content)
        return yaml.safe_load(text)
    return None


def _check_toml_keys(path: str, text: str) -> None:
    total = 0
    for key in _DOTTED_KEY.finditer(text):
        dots = len(_KEY_PART.findall(key[1]))
        total += dots
        if dots >= _MAX_KEY_DEPTH or total > _MAX_KEY_PARTS:
            limit = f"{_MAX_KEY_DEPTH} levels, or {_MAX_KEY_PARTS:,} parts in all"
            raise invalid(path, f"its dotted keys are past the limit of {limit}", _TOO_LARGE_HINT)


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
    """Not by a regular expression, whose time is exponential in the number of stars."""
    # Each is a length at which the pattern so far matches the start of the path.
    ends = {0}
    for found in re.finditer(r"\*+|\?|[^*?]+", os.path.normpath(pattern)):
        part = found[0]
        if part.startswith("**"):
            ends = set(range(min(ends), len(path) + 1))
        elif part == "*":
            for end in range(min(ends), len(path)):
                if end in ends and path[end] != "/":
                    ends.add(end + 1)
        elif part == "?":
            ends = {end + 1 for end in ends if path[end : end + 1] not in ("", "/")}
        else:
            ends = {end + len(part) for end in ends if path.startswith(part, end)}
        if not ends:
            return False
    return len(path) in ends
