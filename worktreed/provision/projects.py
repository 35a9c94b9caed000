"""What a project's own files say about it. Blocks.

A manifest that cannot be parsed says nothing here: its installer explains the fault better. One
that is past our limits is refused, since the installer might accept it, and we would guess wrong.
"""

import contextlib
import functools
import json
import os
import re
import tomllib
from collections.abc import Iterator, Sequence

import yaml

from worktreed.base.paths import beneath, upward
from worktreed.provision.config import ProjectType
from worktreed.provision.yaml_file import check_yaml_size, invalid, read_small

MARKERS = {
    "pyproject.toml": ProjectType.PYTHON,
    "requirements.txt": ProjectType.PYTHON,
    "package.json": ProjectType.NODE,
    "Cargo.toml": ProjectType.RUST,
    "go.mod": ProjectType.GO,
    "Gemfile": ProjectType.RUBY,
}
# Each with the program that it belongs to, in order of preference.
LOCKS = {
    ProjectType.PYTHON: {"uv.lock": "uv", "poetry.lock": "poetry"},
    ProjectType.NODE: {
        "pnpm-lock.yaml": "pnpm",
        "yarn.lock": "yarn",
        "bun.lock": "bun",
        "bun.lockb": "bun",
        "package-lock.json": "npm",
        "npm-shrinkwrap.json": "npm",
    },
    ProjectType.RUST: {"Cargo.lock": "cargo"},
    ProjectType.GO: {"go.sum": "go", "go.mod": "go", "go.work.sum": "go"},
    ProjectType.RUBY: {"Gemfile.lock": "bundle"},
}
_TOO_LARGE_HINT = "shorten it, or list the other projects under `environments` in .worktree.yml"
_MAX_PATTERNS = 10_000
# tomllib makes a table for each part of a dotted key, at a cost that grows with the key's depth.
_MAX_KEY_DEPTH, _MAX_KEY_PARTS = 20, 100_000
_KEY_PART = re.compile(r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+""")
_DOTTED_KEY = re.compile(
    rf"(?:^|[{{,])[ \t[]*+((?:{_KEY_PART.pattern}){{1,{_MAX_KEY_DEPTH}}})", re.MULTILINE
)


def manifest(path: str) -> object:
    content = _read(path)
    return None if content is None else _parse(path, content)


def _read(path: str) -> bytes | None:
    is_readable = os.path.isfile(path) and os.access(path, os.R_OK)
    return read_small(path, _TOO_LARGE_HINT) if is_readable else None


def _parse(path: str, content: bytes) -> object:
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


def lockers(directory: str, kind: ProjectType) -> list[str]:
    """The programs whose lock files are here."""
    return [tool for name, tool in LOCKS[kind].items() if os.path.isfile(f"{directory}/{name}")]


def workspace_of(root: str, directory: str, kind: ProjectType) -> str:
    """Where a project is installed from: the workspace whose lock covers it, or else itself."""
    if lockers(beneath(root, directory), kind):
        return directory
    return next(workspaces_over(root, directory, kind), directory)


def workspaces_over(root: str, directory: str, kind: ProjectType) -> Iterator[str]:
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
        _workspace_in(f"{beneath(root, folder)}/Cargo.toml") is not None
        for folder in (*upward(directory), "")
    )
    return any(above) and not own


def _members(directory: str, kind: ProjectType) -> Sequence[str]:
    if kind is ProjectType.NODE:
        by_pnpm = _workspace_in(f"{directory}/pnpm-workspace.yaml")
        return by_pnpm or _workspace_in(f"{directory}/package.json") or ()
    name = {ProjectType.PYTHON: "pyproject.toml", ProjectType.RUST: "Cargo.toml"}.get(kind)
    return (_workspace_in(f"{directory}/{name}") or ()) if name else ()


def _workspace_in(path: str) -> Sequence[str] | None:
    """A manifest's patterns for members, with `!` before each exclusion. None for no workspace."""
    content = _read(path)
    return None if content is None else _parse_workspace(path, content)


# Every project beneath a manifest asks about it, and parsing a large one takes a second.
@functools.lru_cache(16)
def _parse_workspace(path: str, content: bytes) -> Sequence[str] | None:
    parsed, name = _parse(path, content), os.path.basename(path)
    if name == "pnpm-workspace.yaml":
        workspace = lookup(parsed, "packages")
        members = strings(workspace)
    elif name == "package.json":
        workspace = lookup(parsed, "workspaces")
        members = strings(lookup(workspace, "packages") or workspace)
    else:
        if name == "Cargo.toml":
            # Its path dependencies are members without being listed.
            workspace, members = lookup(parsed, "workspace"), ["**"]
        else:
            workspace = lookup(parsed, "tool", "uv", "workspace")
            members = strings(lookup(workspace, "members"))
        members += [f"!{pattern}" for pattern in strings(lookup(workspace, "exclude"))]
    if len(members) > _MAX_PATTERNS:
        problem = f"its workspace is over the limit of {_MAX_PATTERNS:,} patterns"
        raise invalid(path, problem, _TOO_LARGE_HINT)
    return None if workspace is None else tuple(members)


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
