"""Reads a project's manifests and lock files, to find its package manager and its workspace.

A manifest is a file such as `package.json` or `pyproject.toml`. A workspace is a project whose
manifest lists member projects, which share its lock file. Everything here does blocking I/O, so
async code calls it in a thread.

A manifest that cannot be parsed is treated as empty, because its installer explains the fault
better. A manifest that exceeds our limits is refused, because the installer might accept it, and we
would then guess wrong.
"""

import contextlib
import functools
import json
import os
import re
import tomllib
from collections.abc import Iterator, Sequence
from itertools import islice

import yaml

from worktreed.base.braces import expand_braces
from worktreed.base.nested_values import value_at
from worktreed.base.paths import join_relative, path_and_parents
from worktreed.provision.config import ProjectType
from worktreed.worktrees.setup_files import CONFIG_NAME
from worktreed.worktrees.yaml_file import check_yaml_size, invalid, read_limited

# A folder that holds one of these files is a project of that type.
MARKER_FILES = {
    "pyproject.toml": ProjectType.PYTHON,
    "requirements.txt": ProjectType.PYTHON,
    "package.json": ProjectType.NODE,
    "Cargo.toml": ProjectType.RUST,
    "go.mod": ProjectType.GO,
    "Gemfile": ProjectType.RUBY,
}
# For each type of project, this maps a lock file's name to the program that owns the file, in order
# of preference.
LOCK_FILES = {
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
_TOO_LARGE_HINT = (
    f"shorten that file, or list the other projects under `environments` in {CONFIG_NAME}"
)
_MAX_PATTERNS = 10_000
# tomllib makes a table for each part of a dotted key, at a cost that grows with the key's depth.
_MAX_KEY_DEPTH, _MAX_KEY_PARTS = 20, 100_000
# The inner group is atomic because Python before 3.11.5 repeats a plain one wrongly after `*+`.
_KEY_PART = re.compile(r"""(?:[\w-]++|"(?>[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+""")
_DOTTED_KEY = re.compile(
    rf"(?:^|[{{,])[ \t[]*+((?:{_KEY_PART.pattern}){{1,{_MAX_KEY_DEPTH}}})", re.MULTILINE
)


def read_manifest(path: str) -> object:
    """Return a parsed JSON, TOML or YAML manifest, or None if it is missing or cannot be parsed."""
    content = _read(path)
    return None if content is None else _parse(path, content)


def _read(path: str) -> bytes | None:
    is_readable = os.path.isfile(path) and os.access(path, os.R_OK)
    return read_limited(path, _TOO_LARGE_HINT) if is_readable else None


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


def strings(value: object) -> list[str]:
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []


def tools_with_lock_files(directory: str, project_type: ProjectType) -> list[str]:
    """Return the package managers whose lock files are in `directory`."""
    return [
        tool
        for name, tool in LOCK_FILES[project_type].items()
        if os.path.isfile(f"{directory}/{name}")
    ]


def workspace_of(root: str, directory: str, project_type: ProjectType) -> str:
    """Return the folder that a project is installed from.

    That is the workspace whose lock file covers the project, or else the project's own folder.
    """
    if tools_with_lock_files(join_relative(root, directory), project_type):
        return directory
    return next(enclosing_workspaces(root, directory, project_type), directory)


def enclosing_workspaces(root: str, directory: str, project_type: ProjectType) -> Iterator[str]:
    """Yield each workspace above `directory` that has it as a member, nearest first."""
    above = directory
    while above:
        above = os.path.dirname(above)
        member = os.path.relpath(directory, above or ".")
        patterns = _member_patterns(join_relative(root, above), project_type)
        excluded = (pattern[1:] for pattern in patterns if pattern.startswith("!"))
        if any(_matches_glob(p, member) for p in patterns) and not any(
            _matches_glob(p, member) for p in excluded
        ):
            yield above


def is_excluded_crate(root: str, directory: str) -> bool:
    """Return whether a Rust crate lies beneath a workspace without being a workspace itself.

    The caller has found that the crate is not a member, so the workspace excludes it. From a
    worktree inside the main checkout, cargo would take the main checkout for such a crate's
    workspace.
    """
    own, *above = (
        _workspace_patterns(f"{join_relative(root, folder)}/Cargo.toml") is not None
        for folder in (*path_and_parents(directory), "")
    )
    return any(above) and not own


def _member_patterns(directory: str, project_type: ProjectType) -> Sequence[str]:
    if project_type is ProjectType.NODE:
        by_pnpm = _workspace_patterns(f"{directory}/pnpm-workspace.yaml")
        return by_pnpm or _workspace_patterns(f"{directory}/package.json") or ()
    name = {ProjectType.PYTHON: "pyproject.toml", ProjectType.RUST: "Cargo.toml"}.get(project_type)
    return (_workspace_patterns(f"{directory}/{name}") or ()) if name else ()


def _workspace_patterns(path: str) -> Sequence[str] | None:
    """Return a manifest's member patterns, with `!` before each exclusion.

    Return None if the manifest defines no workspace.
    """
    content = _read(path)
    return None if content is None else _parse_workspace(path, content)


# The result is cached, because every project beneath a manifest asks about that manifest, and
# parsing a large one takes a second.
@functools.lru_cache(16)
def _parse_workspace(path: str, content: bytes) -> Sequence[str] | None:
    parsed, name = _parse(path, content), os.path.basename(path)
    if name == "pnpm-workspace.yaml":
        workspace = value_at(parsed, "packages")
        members = _with_braces_expanded(strings(workspace))
    elif name == "package.json":
        workspace = value_at(parsed, "workspaces")
        members = _with_braces_expanded(strings(value_at(workspace, "packages") or workspace))
    else:
        if name == "Cargo.toml":
            # A Cargo workspace's path dependencies are members without being listed, so every
            # folder that is not excluded counts as a member.
            workspace, members = value_at(parsed, "workspace"), ["**"]
        else:
            workspace = value_at(parsed, "tool", "uv", "workspace")
            members = strings(value_at(workspace, "members"))
        members += [f"!{pattern}" for pattern in strings(value_at(workspace, "exclude"))]
    if len(members) > _MAX_PATTERNS:
        problem = f"its workspace is over the limit of {_MAX_PATTERNS:,} patterns"
        raise invalid(path, problem, _TOO_LARGE_HINT)
    return None if workspace is None else tuple(members)


def _with_braces_expanded(patterns: list[str]) -> list[str]:
    """Node's package managers take `{a,b}` in a pattern, and uv and cargo do not."""
    expanded = (word for pattern in patterns for word in expand_braces(pattern))
    return list(islice(expanded, _MAX_PATTERNS + 1))


def _matches_glob(pattern: str, path: str) -> bool:
    """Return whether `path` matches a glob pattern with `*`, `**` and `?`.

    A regular expression is not used, because its time is exponential in the number of stars.
    """
    # This set holds each length at which the pattern so far matches the start of the path.
    ends = {0}
    for found in re.finditer(r"(?<![^/])\*\*/|\*+|\?|[^*?]+", os.path.normpath(pattern)):
        part = found[0]
        if part == "**/":
            # This stands for any number of folders, which may be none.
            ends |= {at + 1 for at in range(min(ends), len(path)) if path[at] == "/"}
        elif part.startswith("**"):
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
